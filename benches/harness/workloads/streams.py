"""The log itself: bulk writes and reads, single writes, end-to-end latency, and starting."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ..processes import Usage
from ..scenario import (
    KEYS,
    MIB,
    OURS,
    Metrics,
    Reading,
    Row,
    Scenario,
    Session,
    bulk,
    check,
    node_count,
    percentiles,
    reading,
    writing,
)
from ..systems.cluster import Options, Result, Shape

DEFAULTS = ("stratalog", "kafka")
LOGS = (*DEFAULTS, "kafka-sync")
SYNCING = ("kafka-sync", "nats-sync", "rabbitmq")
# Iggy has no replication.
IGGY = ("iggy", "iggy-sync")
EVERY_WRITER = {1: (*DEFAULTS, *SYNCING, *IGGY), 3: (*DEFAULTS, *SYNCING)}
SIZES = {"100B": 100, "1KiB": 1024}
FEW_PARTITIONS = 6
MANY_PARTITIONS = 1000
PACED_RATE = 50_000
# Emptying the buffer and reading back take the rest of a run.
BULK_RUNS = 0.75
# The most that one run stores, on all replicas together.
STORED_BYTES = 2048 * MIB
# Without keys, producers fill one partition at a time. A batch for each must fit in flight.
SPREAD = {"keys": KEYS, "batch_bytes": 32 * 1024, "in_flight_bytes": 64 * MIB}
END_TO_END = "end-to-end-3-nodes"
PLAIN_PRODUCE = "produce-100B-1-node"
PLAIN_CONSUME = "consume-100B-1-node"


def throughput(name: str, size: int, wide: bool, session: Session) -> Iterator[Reading]:
    produce, consume = f"produce-{name}", f"consume-{name}"
    spread = SPREAD if wide else {}
    while True:
        most = session.scaled(STORED_BYTES) // size // session.cluster.shape.nodes
        with _wide_topic(session) if wide else session.topic(FEW_PARTITIONS) as topic:
            options = bulk(topic, size, most, duration=session.duration(BULK_RUNS), **spread)
            written, writes = session.rate(produce, "produce", options)
            read, reads = session.rate(consume, "consume", reading(topic, written))
            check(read, written)
        yield {produce: writes, consume: reads}


def _wide_topic(session: Session) -> AbstractContextManager[str]:
    """Kept from run to run, since Kafka needs many seconds to create it."""
    cluster = session.cluster
    if "wide" not in cluster.warmed:
        cluster.warmed.add("wide")
        cluster.create_topic("wide", MANY_PARTITIONS, cluster.product)
        # Many partitions make other code hot, which has to be compiled in its turn.
        for _ in range(cluster.warm_up_runs):
            options = bulk("wide", 100, 2_000_000, duration=session.duration(), **SPREAD)
            session.read_back("wide", session.drive("produce", options))
    cluster.create_topic("wide", MANY_PARTITIONS, session.system)
    os.sync()
    return nullcontext("wide")


def sustained(workload: str, session: Session) -> Iterator[Reading]:
    """The rate once the page cache is no help: it is written back all along, and to the end."""

    def produce(options: Options) -> Result:
        with ThreadPoolExecutor() as background:
            writer = background.submit(session.drive, "produce", options)
            while not wait([writer], timeout=0.05).done:
                syncing: Future[Any] = background.submit(os.sync)
                wait([writer, syncing], return_when=FIRST_COMPLETED)
            ended = time.monotonic()
            os.sync()
        written = writer.result()
        return written | {"seconds": written["seconds"] + time.monotonic() - ended}

    while True:
        most = session.scaled(STORED_BYTES // 2) // 1024 // session.cluster.shape.nodes
        with session.topic(FEW_PARTITIONS) as topic:
            written, metrics = session.measure(partial(produce, bulk(topic, 1024, most)), 1024)
            session.read_back(topic, written)
        yield {workload: metrics}


def one_write(workload: str, session: Session) -> Iterator[Reading]:
    # A compiler that is still at work shows in the tail, and single writes keep it busy longest.
    cluster = session.cluster
    if (runs := cluster.warm_up_runs) and "single" not in cluster.warmed:
        cluster.warmed.add("single")
        with session.topic(partitions=1) as topic:
            session.drive("latency", writing(topic, 100, duration=session.duration(runs)))
    while True:
        with session.topic(partitions=1) as topic:
            options = writing(topic, 100, duration=session.duration(0.5))
            written, metrics = session.rate(workload, "latency", options)
            session.read_back(topic, written)
        yield {workload: metrics | percentiles(written)}


def end_to_end(session: Session) -> Iterator[Reading]:
    """The drivers check what they read against what they wrote."""

    def deliver(runs: float, tuning: Options) -> Metrics:
        with session.topic(FEW_PARTITIONS) as topic:
            untimed = PACED_RATE // 2
            records = untimed + round(PACED_RATE * runs * session.seconds)
            options = writing(topic, 100, rate=PACED_RATE, records=records, untimed=untimed)
            return percentiles(session.drive("delivery", {**options, **tuning}, END_TO_END))

    tunings: list[Options] = [{}]
    if session.system not in OURS:
        # Waiting less makes more requests, which two cores may not keep up with.
        tunings = [{"linger_ms": linger} for linger in (0, 2, 5, 10)]
        # This is within the first trial, whose runs are half as long.
        deliver(2 * session.cluster.warm_up_runs, tunings[0])
    # A client's trial tries each tuning, and its later runs keep the best.
    kept: dict[str, list[Options]] = {}
    while True:
        client = session.clients[END_TO_END]
        tried = [(deliver(1, tuning), tuning) for tuning in kept.get(client, tunings)]
        figures, best = min(tried, key=lambda pair: pair[0]["p99_us"])
        kept[client] = [best]
        yield {END_TO_END: {**figures, **{name: float(value) for name, value in best.items()}}}


def start(session: Session) -> Iterator[Reading]:
    cluster = session.cluster
    while True:
        cluster.reset()
        began = time.monotonic()
        cluster.start()
        cluster.create_topic("first", 1, session.system)
        seconds = time.monotonic() - began
        time.sleep(session.seconds / 2)
        idle = Usage.of(cluster.nodes)
        yield {"start": {"seconds": seconds}, "idle": {"resident_mib": idle.resident_mib}}


def _scenarios() -> Iterator[Scenario]:
    for nodes, wide in ((1, False), (3, False), (3, True)):
        for label, size in SIZES.items():
            name = f"{label}-" + (f"{MANY_PARTITIONS}-partitions" if wide else node_count(nodes))
            # librdkafka sends a request for each partition, and is far behind on many.
            rows = Row(f"produce-{name}", only_first_client=wide), Row(f"consume-{name}")
            repeats = partial(throughput, name, size, wide)
            systems = DEFAULTS if wide else EVERY_WRITER[1] if nodes == 1 else LOGS
            yield Scenario(rows, Shape(nodes), systems, repeats, stage=2 if wide else 0)
    for nodes in (1, 3):
        row = Row(f"sustained-1KiB-{node_count(nodes)}", only_first_client=True)
        yield Scenario((row,), Shape(nodes), DEFAULTS, partial(sustained, row.workload))
    for nodes in (1, 3):
        name = f"one-write-{node_count(nodes)}"
        rows = Row(name, "p50_us"), Row(name, "p99_us")
        yield Scenario(rows, Shape(nodes), EVERY_WRITER[nodes], partial(one_write, name), stage=1)
    rows = Row(END_TO_END, "p99_us"), Row(END_TO_END, "p50_us")
    yield Scenario(rows, Shape(3), DEFAULTS, end_to_end, stage=1)
    rows = Row("start", "seconds"), Row("idle", "resident_mib")
    yield Scenario(rows, Shape(1, "start"), DEFAULTS, start, rehearsed=False)


SCENARIOS = list(_scenarios())
