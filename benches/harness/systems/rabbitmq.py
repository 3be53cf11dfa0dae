"""RabbitMQ with quorum queues, and an Erlang port mapper of its own."""

import os

from .. import install
from ..processes import LOOPBACK, Server, free_ports
from .cluster import Shape
from .go_driven import GoDrivenCluster


class RabbitMq(GoDrivenCluster):
    product = protocol = "rabbitmq"

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._home = install.rabbitmq()
        [port] = free_ports(1)
        command = [str(self._home / "bin/epmd"), "-address", LOOPBACK, "-port", str(port)]
        self._mapper = Server(command, port, self.log("epmd"))
        self._mapper.start()
        self._mapper.await_port()

    def configure(self) -> list[Server]:
        count = self.shape.nodes
        ports = free_ports(2 * count)
        names = [f"node{node}@localhost" for node in range(count)]
        members = [
            f"cluster_formation.classic_config.nodes.{n + 1} = {names[n]}" for n in range(count)
        ]
        cookie = self.data / ".erlang.cookie"
        cookie.touch(mode=0o600)
        cookie.write_text(os.urandom(16).hex())
        nodes = []
        for node in range(count):
            file = self.data / f"{node}.conf"
            settings = [
                f"listeners.tcp.1 = {LOOPBACK}:{ports[node]}",
                "cluster_formation.peer_discovery_backend = classic_config",
                *members,
            ]
            file.write_text("\n".join(settings) + "\n")
            erlang = [
                "-start_epmd false",
                "-kernel inet_dist_use_interface {127,0,0,1}",
                # RabbitMQ's advice for nodes that share their cores: no busy waiting.
                "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u",
            ]
            environment = {
                "HOME": str(self.data),
                "PATH": f"{self._home}/bin:{os.environ['PATH']}",
                "ERL_EPMD_ADDRESS": LOOPBACK,
                "ERL_EPMD_PORT": str(self._mapper.port),
                "RABBITMQ_NODENAME": names[node],
                "RABBITMQ_DIST_PORT": str(ports[count + node]),
                "RABBITMQ_CONFIG_FILE": str(file),
                "RABBITMQ_MNESIA_BASE": str(self.data / str(node)),
                "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.data / f"{node}.plugins"),
                "RABBITMQ_LOG_BASE": str(self.data),
                "RABBITMQ_LOGS": "-",
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": " ".join(erlang),
            }
            command = [self._home / "lib/rabbitmq/sbin/rabbitmq-server"]
            nodes.append(Server(command, ports[node], self.log(node), environment))
        return nodes

    def close(self) -> None:
        super().close()
        self._mapper.stop()
