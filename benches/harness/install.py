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
BINARY = ROOT / "target/release/stratalog"
PROTOS = sorted(ROOT.glob("proto/stratalog/v1/*.proto"))
MAKE = ["make", "-C", str(ROOT)]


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


def _java_driver(name: str, libraries: str, first: Sequence[Command], inputs: list[Path]) -> str:
    home, source = PEERS / f"{name}-java", DRIVERS / "java"
    files = sorted([*source.glob("*.java"), *source.glob(f"{name}/*.java")])
    # The classes that libraries are annotated with are not among their dependencies.
    strict = ["-Xlint:all,-classfile,-path", "-Werror"]
    javac: Command = ["javac", "--release=25", *strict, "-cp", libraries, "-d", home, *files]
    return f"{_build(home, [*first, javac], [*inputs, *files])}:{libraries}"


@cache
def kafka_classpath() -> str:
    """The broker, its Java client and the driver."""
    pom, jars = DRIVERS / "java/kafka/pom.xml", PEERS / "kafka"
    copy = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
    _build(jars, [["mvn", "--batch-mode", "--file", pom, *copy]], [pom])
    return _java_driver("kafka", f"{jars}/*", [], [pom])


@cache
def java_stub_classpath() -> str:
    libraries = f"{ROOT}/target/java/classes:{ROOT}/target/java/dependency/*"
    return _java_driver("stub", libraries, [[*MAKE, "java-stubs"]], PROTOS)


@cache
def librdkafka_driver() -> Path:
    library, home = _conda("librdkafka", "2.14.1"), PEERS / "librdkafka-driver"
    source = DRIVERS / "librdkafka/driver.c"
    flags = ["-std=gnu23", "-O3", "-march=native", "-Wall", "-Wextra", "-Werror"]
    flags.append(f"-isystem{library}/include")
    link = [f"-L{library}/lib", f"-Wl,-rpath,{library}/lib", "-lrdkafka", "-pthread"]
    _build(home, [["mkdir", home], ["cc", *flags, source, "-o", home / "driver", *link]], [source])
    return home / "driver"


@cache
def go_programs() -> Path:
    """Holds `nats-server`, and `driver`, for NATS, RabbitMQ, Iggy and Stratalog's stubs."""
    source, home = DRIVERS / "go", PEERS / "go"
    stubs = [*MAKE, "go-stubs", f"GO_MODULE={source}"]
    build = ["go", "-C", str(source), "build", "-buildvcs=false", "-o", f"{home}/", ".", "tool"]
    return _build(home, [stubs, build], [*source.glob("*.*"), *PROTOS])


@cache
def rabbitmq() -> Path:
    return _conda("rabbitmq-server", "4.2.5")


@cache
def python_stub_driver() -> Command:
    venv, stubs = PEERS / "grpcio", PEERS / "python-stubs"
    python = venv / "bin/python"
    pip: Command = [python, "-m", "pip", "install", "grpcio-tools~=1.86"]
    _build(venv, [[sys.executable, "-m", "venv", venv], pip])
    flags = [f"-I{ROOT}/proto", f"--python_out={stubs}", f"--grpc_python_out={stubs}"]
    _build(stubs, [["mkdir", stubs], [python, "-m", "grpc_tools.protoc", *flags, *PROTOS]], PROTOS)
    return ["env", f"PYTHONPATH={stubs}", python, DRIVERS / "python/driver.py"]


if __name__ == "__main__":
    # Java's and C's compilers treat warnings as errors, so building those drivers is their lint.
    for driver in (kafka_classpath, java_stub_classpath, librdkafka_driver, go_programs):
        driver()
