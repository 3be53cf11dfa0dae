"""Installs the peers and builds their drivers under target/bench, once for each recipe."""

import hashlib
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from .processes import Command, run

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/bench"
PEERS = WORK / "peers"
DRIVERS = ROOT / "benches/drivers"


def _build(home: Path, steps: Sequence[Command], sources: Iterable[Path] = ()) -> Path:
    """Runs the steps that fill `home`, unless they and their sources are as they were last time."""
    recipe = hashlib.sha256(repr(steps).encode())
    for source in sorted(sources):
        recipe.update(source.read_bytes())
    stamp = home / ".recipe"
    if not stamp.exists() or stamp.read_text() != recipe.hexdigest():
        print(f"installing {home.name}", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        PEERS.mkdir(parents=True, exist_ok=True)
        for step in steps:
            run(step, timeout=None)
        stamp.write_text(recipe.hexdigest())
    return home


def _conda(name: str, version: str) -> Path:
    home = PEERS / name
    create = ["micromamba", "create", "--yes", "--channel=conda-forge", f"--prefix={home}"]
    return _build(home, [[*create, f"{name}={version}"]])


@cache
def jdk() -> Path:
    return _conda("openjdk", "25") / "lib/jvm/bin"


@cache
def kafka_classpath() -> str:
    """The broker, its Java client and the driver."""
    source, jars, classes = DRIVERS / "kafka-java", PEERS / "kafka", PEERS / "kafka-java"
    pom, files = source / "pom.xml", sorted(source.glob("*.java"))
    copy = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
    _build(jars, [["mvn", "--batch-mode", "--file", pom, *copy]], [pom])
    _build(classes, [[jdk() / "javac", "-cp", f"{jars}/*", "-d", classes, *files]], [pom, *files])
    return f"{classes}:{jars}/*"


@cache
def librdkafka_driver() -> Path:
    library, home = _conda("librdkafka", "2.14.1"), PEERS / "librdkafka-driver"
    source = DRIVERS / "librdkafka/driver.c"
    flags = ["-O3", "-march=native", "-Wall", "-Wextra", f"-I{library}/include"]
    link = [f"-L{library}/lib", f"-Wl,-rpath,{library}/lib", "-lrdkafka"]
    _build(home, [["mkdir", home], ["cc", *flags, source, "-o", home / "driver", *link]], [source])
    return home / "driver"


@cache
def go_programs() -> Path:
    """Holds `nats-server`, and `queues`, which drives NATS and RabbitMQ."""
    source, home = DRIVERS / "queues", PEERS / "go"
    build = ["go", "-C", str(source), "build", "-buildvcs=false", "-o", f"{home}/", ".", "tool"]
    return _build(home, [build], source.iterdir())


@cache
def rabbitmq() -> Path:
    return _conda("rabbitmq-server", "4.2.5")


@cache
def python_stub_driver() -> Command:
    venv, stubs = PEERS / "grpcio", PEERS / "python-stubs"
    python = venv / "bin/python"
    pip: Command = [python, "-m", "pip", "install", "grpcio-tools~=1.86"]
    _build(venv, [[sys.executable, "-m", "venv", venv], pip])
    protos = sorted(ROOT.glob("proto/stratalog/v1/*.proto"))
    flags = [f"-I{ROOT}/proto", f"--python_out={stubs}", f"--grpc_python_out={stubs}"]
    _build(stubs, [["mkdir", stubs], [python, "-m", "grpc_tools.protoc", *flags, *protos]], protos)
    return ["env", f"PYTHONPATH={stubs}", python, DRIVERS / "python-stub/driver.py"]
