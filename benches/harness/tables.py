"""Shows a report as Markdown tables, for the terminal and for docs/."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .install import ROOT
from .report import Entry, Report
from .scenario import CPU, RATE, STRATALOG, Row

DOCS = ROOT / "docs"
COSTS = {
    CPU: "CPU µs/record",
    "memory_mib": "Memory MiB",
    "disk_bytes_per_byte": "Disk B/B",
}
HEADINGS = ["Workload", "Metric", "System", "Median", "Range", "Runs", "Ratio", *COSTS.values()]


def table(report: Report, rows: Iterable[Row]) -> str:
    """The rows that the report has figures for, or nothing if it has none."""
    lines = [line for row in rows for line in _lines(report, row)]
    return markdown(HEADINGS, lines) if lines else ""


def markdown(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(headings, *lines, strict=True) if any(column[1:])]
    padded = []
    for heading, *cells in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([cell.ljust(width) for cell in [heading, "-" * width, *cells]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))


def write_into(page: Path, tables: Mapping[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->` with each table."""
    text = page.read_text()
    for name, content in tables.items():
        if content:
            marked = re.compile(f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
            text = marked.sub(f"\n{content}\n", text)
    page.write_text(text)


def _lines(report: Report, row: Row) -> Iterator[list[str]]:
    entries = report.by_system(row.workload, row.metric)
    labels = [row.workload, row.metric.replace("_", " ")]
    for system, entry in entries.items():
        costs = [report.by_system(row.workload, cost).get(system) for cost in COSTS]
        yield [
            *labels,
            f"{system} ({entry.client})" if entry.client else system,
            number(entry.value),
            f"{number(entry.min)} to {number(entry.max)}" if entry.runs > 1 else "",
            str(entry.runs),
            _ratio(report, row, entries.get(STRATALOG), entry),
            *(number(cost.value) if cost and row.metric == RATE else "" for cost in costs),
        ]
        labels = ["", ""]


def _ratio(report: Report, row: Row, ours: Entry | None, entry: Entry) -> str:
    """On a peer's line, how many times better Stratalog is. On its own, how it compares."""
    if not ours:
        return ""
    if entry is not ours:
        return _times(ours, entry) if row.metric == RATE else _times(entry, ours)
    if row.baseline and (baseline := report.by_system(row.baseline, row.metric).get(STRATALOG)):
        return f"{_times(ours, baseline)} {row.baseline}"
    if row.peers:
        peers = [
            e for e in report.by_system(row.peers, row.metric).values() if e.system != STRATALOG
        ]
        if best := max(peers, key=lambda peer: peer.value, default=None):
            return f"{_times(ours, best)} {best.system}"
    return ""


def _times(above: Entry, below: Entry) -> str:
    return f"{number(above.value / below.value)}×" if below.value else ""


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded / 1e6:g} M" if rounded >= 1e6 else f"{rounded:,g}"
