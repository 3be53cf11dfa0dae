"""Stratalog on inputs that are unlike those of the other suites."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ..processes import Failure, Usage
from ..scenario import (
    MIB,
    OURS,
    Reading,
    Row,
    Scenario,
    Session,
    bulk,
    check,
    percentiles,
    reading,
)
from ..systems.cluster import Options, Shape
from .streams import FEW_PARTITIONS, PACED_RATE, PLAIN_PRODUCE


@dataclass(frozen=True)
class Load:
    """A backlog that is written and read."""

    records: int
    size: int = 100
    partitions: int = FEW_PARTITIONS
    writer: Options = field(default_factory=dict)
    reader: Options = field(default_factory=dict)


def write_and_read(name: str, load: Load, topic: str, session: Session) -> Reading:
    options = bulk(topic, load.size, session.scaled(load.records), **load.writer)
    written, writes = session.rate("", "produce", options)
    read, reads = session.rate("", "consume", reading(topic, written, **load.reader))
    check(read, *[written] * int(load.reader.get("groups", 1)))
    return {f"produce-{name}": writes, f"consume-{name}": reads}


def on_new_topics(name: str, load: Load, session: Session) -> Iterator[Reading]:
    while True:
        with session.topic(load.partitions) as topic:
            figures = write_and_read(name, load, topic, session)
        yield figures


def cold_reader(session: Session) -> Iterator[Reading]:
    """A group catches up from the disk, while the same topic is written and read at its tip."""
    cluster = session.cluster
    records = session.scaled(PACED_RATE)
    while True:
        with session.topic(FEW_PARTITIONS) as topic, ThreadPoolExecutor() as background:
            backlog = session.drive("produce", bulk(topic, 1024, session.scaled(1_500_000)))
            paced: Options = {"topic": topic, "rate": PACED_RATE, "records": records}
            paced = {**paced, "untimed": records // 10}
            cluster.evict()
            # A virtual disk can pause now and then for some seconds after a bulk write.
            time.sleep(2.5 * session.seconds)
            alone = session.drive("delivery", paced)
            tip = background.submit(session.drive, "delivery", paced)
            before = Usage.of(cluster.nodes).read_bytes
            options = reading(topic, backlog, alone, {"records": records})
            read, rate = session.rate("", "consume", options)
            check(read, backlog, alone, tip.result())
            if Usage.of(cluster.nodes).read_bytes - before < backlog["records"] * 1024 * 0.9:
                raise Failure("the backlog did not come from the disk")
        yield {
            "cold-consume": rate,
            "tip-alone": percentiles(alone),
            "tip-beside-cold": percentiles(tip.result()),
        }


def _producers(count: int) -> Load:
    return Load(4_000_000, writer={"producers": count, "in_flight_bytes": 32 * MIB // count})


_SKEWED = {"keys": 10_000, "skewed": True}

# Each with the load that it is held against.
LOADS: dict[str, tuple[Load, str | None]] = {
    "10B": (Load(10_000_000, size=10), "100B-1-node"),
    "3MiB": (Load(200, size=3 * MIB), None),
    "even-keys": (Load(4_000_000, writer={"keys": 10_000}), "100B-1-node"),
    "skewed-keys": (Load(4_000_000, writer=_SKEWED), "even-keys"),
    "50-headers": (Load(300_000, writer={"headers": 50}, reader={"read_headers": True}), None),
}


def _scenarios() -> Iterator[Scenario]:
    cold = partial(Scenario, shape=Shape(1, "inputs"), systems=OURS, rehearsed=False)
    for name, (load, baseline) in LOADS.items():
        rows = tuple(
            Row(f"{action}-{name}", baseline=baseline and f"{action}-{baseline}")
            for action in ("produce", "consume")
        )
        yield cold(rows, repeats=partial(on_new_topics, name, load))
    for count in (50, 500):
        name = f"{count}-producers"
        rows = (Row(f"produce-{name}", baseline=PLAIN_PRODUCE),)
        yield cold(rows, repeats=partial(on_new_topics, name, _producers(count)))
    hot = Load(20_000, writer=_SKEWED, reader={"mode": "keyed"})
    yield cold((Row("consume-hot-key"),), repeats=partial(on_new_topics, "hot-key", hot))
    rows = (
        Row("cold-consume", baseline="consume-1KiB-1-node"),
        Row("tip-alone", "p99_us"),
        Row("tip-beside-cold", "p99_us", "tip-alone"),
    )
    yield cold(rows, repeats=cold_reader)


SCENARIOS = list(_scenarios())
