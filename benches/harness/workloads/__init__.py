"""Every scenario, by suite, in the order of the tables."""

from . import cluster, outbox, queues, routing, streams

SUITES = {
    "streams": streams.SCENARIOS,
    "cluster": cluster.SCENARIOS,
    "queues": queues.SCENARIOS,
    "routing": routing.SCENARIOS,
    "outbox": outbox.SCENARIOS,
}
