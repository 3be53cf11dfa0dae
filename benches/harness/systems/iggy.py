"""Apache Iggy on one node, as `iggy` at its default and as `iggy-sync`."""

from pathlib import Path
from typing import ClassVar

from ..processes import LOOPBACK, Failure, Server, free_ports
from .cluster import Options, Result, Shape
from .go_driven import GoDrivenCluster

# It reads fastest at this size, of five from 128 KiB to 3 MiB.
REPLY_BYTES = 512 << 10


class Iggy(GoDrivenCluster):
    product = protocol = "iggy"
    # A connection carries one request at a time, so their number sets how many are in flight.
    # Each writes to one partition, so there are no fewer than a workload has of those.
    clients = ("6 connections", "30 connections")
    storage: ClassVar[dict[str, str]] = {}

    def __init__(self, binary: Path, shape: Shape) -> None:
        if not binary.is_file():
            raise Failure(f"{binary}, given with --iggy, is missing")
        super().__init__(shape)
        self._binary = binary
        self._partitions: dict[str, int] = {}

    def configure(self) -> list[Server]:
        [port] = free_ports(1)
        settings = {
            "SYSTEM_PATH": str(self.data),
            "TCP_ADDRESS": f"{LOOPBACK}:{port}",
            **{f"{transport}_ENABLED": "false" for transport in ("HTTP", "QUIC", "WEBSOCKET")},
            **self.storage,
        }
        environment = {f"IGGY_{name}": value for name, value in settings.items()}
        command = [str(self._binary), "--with-default-root-credentials"]
        return [Server(command, port, self.log(0), environment)]

    def create_topic(self, topic: str, partitions: int, system: str, compression: str = "") -> None:
        self._partitions[topic] = partitions
        super().create_topic(topic, partitions, system, compression)

    def drive(self, client: str, action: str, options: Options) -> Result:
        partitions, connections = self._partitions[str(options["topic"])], int(client.split()[0])
        layout = {"partitions": partitions, "connections": connections}
        if action == "consume":
            # A member without a partition would only poll in vain.
            layout |= {"connections": min(connections, partitions), "batch_bytes": REPLY_BYTES}
        return super().drive(client, action, {**options, **layout})


class SyncingIggy(Iggy):
    product = "iggy-sync"
    # Without the second, it acknowledges up to 1,023 messages that are only in its memory.
    storage = {
        "SYSTEM_PARTITION_ENFORCE_FSYNC": "true",
        "SYSTEM_PARTITION_MESSAGES_REQUIRED_TO_SAVE": "1",
    }
