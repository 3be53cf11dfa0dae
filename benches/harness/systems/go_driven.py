"""The brokers that the Go driver serves. A topic is one stream or queue."""

import json
from typing import ClassVar

from .. import install
from ..processes import run
from .cluster import Cluster, Options, Result, flags


class GoDrivenCluster(Cluster):
    clients: ClassVar[tuple[str, ...]] = ("go",)
    protocol: ClassVar[str]

    def await_nodes(self) -> None:
        # The driver keeps trying until there are nodes for every replica.
        self.create_topic("probe", 1, self.product)
        self.delete_topic("probe")

    def create_topic(self, topic: str, partitions: int, system: str, compression: str = "") -> None:
        self.drive(self.clients[0], "create-topic", {"topic": topic, "replicas": self.shape.nodes})

    def delete_topic(self, topic: str) -> None:
        self.drive(self.clients[0], "delete-topic", {"topic": topic})

    def drive(self, client: str, action: str, options: Options) -> Result:
        job = [self.protocol, action, f"--server={self.addresses}", *flags(options)]
        result: Result = json.loads(run([install.go_programs() / "driver", *job]))
        return result
