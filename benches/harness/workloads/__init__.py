"""Every scenario, by suite, in the order of the tables."""

from . import clients, cluster, compression, growth, inputs, outbox, queues, routing, streams

SUITES = {
    "streams": streams.SCENARIOS,
    "clients": clients.SCENARIOS,
    "compression": compression.SCENARIOS,
    "cluster": cluster.SCENARIOS,
    "queues": queues.SCENARIOS,
    "routing": routing.SCENARIOS,
    "outbox": outbox.SCENARIOS,
    "inputs": inputs.SCENARIOS,
    "growth": growth.SCENARIOS,
}
