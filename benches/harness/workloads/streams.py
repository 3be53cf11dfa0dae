"""The log itself: bulk writes and reads, single writes, starting, and the other ways in."""

import filecmp
import os
import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from ..processes import PATIENCE_SECONDS, Command, Failure, Usage
from ..scenario import (
    MIB,
    OURS,
    Reading,
    Row,
    Scenario,
    Session,
    bulk,
    check,
    node_count,
    reading,
    writing,
)
from ..systems.cluster import Options, Result, Shape
from ..systems.stratalog import Stratalog

DEFAULTS = ("stratalog", "kafka")
LOGS = (*DEFAULTS, "kafka-sync")
SIZES = {"100B": 100, "1KiB": 1024}
FEW_PARTITIONS = 6
MANY_PARTITIONS = 1000
KEYS = 100_000
# Emptying the buffer and reading back take the rest of a run.
BULK_RUNS = 0.75
# The most that one run stores, on all replicas together.
STORED_BYTES = 2048 * MIB
# Without keys, producers fill one partition at a time. A batch for each must fit in flight.
SPREAD = {"keys": KEYS, "batch_bytes": 32 * 1024, "in_flight_bytes": 64 * MIB}
PLAIN_PRODUCE = "produce-100B-1-node"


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
        yield {workload: metrics | {key: written[key] for key in ("p50_us", "p99_us")}}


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


def pipe(session: Session) -> Iterator[Reading]:
    cluster = session.cluster
    assert isinstance(cluster, Stratalog)
    sent, received = cluster.data / "sent.log", cluster.data / "received.log"
    while True:
        lines = session.scaled(3_000_000)
        with sent.open("wb") as file:
            for first in range(0, lines, 100_000):
                noise = random.randbytes(50 * min(100_000, lines - first))
                file.write(noise.hex("\n", 50).encode() + b"\n")
        # One partition, so that the lines come back in their order.
        with session.topic(partitions=1) as topic:
            produce = cluster.command("produce", topic)
            consume = cluster.command("consume", topic, "-n", str(lines))
            _, writes = session.measure(partial(_pipe, produce, sent, Path(os.devnull), lines), 100)
            _, reads = session.measure(partial(_pipe, consume, Path(os.devnull), received, lines))
        if not filecmp.cmp(sent, received, shallow=False):
            raise Failure("the lines that came back differ from those sent")
        sent.unlink()
        received.unlink()
        yield {"pipe-produce": writes, "pipe-consume": reads}


def _pipe(command: Command, source: Path, sink: Path, lines: int) -> Result:
    with source.open("rb") as stdin, sink.open("wb") as stdout:
        began = time.monotonic()
        done = subprocess.run(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, timeout=PATIENCE_SECONDS
        )
    if done.returncode:
        raise Failure(done.stderr.decode())
    return {"records": lines, "seconds": time.monotonic() - began}


def python_stub(session: Session) -> Iterator[Reading]:
    drive = partial(session.cluster.drive, "python-stub")
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            options = writing(topic, 100, duration=session.duration(0.5))
            written, writes = session.measure(partial(drive, "produce", options), 100)
            read, reads = session.measure(partial(drive, "consume", reading(topic, written)))
            check(read, written)
        yield {"python-stub-produce": writes, "python-stub-consume": reads}


def _scenarios() -> Iterator[Scenario]:
    for nodes, wide in ((1, False), (3, False), (3, True)):
        for label, size in SIZES.items():
            name = f"{label}-" + (f"{MANY_PARTITIONS}-partitions" if wide else node_count(nodes))
            # librdkafka sends a request for each partition, and is far behind on many.
            rows = Row(f"produce-{name}", only_first_client=wide), Row(f"consume-{name}")
            repeats = partial(throughput, name, size, wide)
            yield Scenario(
                rows, Shape(nodes), DEFAULTS if wide else LOGS, repeats, stage=2 if wide else 0
            )
    for nodes in (1, 3):
        row = Row(f"sustained-1KiB-{node_count(nodes)}", only_first_client=True)
        yield Scenario((row,), Shape(nodes), DEFAULTS, partial(sustained, row.workload))
    for nodes in (1, 3):
        name = f"one-write-{node_count(nodes)}"
        rows = Row(name, "p50_us"), Row(name, "p99_us")
        yield Scenario(rows, Shape(nodes), LOGS, partial(one_write, name), stage=1)
    rows = Row("start", "seconds"), Row("idle", "resident_mib")
    yield Scenario(rows, Shape(1, "start"), DEFAULTS, start, rehearsed=False)
    for name, way in (("pipe", pipe), ("python-stub", python_stub)):
        rows = (
            Row(f"{name}-produce", baseline=PLAIN_PRODUCE),
            Row(f"{name}-consume", baseline="consume-100B-1-node"),
        )
        yield Scenario(rows, Shape(1), OURS, way)


SCENARIOS = list(_scenarios())
