"""The other ways in: TLS, the command line, generated stubs, and a record to each message."""

import filecmp
import os
import random
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..processes import PATIENCE_SECONDS, Command, Failure
from ..scenario import OURS, Reading, Row, Scenario, Session, bulk, check, reading, writing
from ..systems.cluster import Options, Result, Shape
from ..systems.stratalog import Stratalog
from .streams import BULK_RUNS, DEFAULTS, FEW_PARTITIONS, PLAIN_CONSUME, PLAIN_PRODUCE, throughput

# About 1 MiB and 32 MiB, as the batching clients have.
STUB_BATCHES = {"batch_records": 10_000, "in_flight": 32}
STUB_WARM_UP_RUNS = 4
MESSAGES_IN_FLIGHT = 64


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
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            options = writing(topic, 100, duration=session.duration(0.5))
            figures = _there_and_back(session, "python-stub", "python-stub-{}", options)
        yield figures


def batched_stub(stub: str, name: str, session: Session) -> Iterator[Reading]:
    """On three nodes, a stub's node leads no partition. Kafka's client goes to the leaders."""
    cluster = session.cluster
    partitions = FEW_PARTITIONS if cluster.shape.nodes == 1 else cluster.shape.nodes - 1

    def run() -> Reading:
        with session.topic(partitions) as topic:
            records = session.scaled(5_000_000)
            options = bulk(topic, 100, records, duration=session.duration(BULK_RUNS))
            if not isinstance(cluster, Stratalog):
                return _there_and_back(session, "java", name, options)
            node = {"server": cluster.bystander(topic)} if cluster.shape.nodes > 1 else {}
            return _there_and_back(session, stub, name, {**options, **STUB_BATCHES}, **node)

    if stub == "java-stub" and isinstance(cluster, Stratalog):
        # Its JVM has had no other work to warm it up.
        for _ in range(STUB_WARM_UP_RUNS):
            run()
    while True:
        yield run()


def _there_and_back(
    session: Session, client: str, name: str, options: Options, **both: str
) -> Reading:
    drive = partial(session.cluster.drive, client)
    written, writes = session.measure(partial(drive, "produce", {**options, **both}), 100)
    options = reading(str(options["topic"]), written, **both)
    read, reads = session.measure(partial(drive, "consume", options))
    check(read, written)
    return {name.format("produce"): writes, name.format("consume"): reads}


def messages(workload: str, unary: bool, session: Session) -> Iterator[Reading]:
    """Each record is a message of its own, from Go for both systems."""
    client = "go-stub" if session.system in OURS else "go"
    while True:
        with session.topic(partitions=1) as topic:
            flow = {"in_flight": MESSAGES_IN_FLIGHT, "unary": unary}
            options = writing(topic, 100, duration=session.duration(0.5), **flow)
            produce = partial(session.cluster.drive, client, "produce", options)
            written, metrics = session.measure(produce, 100)
            session.read_back(topic, written)
        yield {workload: metrics}


def _scenarios() -> Iterator[Scenario]:
    for nodes, size, plain in ((1, 100, "100B-1-node"), (3, 1024, "1KiB-3-nodes")):
        rows = tuple(
            Row(f"{action}-{plain}-tls", baseline=f"{action}-{plain}")
            for action in ("produce", "consume")
        )
        repeats = partial(throughput, f"{plain}-tls", size, False)
        yield Scenario(rows, Shape(nodes, "tls", secure=True), OURS, repeats)
    for name, way in (("pipe", pipe), ("python-stub", python_stub)):
        rows = (
            Row(f"{name}-produce", baseline=PLAIN_PRODUCE),
            Row(f"{name}-consume", baseline=PLAIN_CONSUME),
        )
        yield Scenario(rows, Shape(1), OURS, way)
    for nodes, suffix in ((1, ""), (3, "-forwarded")):
        java, go = (f"{language}-stub-{{}}{suffix}" for language in ("java", "go"))
        actions = "produce", "consume"
        rows = tuple(Row(java.format(action), only_first_client=True) for action in actions)
        yield Scenario(rows, Shape(nodes), DEFAULTS, partial(batched_stub, "java-stub", java))
        rows = tuple(Row(go.format(action), peers=java.format(action)) for action in actions)
        yield Scenario(rows, Shape(nodes), OURS, partial(batched_stub, "go-stub", go))
    row = Row("go-stub-one-record-stream")
    repeats = partial(messages, row.workload, False)
    yield Scenario((row,), Shape(1), (*OURS, "rabbitmq"), repeats)
    row = Row("go-stub-one-record-unary", peers=row.workload)
    yield Scenario((row,), Shape(1), OURS, partial(messages, row.workload, True))


SCENARIOS = list(_scenarios())
