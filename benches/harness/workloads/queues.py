"""Work queues: clearing a backlog with each record acknowledged."""

from collections.abc import Iterator, Sequence
from functools import partial

from ..scenario import (
    KEYS,
    OURS,
    RATE,
    Metrics,
    Reading,
    Row,
    Scenario,
    Session,
    bulk,
    check,
    node_count,
    reading,
)
from ..systems.cluster import Shape
from .streams import FEW_PARTITIONS

# As many records as each system writes or clears in a few seconds.
BACKLOG = {"stratalog": 3_000_000, "kafka": 1_500_000, "nats": 300_000, "rabbitmq": 120_000}
# A pass with a stuck key takes a fifth of a second, and varies by as much as the key costs.
PASSES = 15


def backlog(workload: str, mode: str, session: Session) -> Iterator[Reading]:
    keys = {"keys": KEYS} if mode == "keyed" else {}
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            records = session.scaled(BACKLOG[session.system])
            written = session.drive("produce", bulk(topic, 100, records, **keys))
            read, metrics = session.rate(workload, "consume", reading(topic, written, mode=mode))
            check(read, written)
        yield {workload: metrics}


def workers(session: Session) -> Iterator[Reading]:
    """A slow handler works on the head of a long backlog. The driver checks each key's order."""
    while True:
        figures = {}
        with session.topic(partitions=1) as topic:
            records = session.scaled(5_000_000)
            written = session.drive("produce", bulk(topic, 100, records, keys=1000))
            for count in (1, 100):
                job = {"mode": "keyed", "workers": count, "handler_time": "5ms"}
                head = session.scaled(300 * count)
                options = reading(topic, written, group=f"{topic}-{count}", records=head, **job)
                _, figures[f"workers-{count}"] = session.rate("", "consume", options)
        yield figures


def stuck_key(session: Session) -> Iterator[Reading]:
    """The rate of the other keys, without and with a million records that wait behind a failure."""

    def clear(**stuck: int) -> Metrics:
        with session.topic(partitions=1) as topic:
            options = bulk(topic, 100, session.scaled(2_000_000), keys=KEYS, **stuck)
            written = session.drive("produce", options)
            read, metrics = session.rate("", "consume", reading(topic, written, mode="keyed"))
            check(read, written)
        return metrics

    def middle(passes: Sequence[Metrics]) -> Metrics:
        return sorted(passes, key=lambda metrics: metrics[RATE])[len(passes) // 2]

    while True:
        free, stuck = zip(*[(clear(), clear(stuck_every=2)) for _ in range(PASSES)], strict=True)
        yield {"no-stuck-key": middle(free), "stuck-key": middle(stuck)}


def _scenarios() -> Iterator[Scenario]:
    for nodes in (1, 3):
        shared, keyed = f"shared-{node_count(nodes)}", f"keyed-{node_count(nodes)}"
        repeats = partial(backlog, shared, "shared")
        row = Row(shared, only_first_client=True)
        yield Scenario((row,), Shape(nodes), tuple(BACKLOG), repeats)
        row = Row(keyed, peers=shared)
        yield Scenario((row,), Shape(nodes), OURS, partial(backlog, keyed, "keyed"))
    rows = Row("workers-1"), Row("workers-100", baseline="workers-1")
    yield Scenario(rows, Shape(1), OURS, workers, rehearsed=False)
    rows = Row("no-stuck-key"), Row("stuck-key", baseline="no-stuck-key")
    yield Scenario(rows, Shape(1), OURS, stuck_key, rehearsed=False)


SCENARIOS = list(_scenarios())
