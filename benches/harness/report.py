"""The report: a JSON list with the median and range of each workload, system and metric."""

import json
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .scenario import STRATALOG, Reading


@dataclass(frozen=True)
class Entry:
    workload: str
    system: str
    metric: str
    value: float
    min: float
    max: float
    runs: int
    # Which client was the better one, where a system has several.
    client: str | None


class Report:
    """Starts from the file's entries, so that a partial run replaces only what it measures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else []
        self.entries = [Entry(**entry) for entry in stored]

    def forget(self, system: str, workloads: Collection[str]) -> None:
        self.entries = [
            entry
            for entry in self.entries
            if entry.system != system or entry.workload not in workloads
        ]

    def add(self, system: str, readings: Sequence[Reading], clients: Mapping[str, str]) -> None:
        self.forget(system, readings[0].keys())
        for workload, metrics in readings[0].items():
            client = clients.get(workload)
            for metric in metrics:
                runs = [reading[workload][metric] for reading in readings]
                figures = statistics.median(runs), min(runs), max(runs), len(runs)
                self.entries.append(Entry(workload, system, metric, *figures, client))

    def by_system(self, workload: str, metric: str) -> dict[str, Entry]:
        """Stratalog comes first."""
        found = [e for e in self.entries if (e.workload, e.metric) == (workload, metric)]
        found.sort(key=lambda entry: (entry.system != STRATALOG, entry.system))
        return {entry.system: entry for entry in found}

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps([asdict(entry) for entry in self.entries], indent=1) + "\n")
