"""JSON logs on compressed topics."""

from collections.abc import Iterator
from functools import partial

from ..scenario import Reading, Row, Scenario, Session, bulk, check, reading
from ..systems.cluster import Shape
from ..weblog import mean_line_bytes, weblog
from .streams import BULK_RUNS, DEFAULTS, FEW_PARTITIONS

STORED = "stored_bytes_per_byte"


def logs(name: str, codec: str, session: Session) -> Iterator[Reading]:
    produce, consume, size = f"produce-{name}", f"consume-{name}", mean_line_bytes()

    def run() -> Reading:
        with session.topic(FEW_PARTITIONS, codec) as topic:
            records = session.scaled(1_500_000)
            options = dict(bulk(topic, size, records, duration=session.duration(BULK_RUNS)))
            del options["size"]
            options["values"] = str(weblog())
            job = partial(session.drive, "produce", options, produce)
            written, writes = session.measure(job, size)
            read, reads = session.rate(consume, "consume", reading(topic, written))
            check(read, written)
            writes[STORED] = session.cluster.stored_bytes(topic) / (written["records"] * size)
        return {produce: writes, consume: reads}

    if codec and session.cluster.warm_up_runs:
        # Each codec has code of its own to compile.
        run()
    while True:
        yield run()


def _scenarios() -> Iterator[Scenario]:
    for codec in ("", "lz4", "zstd"):
        name = f"json-{codec or 'plain'}"
        rows = Row(f"produce-{name}"), Row(f"produce-{name}", STORED), Row(f"consume-{name}")
        yield Scenario(rows, Shape(1), DEFAULTS, partial(logs, name, codec))


SCENARIOS = list(_scenarios())
