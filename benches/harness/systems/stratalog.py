"""Stratalog with its default settings, administered and driven through its own binary."""

import json
from pathlib import Path
from typing import Any

from .. import install
from ..processes import LOOPBACK, Command, Failure, Server, free_ports, run, wait_until
from .cluster import Cluster, Options, Result, Shape, flags
from .jvm import JavaDriver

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
        self._secrets = self.data / "secrets"
        self._java: JavaDriver | None = None

    def configure(self) -> list[Server]:
        ids = range(1, self.shape.nodes + 1)
        ports = iter(free_ports(3 * len(ids)))
        peers = {node: f"{LOOPBACK}:{next(ports)}" for node in ids}
        if self.shape.secure:
            run([self._binary, "security", "init", self._secrets, *["--node=localhost"] * len(ids)])
        nodes = []
        for node in ids:
            port = next(ports)
            options: dict[str, str | int] = {
                "data_dir": str(self.data / str(node)),
                "listen": f"{LOOPBACK}:{port}",
                "peer_listen": peers[node],
                "http_listen": f"{LOOPBACK}:{next(ports)}",
            }
            if self.shape.secure:
                options["security_dir"] = str(self._secrets / f"node-{node}")
            if len(ids) > 1:
                options["node_id"] = node
                options["peers"] = ",".join(f"{peer}={at}" for peer, at in peers.items())
            command: Command = [self._binary, "serve", *flags(options), *self.shape.settings]
            nodes.append(Server(command, port, self.log(node)))
        return nodes

    def command(self, *words: str) -> Command:
        access = [f"--ca={self._secrets}/ca.pem", f"--token-file={self._secrets}/admin.token"]
        return [self._binary, f"--server={self.addresses}", *access * self.shape.secure, *words]

    def ask(self, *words: str) -> Any:
        return json.loads(run(self.command("-o", "json", *words)))

    def await_nodes(self) -> None:
        def formed() -> bool:
            status = self.ask("cluster", "status")
            up = sum(node["up"] for node in status["nodes"])
            return up == len(self.nodes) and not status["leaderless"]

        wait_until(formed, "the cluster to form", pause=0.005)

    def create_topic(self, topic: str, partitions: int, system: str, compression: str = "") -> None:
        layout = {"partitions": partitions, "replicas": self.shape.nodes, "if_not_exists": True}
        settings = flags({**layout, "compression": compression or False})
        run(self.command(PATIENT, "topic", "create", topic, *settings))

    def delete_topic(self, topic: str) -> None:
        run(self.command("--yes", "topic", "delete", topic))

    def leader(self, topic: str) -> Server:
        node: int = self._partitions(topic)[0]["leader"]
        return self.nodes[node - 1]

    def bystander(self, topic: str) -> str:
        """The address of a node that leads none of the topic's partitions."""
        self.await_replicas(topic)
        leaders = {partition["leader"] for partition in self._partitions(topic)}
        node = next(node for number, node in enumerate(self.nodes, 1) if number not in leaders)
        return f"{LOOPBACK}:{node.port}"

    def stored_bytes(self, topic: str) -> int:
        return sum(partition["size_bytes"] for partition in self._partitions(topic))

    def _partitions(self, topic: str) -> Any:
        return self.ask("topic", "describe", topic)["partitions"]

    def await_replicas(self, topic: str) -> None:
        def in_sync() -> bool:
            partitions = self._partitions(topic)
            return all(len(each.get("in_sync") or []) == len(self.nodes) for each in partitions)

        wait_until(in_sync, f"the replicas of {topic}", pause=0.1)
        # Until leaders have gone back to their preferred nodes, the cluster is not at rest.
        wait_until(lambda: not self.ask("cluster", "status")["moves"], "the moves", pause=0.2)

    def drive(self, client: str, action: str, options: Options) -> Result:
        if client == "rust":
            # Setting millions of timers takes minutes, and a job that is stuck ends by itself.
            command = self.command(PATIENT, "-o", "json", "bench", action, *flags(options))
            answer = run(command, timeout=None)
        else:
            first = {"server": f"{LOOPBACK}:{self.nodes[0].port}"}
            answer = self._ask_stub(client, [action, *flags({**first, **options})])
        result: Result = json.loads(answer)
        return result

    def _ask_stub(self, client: str, job: list[str]) -> str:
        if client == "python-stub":
            return run([*install.python_stub_driver(), *job])
        if client == "go-stub":
            return run([install.go_programs() / "driver", "stratalog", *job])
        if not self._java:
            self._java = JavaDriver(install.java_stub_classpath(), "StubDriver", self.log("stub"))
        return self._java.ask(job)

    def close(self) -> None:
        if self._java:
            self._java.close()
        super().close()
