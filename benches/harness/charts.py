"""Bar charts of a report, as SVG that follows the reader's light or dark theme."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.sax.saxutils import escape

from .report import Entry, Report
from .scenario import RATE, STRATALOG
from .tables import number

WIDTH, COLUMNS = 880, 2
MARGIN, LABEL, BAR, LINE = 20, 88, 255, 20
STYLE = """
svg { --page: #fff; --ink: #1f2328; --soft: #59636e; --ours: #0969da; --peer: #a8b1bb }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6edf3; --soft: #9aa4af; --ours: #4493f8; --peer: #56606b }
}
text { font: 13px system-ui, sans-serif; fill: var(--soft) }
text.title { font-size: 16px }
text.title, text.heading, text.ours { font-weight: 600; fill: var(--ink) }
rect.page { fill: var(--page) }
rect.ours { fill: var(--ours) }
rect.peer { fill: var(--peer) }
"""


@dataclass(frozen=True)
class Chart:
    title: str
    metric: str
    # A panel for each workload, under this heading and on a scale of its own.
    panels: Mapping[str, str]

    def svg(self, report: Report) -> str:
        found = {name: report.by_system(name, self.metric) for name in self.panels}
        panels = [(self.panels[name], entries) for name, entries in found.items() if entries]
        shapes, top = [_text(MARGIN, 32, self.title, "title")], 64
        for first in range(0, len(panels), COLUMNS):
            abreast = panels[first : first + COLUMNS]
            for column, (heading, entries) in enumerate(abreast):
                shapes += _panel(MARGIN + column * WIDTH // COLUMNS, top, heading, entries)
            top += LINE * (2 + max(len(entries) for _, entries in abreast))
        height = top - LINE
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
                f' width="{WIDTH}" role="img">',
                f"<title>{escape(self.title)}</title>",
                f"<style>{STYLE}</style>",
                f'<rect class="page" width="{WIDTH}" height="{height}" rx="8"/>',
                *shapes,
                "</svg>\n",
            ]
        )


def _panel(left: int, top: int, heading: str, entries: Mapping[str, Entry]) -> Iterator[str]:
    yield _text(left, top, heading, "heading")
    longest = max(entry.value for entry in entries.values())
    for place, (system, entry) in enumerate(entries.items(), start=1):
        kind = "ours" if system == STRATALOG else "peer"
        y, width = top + place * LINE, max(1, round(BAR * entry.value / longest))
        yield _text(left, y, system, kind)
        yield f'<rect class="{kind}" x="{left + LABEL}" y="{y - 11}" width="{width}" height="13"/>'
        yield _text(left + LABEL + width + 6, y, number(entry.value), kind)


def _text(x: int, y: int, text: str, kind: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(text)}</text>'


CHARTS = {
    "rates": Chart(
        "Records a second: longer is better",
        RATE,
        {
            "produce-100B-1-node": "Produce 100 B, one node",
            "produce-1KiB-1-node": "Produce 1 KiB, one node",
            "produce-100B-3-nodes": "Produce 100 B, three replicas",
            "produce-1KiB-3-nodes": "Produce 1 KiB, three replicas",
            "produce-100B-1000-partitions": "Produce 100 B, 1,000 partitions",
            "produce-1KiB-1000-partitions": "Produce 1 KiB, 1,000 partitions",
            "consume-100B-3-nodes": "Consume 100 B, three nodes",
            "consume-1KiB-3-nodes": "Consume 1 KiB, three nodes",
            "shared-1-node": "A queue, each record acknowledged, one node",
            "shared-3-nodes": "A queue, each record acknowledged, three replicas",
        },
    ),
    "latency": Chart(
        "The 99th percentile in microseconds: shorter is better",
        "p99_us",
        {
            "one-write-1-node": "One write at a time, one node",
            "one-write-3-nodes": "One write at a time, three replicas",
            "end-to-end-3-nodes": "Produce to consume at 50,000 a second, three replicas",
            "request-3-nodes": "Request and reply, three replicas",
        },
    ),
}
