"""What a workload is written with: the rows it fills, and a session on a started cluster."""

import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .processes import Failure, Usage
from .systems.cluster import Cluster, Options, Result, Shape

STRATALOG = "stratalog"
OURS = (STRATALOG,)
RATE = "records_per_second"
CPU = "broker_cpu_us_per_record"
KEYS = 100_000
FULL_SECONDS = 2.0
MIB = 1 << 20
# The duration of a job that is to end by its count of records.
UNTIMED = "150000ms"

Metrics = dict[str, float]
# One repeat's figures, by workload.
Reading = Mapping[str, Metrics]


@dataclass(frozen=True)
class Row:
    """A figure that the tables show. A rate is better high, and anything else low."""

    workload: str
    metric: str = RATE
    # Another workload of Stratalog's that this one is held against.
    baseline: str | None = None
    # The workload whose peers this one is held against, if not its own.
    peers: str | None = None
    # Set where a system's other clients cannot do the job, or are far behind.
    only_first_client: bool = False


@dataclass
class Session:
    """One system on a started cluster, as one scenario sees it."""

    cluster: Cluster
    system: str
    # How long a run lasts. Amounts of data shrink with it.
    seconds: float
    clients: dict[str, str] = field(default_factory=dict)

    def duration(self, runs: float = 1) -> str:
        """The length of so many runs, as drivers take it."""
        return f"{runs * self.seconds * 1000:.0f}ms"

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.seconds / FULL_SECONDS))

    def drive(self, action: str, options: Options, workload: str = "") -> Result:
        """Runs a driver, with the client chosen for the workload."""
        client = self.clients.get(workload, self.cluster.clients[0])
        result = self.cluster.drive(client, action, options)
        if result["failed"]:
            raise Failure(f"{action}: {result['failed']} records failed")
        return result

    def measure(self, job: Callable[[], Result], size: int = 0) -> tuple[Result, Metrics]:
        """Runs a job, and returns its rate and cost. `size` is that of the records it writes."""
        before = Usage.of(self.cluster.nodes)
        result = job()
        after = Usage.of(self.cluster.nodes)
        records, nodes = result["records"], len(self.cluster.nodes)
        if not records:
            raise Failure("the driver moved no records")
        metrics = {
            RATE: records / result["seconds"],
            CPU: (after.cpu_seconds - before.cpu_seconds) * 1e6 / records,
            "memory_mib": after.anonymous_mib / nodes,
        }
        if size:
            written = after.disk_bytes - before.disk_bytes
            metrics["disk_bytes_per_byte"] = written / (records * size * nodes)
        return result, metrics

    def rate(self, workload: str, action: str, options: Options) -> tuple[Result, Metrics]:
        size = int(options.get("size", 0))
        return self.measure(lambda: self.drive(action, options, workload), size)

    @contextmanager
    def topic(self, partitions: int, compression: str = "") -> Iterator[str]:
        """A topic for one run, which leaves the disk nothing to do during the next."""
        name = f"bench{random.getrandbits(32):08x}"
        self.cluster.create_topic(name, partitions, self.system, compression)
        os.sync()
        yield name
        self.cluster.delete_topic(name)

    def read_back(self, topic: str, *written: Result) -> None:
        """Checks, off the clock, that the topic's new records are the ones written."""
        check(self.drive("consume", reading(topic, *written)), *written)


def writing(topic: str, size: int, **more: Any) -> Options:
    """The options of a driver that writes, with a new seed."""
    return {"topic": topic, "size": size, "seed": random.getrandbits(32), **more}


def bulk(topic: str, size: int, records: int, **more: Any) -> Options:
    """The options of a batching producer, which stops at `records` or after a `duration`."""
    usual = {"batch_bytes": MIB, "in_flight_bytes": 32 * MIB, "duration": UNTIMED}
    return writing(topic, size, records=records, **(usual | more))


def reading(topic: str, *written: Result, **more: Any) -> Options:
    """The options of a consumer that reads on where the topic's group stopped."""
    records = sum(result["records"] for result in written)
    return {"topic": topic, "group": topic, "records": records, **more}


def check(read: Result, *written: Result) -> None:
    records = sum(result["records"] for result in written)
    checksum = sum(int(result["checksum"], 16) for result in written) % (1 << 64)
    if (read["records"], int(read["checksum"], 16)) != (records, checksum):
        raise Failure(f"wrote {records} records with checksum {checksum:016x}, but read {read}")


def percentiles(result: Result) -> Metrics:
    return {key: result[key] for key in ("p50_us", "p99_us")}


@dataclass(frozen=True)
class Scenario:
    """Runs that belong together, such as writing a backlog and reading it."""

    rows: tuple[Row, ...]
    shape: Shape
    systems: tuple[str, ...]
    # Sets up, then yields a reading for as many repeats as are asked of it.
    repeats: Callable[[Session], Iterator[Reading]]
    # Whether it first runs unrecorded, to warm up and to choose clients.
    rehearsed: bool = True
    # A cluster finishes all repeats of one stage before it begins the next.
    stage: int = 0


def node_count(nodes: int) -> str:
    return "1-node" if nodes == 1 else f"{nodes}-nodes"
