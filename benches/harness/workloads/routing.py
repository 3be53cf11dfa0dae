"""Exchanges, request and reply, and `find`."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from ..processes import Failure
from ..scenario import (
    KEYS,
    OURS,
    UNTIMED,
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
from ..systems.cluster import Shape
from .streams import FEW_PARTITIONS

TARGETS = 3
# As many records as each system fans out in a few seconds.
FANNED_OUT = {"stratalog": 1_500_000, "rabbitmq": 50_000}


def fan_out(workload: str, session: Session) -> Iterator[Reading]:
    while True:
        with ExitStack() as stack:
            topics = [stack.enter_context(session.topic(partitions=1)) for _ in range(TARGETS)]
            records = session.scaled(FANNED_OUT[session.system])
            options = writing(",".join(topics), 100, records=records, duration=UNTIMED)
            written, metrics = session.rate(workload, "publish", options)
            for topic in topics:
                session.read_back(topic, written)
        yield {workload: metrics}


def bindings(session: Session) -> Iterator[Reading]:
    while True:
        figures = {}
        for count in (10, 10_000):
            workload, records = f"bindings-{count}", session.scaled(2_000_000)
            with session.topic(FEW_PARTITIONS) as topic:
                options = writing(topic, 100, records=records, duration=UNTIMED, bindings=count)
                written, figures[workload] = session.rate(workload, "publish", options)
                session.read_back(topic, written)
        yield figures


def requests(workload: str, session: Session) -> Iterator[Reading]:
    """The drivers check each reply against its request."""
    while True:
        with session.topic(partitions=1) as topic:
            options = writing(topic, 100, records=session.scaled(2000), duration=UNTIMED)
            result = session.drive("request", options)
        yield {workload: percentiles(result)}


def find(session: Session) -> Iterator[Reading]:
    while True:
        with session.topic(FEW_PARTITIONS) as topic:
            records = session.scaled(6_000_000)
            written = session.drive("produce", bulk(topic, 100, records, keys=KEYS))
            # By the third reading the records are in the page cache.
            for warming in range(3):
                options = reading(topic, written, group=f"{topic}-{warming}")
                check(session.drive("consume", options), written)
            again = reading(topic, written, group=f"{topic}-again")
            read, reading_rate = session.rate("", "consume", again)
            check(read, written)
            searched, finding_rate = session.rate("", "find", {"topic": topic})
            if searched["records"] != written["records"]:
                raise Failure(f"wrote {written['records']} records, but searched {searched}")
        yield {"read-to-find": reading_rate, "find": finding_rate}


def _scenarios() -> Iterator[Scenario]:
    for nodes in (1, 3):
        name = f"fan-out-{node_count(nodes)}"
        yield Scenario((Row(name),), Shape(nodes), tuple(FANNED_OUT), partial(fan_out, name))
    rows = Row("bindings-10"), Row("bindings-10000", baseline="bindings-10")
    yield Scenario(rows, Shape(1), OURS, bindings, rehearsed=False)
    for nodes in (1, 3):
        name = f"request-{node_count(nodes)}"
        rows = Row(name, "p50_us"), Row(name, "p99_us")
        yield Scenario(rows, Shape(nodes), tuple(FANNED_OUT), partial(requests, name))
    rows = Row("read-to-find"), Row("find", baseline="read-to-find")
    yield Scenario(rows, Shape(1), OURS, find, rehearsed=False)


SCENARIOS = list(_scenarios())
