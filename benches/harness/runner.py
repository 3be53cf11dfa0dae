"""Runs scenarios: one cluster at a time, with clusters and each repeat's runs in shuffled order."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from subprocess import TimeoutExpired

from . import disk
from .processes import Failure
from .report import Report
from .scenario import RATE, Reading, Scenario, Session, bulk, writing
from .systems.cluster import Cluster, Shape

Product = Callable[[Shape], Cluster]
# What costs one series or cluster its figures, and not the whole run.
FAILURES = Failure, OSError, TimeoutExpired


class Series:
    """The repeats of one scenario on one system."""

    def __init__(self, scenario: Scenario, session: Session) -> None:
        self.scenario = scenario
        self.session = session
        self.readings: list[Reading] = []
        self.failed = False
        self._repeats: Iterator[Reading] = scenario.repeats(session)

    def rehearse(self) -> None:
        """Runs each client for half the usual time, and keeps the best one for each workload."""
        session, rows = self.session, self.scenario.rows
        trials = {}
        session.seconds /= 2
        first, *others = session.cluster.clients
        if all(row.only_first_client for row in rows):
            others = []
        for client in (first, *others):
            session.clients = {r.workload: first if r.only_first_client else client for r in rows}
            trials[client] = self._run(f"trial of {client}")
        session.seconds *= 2
        # In reverse, so that a workload's first row decides.
        for row in reversed(rows):
            figures = {client: trial[row.workload][row.metric] for client, trial in trials.items()}
            best = max if row.metric == RATE else min
            winner = best(figures, key=figures.__getitem__)
            session.clients[row.workload] = first if row.only_first_client else winner

    def repeat(self) -> None:
        self.readings.append(self._run(f"run {len(self.readings) + 1}"))

    def _run(self, label: str) -> Reading:
        start = time.monotonic()
        figures = next(self._repeats)
        shown = ", ".join(
            f"{row.workload} {row.metric}={figures[row.workload][row.metric]:,.6g}"
            for row in self.scenario.rows
        )
        progress(f"  {self.session.system}, {label} ({time.monotonic() - start:.1f} s): {shown}")
        return figures


@dataclass
class Runner:
    products: Mapping[str, Product]
    report: Report
    repeats: int
    seconds: float
    failures: int = 0
    _disk: list[Reading] = field(default_factory=list)

    def run(self, chosen: Iterable[tuple[Scenario, str]]) -> None:
        clusters: dict[tuple[Product, Shape], list[tuple[Scenario, str]]] = defaultdict(list)
        for scenario, system in chosen:
            clusters[self.products[system], scenario.shape].append((scenario, system))
            self.report.forget(system, {row.workload for row in scenario.rows})
        for product, shape in random.sample(list(clusters), len(clusters)):
            start = time.monotonic()
            try:
                with closing(product(shape)) as cluster:
                    progress(f"{cluster.name}: starting")
                    self._run_on(cluster, clusters[product, shape])
                    progress(f"{cluster.name}: done in {time.monotonic() - start:.0f} s")
            except FAILURES as failure:
                self._fail(failure)

    def _run_on(self, cluster: Cluster, chosen: list[tuple[Scenario, str]]) -> None:
        cluster.reset()
        self._disk.append(disk.probe())
        self.report.add(disk.SYSTEM, self._disk, {})
        cluster.start()
        if any(scenario.rehearsed for scenario, _ in chosen):
            warm_up(Session(cluster, cluster.product, self.seconds))
        every = [Series(s, Session(cluster, system, self.seconds)) for s, system in chosen]
        for stage in sorted({series.scenario.stage for series in every}):
            together = [series for series in every if series.scenario.stage == stage]
            self._each([s for s in together if s.scenario.rehearsed], Series.rehearse)
            for _ in range(self.repeats):
                self._each(together, Series.repeat)
            for series in together:
                if not series.failed:
                    clients = series.session.clients if len(cluster.clients) > 1 else {}
                    self.report.add(series.session.system, series.readings, clients)
            self.report.save()

    def _each(self, together: list[Series], step: Callable[[Series], None]) -> None:
        for series in random.sample(together, len(together)):
            try:
                if not series.failed:
                    step(series)
            except FAILURES as failure:
                series.failed = True
                self._fail(f"{series.scenario.rows[0].workload}: {failure}")

    def _fail(self, why: object) -> None:
        self.failures += 1
        progress(f"FAILED: {why}")


def warm_up(session: Session) -> None:
    """Gives a JIT-compiled broker and its client many small requests, and then large ones."""
    end = time.monotonic() + session.cluster.warm_up_runs * session.seconds
    while time.monotonic() < end:
        with session.topic(partitions=6) as topic:
            single = session.drive("latency", writing(topic, 100, duration=session.duration()))
            load = partial(bulk, topic, 100, 3_000_000, duration=session.duration(0.5))
            batched = [session.drive("produce", options) for options in (load(), load(keys=1000))]
            session.read_back(topic, single, *batched)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
