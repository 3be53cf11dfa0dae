"""Every scenario, by suite, in the order of the tables."""

from . import cluster, outbox, queues, streams

SUITES = {
    "streams": streams.SCENARIOS,
    "cluster": cluster.SCENARIOS,
    "queues": queues.SCENARIOS,
    "outbox": outbox.SCENARIOS,
}
