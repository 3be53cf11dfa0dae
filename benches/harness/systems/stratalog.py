"""Stratalog with its default settings, administered and driven through its own binary."""

import json
from pathlib import Path
from typing import Any

from .. import install
from ..processes import LOOPBACK, Command, Failure, Server, free_ports, run, wait_until
from .cluster import Cluster, Options, Result, Shape, flags

# So that a slow event gives a figure, and not a failure.
PATIENT = "--timeout=170s"


class Stratalog(Cluster):
    product = "stratalog"
    clients = ("rust",)

    def __init__(self, binary: Path, shape: Shape) -> None:
        if not binary.is_file():
            raise Failure(f"{binary} is missing; build it, or pass --stratalog")
        super().__init__(shape)
        self._binary = binary

    def configure(self) -> list[Server]:
        ids = range(1, self.shape.nodes + 1)
        ports = iter(free_ports(3 * len(ids)))
        peers = {node: f"{LOOPBACK}:{next(ports)}" for node in ids}
        nodes = []
        for node in ids:
            port = next(ports)
            options: dict[str, str | int] = {
                "data_dir": str(self.data / str(node)),
                "listen": f"{LOOPBACK}:{port}",
                "peer_listen": peers[node],
            }
            if len(ids) > 1:
                options["node_id"] = node
                options["peers"] = ",".join(f"{peer}={at}" for peer, at in peers.items())
            nodes.append(Server([self._binary, "serve", *flags(options)], port, self.log(node)))
        return nodes

    def command(self, *words: str) -> Command:
        return [self._binary, f"--server={self.addresses}", *words]

    def ask(self, *words: str) -> Any:
        return json.loads(run(self.command("-o", "json", *words)))

    def await_nodes(self) -> None:
        def formed() -> bool:
            status = self.ask("cluster", "status")
            up = sum(node["up"] for node in status["nodes"])
            return up == len(self.nodes) and not status["leaderless"]

        wait_until(formed, "the cluster to form", pause=0.005)

    def create_topic(self, topic: str, partitions: int, system: str) -> None:
        layout = {"partitions": partitions, "replicas": self.shape.nodes, "if_not_exists": True}
        run(self.command(PATIENT, "topic", "create", topic, *flags(layout)))

    def delete_topic(self, topic: str) -> None:
        run(self.command("--yes", "topic", "delete", topic))

    def leader(self, topic: str) -> Server:
        node: int = self.ask("topic", "describe", topic)["partitions"][0]["leader"]
        return self.nodes[node - 1]

    def await_replicas(self, topic: str) -> None:
        def in_sync() -> bool:
            partitions = self.ask("topic", "describe", topic)["partitions"]
            return all(len(each.get("in_sync") or []) == len(self.nodes) for each in partitions)

        wait_until(in_sync, f"the replicas of {topic}", pause=0.1)
        # Until leaders have gone back to their preferred nodes, the cluster is not at rest.
        wait_until(lambda: not self.ask("cluster", "status")["moves"], "the moves", pause=0.2)

    def drive(self, client: str, action: str, options: Options) -> Result:
        if client == "python-stub":
            job = [action, f"--server={LOOPBACK}:{self.nodes[0].port}", *flags(options)]
            result: Result = json.loads(run([*install.python_stub_driver(), *job]))
        else:
            # Setting millions of timers takes minutes, and a job that is stuck ends by itself.
            command = self.command(PATIENT, "-o", "json", "bench", action, *flags(options))
            result = json.loads(run(command, timeout=None))
        return result
