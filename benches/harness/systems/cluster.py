"""What the workloads need of any system: nodes on loopback, topics, and drivers."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..install import WORK
from ..processes import LOOPBACK, Server

# A driver's options and its answer, as benches/README.md defines them.
Options = Mapping[str, str | int | bool]
Result = dict[str, Any]


def flags(options: Options) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not False
    ]


@dataclass(frozen=True)
class Shape:
    """Scenarios with the same shape share one started cluster."""

    nodes: int
    # Set by a scenario that restarts nodes or leaves data behind, to get a cluster of its own.
    owner: str = "shared"
    open_files: int | None = None
    # These two are for Stratalog: TLS and tokens, and more flags for `serve`.
    secure: bool = False
    settings: tuple[str, ...] = ()


class Cluster(ABC):
    """One product's nodes. Every topic is replicated on all of them."""

    product: ClassVar[str]
    # The benchmark uses whichever of these does best in a trial.
    clients: ClassVar[tuple[str, ...]]

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.name = f"{self.product}-{shape.nodes}-{shape.owner}"
        self.data = WORK / "data" / self.name
        self.nodes: list[Server] = []
        # The warm-ups that several scenarios share, and that have been done.
        self.warmed: set[str] = set()
        # How long the runtime needs under load to compile its hot paths, counted in runs.
        self.warm_up_runs = 0

    @abstractmethod
    def configure(self) -> list[Server]:
        """Prepares the empty `data` directory, and returns the nodes, not yet started."""

    @abstractmethod
    def await_nodes(self) -> None:
        """Returns once the nodes have found each other."""

    @abstractmethod
    def create_topic(self, topic: str, partitions: int, system: str, compression: str = "") -> None:
        """Returns once the topic, which may exist, takes writes with this system's settings."""

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    @abstractmethod
    def drive(self, client: str, action: str, options: Options) -> Result: ...

    def leader(self, topic: str) -> Server:
        """The node that leads the topic's first partition."""
        raise NotImplementedError

    def await_replicas(self, topic: str) -> None:
        """Returns once every replica of the topic is in sync."""
        raise NotImplementedError

    def stored_bytes(self, topic: str) -> int:
        """The size of one replica of the topic's records."""
        raise NotImplementedError

    def evict(self) -> None:
        """Takes the nodes' files out of the page cache, except what a process has mapped."""
        os.sync()
        for path in self.data.rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    @property
    def addresses(self) -> str:
        return ",".join(f"{LOOPBACK}:{node.port}" for node in self.nodes)

    def log(self, name: int | str) -> Path:
        path = WORK / "logs" / f"{self.name}-{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")
        return path

    def reset(self) -> None:
        """Leaves the nodes stopped and empty."""
        self._remove_nodes()
        self.data.mkdir(parents=True)
        self.nodes = self.configure()

    def start(self) -> None:
        for node in self.nodes:
            node.open_files = self.shape.open_files
            node.start()
        for node in self.nodes:
            node.await_port()
        self.await_nodes()

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def close(self) -> None:
        self._remove_nodes()

    def _remove_nodes(self) -> None:
        self.stop()
        # Many at once: on a disk mounted with `discard`, each removal waits for milliseconds.
        paths = list(self.data.rglob("*"))
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(Path.unlink, [path for path in paths if not path.is_dir()]))
            list(pool.map(Path.rmdir, [p for p in paths if p.is_dir() and not any(p.iterdir())]))
        shutil.rmtree(self.data, ignore_errors=True)
