"""Runs Stratalog and its peers side by side on loopback, and prints how they compare."""

import argparse
import signal
import sys
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from . import disk, tables, targets
from .charts import CHARTS
from .install import BINARY, WORK
from .report import Report
from .runner import Product, Runner
from .scenario import FULL_SECONDS
from .systems.iggy import Iggy, SyncingIggy
from .systems.kafka import Kafka
from .systems.nats import Nats, SyncingNats
from .systems.rabbitmq import RabbitMq
from .systems.stratalog import Stratalog
from .workloads import SUITES

PEERS: dict[str, Product] = {
    "kafka": Kafka,
    "kafka-sync": Kafka,
    "nats": Nats,
    "nats-sync": SyncingNats,
    "rabbitmq": RabbitMq,
}
IGGY = {"iggy": Iggy, "iggy-sync": SyncingIggy}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 -m benches.harness", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        default=["*"],
        help=f"suites ({', '.join(SUITES)}), workloads, or patterns such as '*-1-node'",
    )
    systems = ["stratalog", *PEERS, *IGGY]
    add("--system", action="append", choices=systems, help="only these; repeatable")
    add("--repeats", type=int, default=5, help="runs of each workload; 0 only shows the report")
    add("--seconds", type=float, default=FULL_SECONDS, help="length of a run; data scales with it")
    add("--stratalog", type=Path, default=BINARY, help="the binary")
    add("--iggy", type=Path, help="a built iggy-server 0.8.0; without it, Iggy is left out")
    add("--report", type=Path, default=WORK / "report.json", help="the report to merge into")
    add("--write-docs", action="store_true", help="put the tables and charts into docs/")
    add("--list", action="store_true", help="name the workloads and their systems, and stop")
    return parser


def main() -> int:
    arguments = parser().parse_args()
    named = [
        (scenario, {suite, *(row.workload for row in scenario.rows)})
        for suite, scenarios in SUITES.items()
        for scenario in scenarios
    ]
    for pattern in arguments.workloads:
        if not any(fnmatch(name, pattern) for _, names in named for name in names):
            parser().error(f"no workload matches '{pattern}'; see --list")
    ours: Product = partial(Stratalog, arguments.stratalog.resolve())
    products = {"stratalog": ours, **PEERS}
    if arguments.iggy:
        products |= {name: partial(kind, arguments.iggy.resolve()) for name, kind in IGGY.items()}
    elif IGGY.keys() & (arguments.system or []):
        parser().error("Iggy needs --iggy, the path of its server")
    chosen = [
        (scenario, system)
        for scenario, names in named
        if any(fnmatch(name, pattern) for name in names for pattern in arguments.workloads)
        for system in scenario.systems
        if system in (arguments.system or products)
    ]
    if arguments.list:
        listed = (f"{row.workload} {system}" for s, system in chosen for row in s.rows)
        print(*dict.fromkeys(listed), sep="\n")
        return 0

    report = Report(arguments.report)
    runner = Runner(products, report, arguments.repeats, arguments.seconds)
    if arguments.repeats > 0:
        # As an exception, so that the brokers are stopped on the way out.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        runner.run(chosen)

    shown = {"disk": tables.table(report, disk.ROWS)} | {
        suite: tables.table(report, [row for scenario in scenarios for row in scenario.rows])
        for suite, scenarios in SUITES.items()
    }
    reached = targets.table(report)
    print(*filter(None, shown.values()), reached, sep="\n", end="")
    if arguments.write_docs:
        tables.write_into(tables.DOCS / "benchmarks.md", {"targets": reached})
        tables.write_into(tables.DOCS / "benchmark-figures.md", shown)
        for name, chart in CHARTS.items():
            (tables.DOCS / f"benchmark-{name}.svg").write_text(chart.svg(report))
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
