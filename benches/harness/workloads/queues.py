"""Work queues: clearing a backlog with each record acknowledged."""

from collections.abc import Iterator
from functools import partial

from ..scenario import Reading, Row, Scenario, Session, bulk, check, node_count, reading
from ..systems.cluster import Shape
from .streams import FEW_PARTITIONS

# As many records as each system writes or clears in a few seconds.
BACKLOG = {"stratalog": 3_000_000, "kafka": 1_500_000, "nats": 250_000, "rabbitmq": 100_000}


def backlog(workload: str, mode: str, session: Session) -> Iterator[Reading]:
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            records = session.scaled(BACKLOG[session.system])
            written = session.drive("produce", bulk(topic, 100, records, keyed=mode == "keyed"))
            read, metrics = session.rate(workload, "consume", reading(topic, written, mode=mode))
            check(read, written)
        yield {workload: metrics}


def _scenarios() -> Iterator[Scenario]:
    for nodes in (1, 3):
        shared = f"shared-{node_count(nodes)}"
        repeats = partial(backlog, shared, "shared")
        yield Scenario(
            (Row(shared),), Shape(nodes), tuple(BACKLOG)[1:], repeats, only_first_client=True
        )


SCENARIOS = list(_scenarios())
