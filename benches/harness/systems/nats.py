"""NATS JetStream with file storage, as `nats` at its default and as `nats-sync`."""

import json
from typing import ClassVar

from .. import install
from ..processes import LOOPBACK, Server, free_ports
from .go_driven import GoDrivenCluster


class Nats(GoDrivenCluster):
    product = protocol = "nats"
    storage: ClassVar[dict[str, str]] = {}

    def configure(self) -> list[Server]:
        count = self.shape.nodes
        ports = free_ports(2 * count)
        routes = [f"nats://{LOOPBACK}:{port}" for port in ports[count:]]
        nodes = []
        for node in range(count):
            config = {
                "server_name": f"node-{node}",
                "listen": f"{LOOPBACK}:{ports[node]}",
                "jetstream": {"store_dir": str(self.data / str(node)), **self.storage},
            }
            if count > 1:
                listen = f"{LOOPBACK}:{ports[count + node]}"
                config["cluster"] = {"name": "bench", "listen": listen, "routes": routes}
            file = self.data / f"{node}.conf"
            file.write_text(json.dumps(config, indent=2))
            command = [str(install.go_programs() / "nats-server"), "--config", str(file)]
            nodes.append(Server(command, ports[node], self.log(node)))
        return nodes


class SyncingNats(Nats):
    product = "nats-sync"
    storage = {"sync_interval": "always"}
