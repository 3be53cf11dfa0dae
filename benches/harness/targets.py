"""The project's speed targets, and how far a report's figures reach them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .report import Entry, Report
from .scenario import CPU, OURS, RATE, STRATALOG
from .tables import markdown, number
from .workloads import SUITES
from .workloads.streams import IGGY, PLAIN_PRODUCE, SYNCING

KAFKA = ("kafka",)
QUEUES = ("kafka", "nats", "rabbitmq")
EVERY_SYNCING = (*SYNCING, "iggy-sync")


@dataclass(frozen=True)
class Target:
    """A bound on Stratalog's figure over the best rival's: from below for a rate, else above."""

    workload: str
    bound: float
    # With none, the bound is on the figure itself.
    rivals: tuple[str, ...] = KAFKA
    metric: str = RATE
    # The rivals' workload, if it is another.
    theirs: str | None = None

    def line(self, report: Report) -> list[str]:
        unit, is_rate = "×" if self.rivals else "", self.metric == RATE
        ours = report.by_system(self.workload, self.metric).get(STRATALOG)
        rivals = self._measured_rivals(report)
        best = (max if is_rate else min)(rivals, key=lambda entry: entry.value, default=None)
        reached, holds = "", "not measured"
        if ours and (best or not self.rivals):
            ratio = ours.value / (best.value if best else 1)
            reached = number(ratio) + unit
            holds = "yes" if (ratio >= self.bound if is_rate else ratio <= self.bound) else "**no**"
        if self.rivals == OURS:
            against = f"`{self.theirs}`"
        elif best and len(self.rivals) > 1:
            against = f"{best.system}, the best of {len(rivals)}"
        else:
            against = ", ".join(self.rivals)
        bound = f"{'≥' if is_rate else '≤'} {number(self.bound)}{unit}"
        figure = "rate" if is_rate else self.metric.replace("_", " ")
        return [f"`{self.workload}`", figure, against, bound, reached, holds]

    def _measured_rivals(self, report: Report) -> list[Entry]:
        """Empty if one is missing, other than Iggy, which is optional."""
        entries = report.by_system(self.theirs or self.workload, self.metric)
        if set(self.rivals) - entries.keys() - set(IGGY):
            return []
        return [entries[rival] for rival in self.rivals if rival in entries]


def _targets() -> Iterator[Target]:
    sizes, counts = ("100B", "1KiB"), ("1-node", "3-nodes")
    for size, over_syncing in zip(sizes, (3, 2), strict=True):
        yield Target(f"produce-{size}-1-node", 2)
        yield Target(f"produce-{size}-1-node", over_syncing, EVERY_SYNCING)
    yield from (Target(f"produce-{size}-3-nodes", 2) for size in sizes)
    for action in ("produce", "consume"):
        yield from (Target(f"{action}-{size}-1000-partitions", 2) for size in sizes)
    yield from (Target(f"consume-{size}-{nodes}", 2) for nodes in counts for size in sizes)
    yield Target("consume-100B-1-node", 1, IGGY)
    stream = "go-stub-one-record-stream"
    yield Target("go-stub-one-record-unary", 1, ("rabbitmq",), theirs=stream)
    yield Target(stream, 3, ("rabbitmq",))
    for language in ("java", "go"):
        for job in ("produce", "consume", "produce-forwarded", "consume-forwarded"):
            yield Target(f"{language}-stub-{job}", 1, theirs=f"java-stub-{job}")
    for mode in ("shared", "keyed"):
        yield from (Target(f"{mode}-{n}", 5, QUEUES, theirs=f"shared-{n}") for n in counts)
    for nodes in counts:
        for percentile in ("p50_us", "p99_us"):
            yield Target(f"one-write-{nodes}", 1, EVERY_SYNCING, percentile)
    yield Target("end-to-end-3-nodes", 1 / 2, metric="p99_us")
    held = "delay-level", "delay-timer", "transactional"
    for workload in (*held, "ack-and-produce", "ack-and-produce-pipelined"):
        yield Target(workload, 1 / 3, OURS, theirs=PLAIN_PRODUCE)
    yield Target("lateness", 3, OURS, "p99_us", "undelayed")
    yield Target("failover", 1 / 4, metric="seconds")
    yield from (Target(f"produce-100B-{nodes}", 1 / 10, metric="memory_mib") for nodes in counts)
    yield Target("start", 1 / 10, metric="seconds")
    rows = (row for suite in SUITES.values() for scenario in suite for row in scenario.rows)
    for row in rows:
        if row.metric == CPU and row.baseline:
            yield Target(row.workload, 1.5, OURS, CPU, row.baseline)
    for nodes in counts:
        yield Target(f"produce-1KiB-{nodes}", 1.2, (), "disk_bytes_per_byte")


def table(report: Report) -> str:
    lines = [target.line(report) for target in _targets()]
    verdicts = [line[-1] for line in lines]
    held, missed = verdicts.count("yes"), verdicts.count("**no**")
    summary = f"Of {len(lines)} targets, {held} hold and {missed} do not."
    if unmeasured := len(lines) - held - missed:
        summary += f" Not measured: {unmeasured}."
    headings = ["Workload", "Figure", "Held against", "Target", "Reached", "Holds"]
    return f"{summary}\n\n{markdown(headings, lines)}"
