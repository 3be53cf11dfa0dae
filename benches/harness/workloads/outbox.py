"""Records that the broker holds and then moves: delays, timers, transactions and their kin."""

import time
from collections.abc import Iterator
from functools import partial

from ..processes import Usage
from ..scenario import (
    CPU,
    OURS,
    Metrics,
    Reading,
    Row,
    Scenario,
    Session,
    bulk,
    check,
    percentiles,
    reading,
    writing,
)
from ..systems.cluster import Options, Shape
from .cluster import crash
from .streams import DEFAULTS, FEW_PARTITIONS, PLAIN_PRODUCE, STORED_BYTES

HOLDS: dict[str, Options] = {
    "delay-level": {"level": 1},
    "delay-timer": {"delay": "1s"},
    "transactional": {"transactional": True},
}
# As many records as each system copies in a few seconds.
COPIED = {"stratalog": 2_000_000, "kafka": 400_000}


def held(workload: str, session: Session) -> Iterator[Reading]:
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            # As much as a plain producer may write, or the delay would be most of the run.
            most = session.scaled(STORED_BYTES) // 100
            limits = {"records": most, "duration": session.duration()}
            options = writing(topic, 100, batch_records=10_000, **limits, **HOLDS[workload])
            written, metrics = session.rate(workload, "hold", options)
            session.read_back(topic, written)
        yield {workload: metrics}


def transform(workload: str, waits_for: int | None, session: Session) -> Iterator[Reading]:
    def copy(records: int, batch: int) -> Metrics:
        with session.topic(FEW_PARTITIONS) as source, session.topic(FEW_PARTITIONS) as output:
            written = session.drive("produce", bulk(source, 100, session.scaled(records)))
            options = reading(source, written, output_topic=output, batch_records=batch)
            copied, metrics = session.rate(workload, "transform", options)
            check(copied, written)
            session.read_back(output, written)
        return metrics

    if session.cluster.warm_up_runs:
        # Small transactions warm up their code soonest.
        copy(30_000, batch=10)
    while True:
        records = COPIED[session.system]
        yield {workload: copy(records, batch=waits_for or records)}


def pending(millions: int, session: Session) -> Iterator[Reading]:
    """Sets timers of one record each that are days away, and sees what they cost the node."""
    cluster, topic, workload = session.cluster, "later", f"timers-{millions}M"
    cluster.create_topic(topic, 1, session.system)
    records = session.scaled(millions * 10**6)
    singly = {"batch_records": 1, "in_flight": 4096, "duration": "1h"}
    far = {"delay": "1d", "spread": "30d", "leave_pending": True}
    session.drive("hold", writing(topic, 100, records=records, **singly, **far))
    while True:
        memory = Usage.of(cluster.nodes).anonymous_mib
        figures = {}
        if millions == 1:
            paced: Options = {"topic": topic, "records": session.scaled(1500)}
            for name, delay in (("undelayed", {}), ("lateness", {"delay": "200ms"})):
                figures[name] = percentiles(session.drive("delivery", {**paced, **delay}))
        soon = writing(topic, 100, records=session.scaled(30_000), delay="1ms", **singly)
        _, cost = session.rate("", "hold", soon)
        began = crash(session)
        # Enough timers that every shard has to fire one.
        session.drive("delivery", {"topic": topic, "records": 32, "delay": "1ms"})
        seconds = time.monotonic() - began
        yield figures | {
            workload: {"memory_mib": memory, "restart_seconds": seconds, CPU: cost[CPU]}
        }


def _scenarios() -> Iterator[Scenario]:
    for name in HOLDS:
        row = Row(name, baseline=PLAIN_PRODUCE)
        yield Scenario((row,), Shape(1), OURS, partial(held, name), rehearsed=False)
    row = Row("ack-and-produce", baseline=PLAIN_PRODUCE, only_first_client=True)
    yield Scenario((row,), Shape(1), DEFAULTS, partial(transform, row.workload, 1000))
    row = Row("ack-and-produce-pipelined", baseline=PLAIN_PRODUCE)
    yield Scenario((row,), Shape(1), OURS, partial(transform, row.workload, None))
    for millions, baseline in ((1, None), (10, "timers-1M")):
        name = f"timers-{millions}M"
        rows = [Row(name, metric, baseline) for metric in ("memory_mib", "restart_seconds", CPU)]
        if millions == 1:
            rows = [Row("undelayed", "p99_us"), Row("lateness", "p99_us", "undelayed"), *rows]
        repeats = partial(pending, millions)
        yield Scenario(tuple(rows), Shape(1, name), OURS, repeats, rehearsed=False)


SCENARIOS = list(_scenarios())
