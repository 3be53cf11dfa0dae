"""Child processes: starting them, ending them, and what they cost according to Linux's /proc."""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE_SECONDS = 180
LOOPBACK = "127.0.0.1"

Command = Sequence[str | Path]


class Failure(Exception):
    """A run that gave no valid measurement."""


def run(command: Command, cwd: Path | None = None, timeout: float | None = PATIENCE_SECONDS) -> str:
    """Runs a command to its end, and returns what it printed."""
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(command, cwd=cwd, timeout=timeout, capture_output=True, text=True)
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        raise Failure(f"{shown}: {error}") from error
    if done.returncode:
        raise Failure(f"{shown} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def wait_until(condition: Callable[[], bool], what: str, pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(pause)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@dataclass
class Server:
    """A process that listens on a port, and can be stopped and started again."""

    command: Command
    port: int
    log: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    open_files: int | None = None
    process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        limited = ["prlimit", f"--nofile={self.open_files or most}", *map(str, self.command)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                limited,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.environment},
                process_group=0,
            )

    def send(self, how: signal.Signals) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, how)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.send(how)
        if self.process:
            self.process.wait(PATIENCE_SECONDS)
            self.process = None

    def await_port(self) -> None:
        wait_until(self._listens, f"port {self.port}; see {self.log}", pause=0.002)

    def _listens(self) -> bool:
        if not self.process or self.process.poll() is not None:
            raise Failure(f"a server ended; see {self.log}")
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


def _cpu_seconds(pid: int) -> float:
    """To the nanosecond, where /proc counts hundredths of a second."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failure("a server ended during the run")
    return time.clock_gettime(clock.value)


@dataclass
class Usage:
    """What some servers and their children have used since they started, and hold now."""

    cpu_seconds: float = 0
    disk_bytes: int = 0
    read_bytes: int = 0
    open_files: int = 0
    resident_mib: float = 0
    # Resident memory without mapped files, which are page cache.
    anonymous_mib: float = 0

    @staticmethod
    def of(servers: Iterable[Server]) -> Usage:
        usage = Usage()
        for server in servers:
            if server.process:
                usage._add(server.process.pid)
        return usage

    def _add(self, pid: int) -> None:
        proc = Path(f"/proc/{pid}")
        self.cpu_seconds += _cpu_seconds(pid)
        lines = ((proc / "status").read_text() + (proc / "io").read_text()).splitlines()
        counters = {words[0]: words[1] for line in lines if len(words := line.split()) > 1}
        if "VmRSS:" not in counters:
            raise Failure("a server ended during the run")
        self.disk_bytes += int(counters["write_bytes:"])
        self.read_bytes += int(counters["read_bytes:"])
        self.open_files += len(os.listdir(proc / "fd"))
        self.resident_mib += int(counters["VmRSS:"]) / 1024
        self.anonymous_mib += (int(counters["RssAnon:"]) + int(counters["RssShmem:"])) / 1024
        for child in (proc / f"task/{pid}/children").read_text().split():
            self._add(int(child))
