"""Keeps a steady mixed load on three nodes, and shows whether what it costs stays flat."""

import argparse
import json
import signal
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

from .install import BINARY, WORK
from .processes import Failure, Usage
from .runner import progress
from .scenario import KEYS, MIB, Metrics
from .systems.cluster import Options, Shape
from .systems.stratalog import Stratalog
from .tables import DOCS, markdown, number, write_into

# Retention frees whole files, and at these rates one of the default size would never fill.
SHAPE = Shape(3, "soak", settings=("--segment-bytes=4MiB",))
PARTS = 4
SAMPLE_SECONDS = 2
# By topic: its retention, and how it is written and read.
LOADS: Mapping[str, tuple[str, Options]] = {
    "stream": ("1m", {"rate": 10_000, "burst": 100, "keys": KEYS, "mode": "ordered"}),
    "queue": ("consumed", {"rate": 2000, "burst": 40, "keys": 1000, "mode": "keyed"}),
    "timers": ("consumed", {"rate": 100, "delay": "1s", "mode": "shared"}),
    "transactions": ("consumed", {"rate": 50, "transactional": True, "mode": "shared"}),
    "routed": ("consumed", {"rate": 1000, "burst": 40, "exchange": "fan", "mode": "shared"}),
}


def prepare(cluster: Stratalog) -> None:
    cluster.reset()
    cluster.start()
    retentions = {topic: retention for topic, (retention, _) in LOADS.items()} | {"unread": "1m"}
    for topic, retention in retentions.items():
        cluster.ask("topic", "create", topic, "--partitions=3", f"--retention={retention}")
    cluster.ask("exchange", "create", "fan", "--type=fanout")
    for topic in ("routed", "unread"):
        cluster.ask("exchange", "bind", "fan", topic)


def interval(cluster: Stratalog, seed: int, seconds: int) -> Metrics:
    """Runs every load at once. Each driver checks that its group read just what it wrote."""
    samples = [Usage.of(cluster.nodes)]
    with ThreadPoolExecutor(len(LOADS)) as pool:
        jobs = {}
        for topic, (_, load) in LOADS.items():
            rate = int(load["rate"])
            amounts = {"records": rate * seconds, "untimed": rate // 2, "seed": seed, "size": 256}
            options = {"topic": topic, "group": topic, **amounts, **load}
            jobs[topic] = pool.submit(cluster.drive, "rust", "delivery", options)
        while wait(jobs.values(), SAMPLE_SECONDS).not_done:
            samples.append(Usage.of(cluster.nodes))
    samples.append(Usage.of(cluster.nodes))
    nodes = len(cluster.nodes)
    return {
        "memory MiB": max(usage.anonymous_mib for usage in samples) / nodes,
        "open files": max(usage.open_files for usage in samples) / nodes,
        "disk MiB": _allocated(cluster.data) / MIB / nodes,
        "CPU %": 100 * (samples[-1].cpu_seconds - samples[0].cpu_seconds) / seconds / nodes,
        **{f"{topic} p99 ms": job.result()["p99_us"] / 1e3 for topic, job in jobs.items()},
    }


def _allocated(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def table(intervals: Sequence[Metrics], seconds: int) -> str:
    """The median of each part of the run."""
    count = min(PARTS, len(intervals))
    ends = [len(intervals) * part // count for part in range(count + 1)]
    spans = list(zip(ends, ends[1:], strict=False))
    lines = []
    for metric in intervals[0]:
        parts = [statistics.median(each[metric] for each in intervals[a:b]) for a, b in spans]
        lines.append([metric, *map(number, parts), f"{number(parts[-1] / parts[0])}×"])
    minutes = [f"{number(a * seconds / 60)} to {number(b * seconds / 60)} min" for a, b in spans]
    return markdown(["Figure", *minutes, "Last over first"], lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python3 -m {__spec__.name}", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=30, help="how long; 0 only shows the last run")
    add("--interval", type=int, default=30, help="seconds for each set of figures")
    add("--stratalog", type=Path, default=BINARY, help="the binary")
    add("--report", type=Path, default=WORK / "soak.json", help="where every interval is kept")
    add("--write-docs", action="store_true", help="put the table into docs/")
    arguments = parser.parse_args()
    seconds, report = arguments.interval, arguments.report
    if seconds < 1:
        parser.error("--interval must be at least 1")
    if arguments.minutes > 0:
        # As an exception, so that the brokers are stopped on the way out.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        intervals: list[Metrics] = []
        with closing(Stratalog(arguments.stratalog.resolve(), SHAPE)) as cluster:
            prepare(cluster)
            while len(intervals) * seconds < arguments.minutes * 60:
                intervals.append(interval(cluster, len(intervals), seconds))
                report.write_text(json.dumps({"seconds": seconds, "intervals": intervals}))
                shown = (f"{name} {number(value)}" for name, value in intervals[-1].items())
                progress(f"{len(intervals) * seconds} s: {', '.join(shown)}")
    elif not report.exists():
        parser.error(f"{report} is missing: run a soak first")
    summary = table(**json.loads(report.read_text()))
    print(summary, end="")
    if arguments.write_docs:
        write_into(DOCS / "benchmarks.md", {"soak": summary})
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")
