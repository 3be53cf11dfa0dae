"""Kafka in KRaft mode, as `kafka` at its default and as `kafka-sync` with `flush.messages=1`."""

import json
from collections.abc import Mapping

from .. import install
from ..processes import LOOPBACK, Server, free_ports, run, wait_until
from ..scenario import MIB
from .cluster import Cluster, Options, Result, Shape, flags
from .jvm import JavaDriver

Properties = Mapping[str, str | int]

# The heap of Kafka's start script, and the collector settings of its operations guide.
BROKER_JVM = [
    "-Xms1g",
    "-Xmx1g",
    "-XX:MetaspaceSize=96m",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:G1HeapRegionSize=16M",
    "-XX:+ExplicitGCInvokesConcurrent",
]

BROKER: Properties = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    "message.max.bytes": 4 * MIB,
    "replica.fetch.max.bytes": 4 * MIB,
    "group.share.partition.max.record.locks": 10_000,
    "group.share.max.partition.max.record.locks": 10_000,
    # Each transaction would wait 20 ms for the one before it to close.
    "add.partitions.to.txn.retry.backoff.ms": 1,
    # These shorten the waits between runs.
    "group.initial.rebalance.delay.ms": 0,
    "group.share.heartbeat.interval.ms": 200,
    "group.share.min.heartbeat.interval.ms": 200,
    "log.initial.task.delay.ms": 100,
    "log.segment.delete.delay.ms": 100,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "share.coordinator.state.topic.num.partitions": 3,
}

# Long enough for batches to fill even at 1,000 partitions. A flush ends each run.
_PRODUCER: Properties = {"acks": "all", "enable.idempotence": "true", "linger.ms": 500}
_JAVA_PRODUCER = {**_PRODUCER, "max.request.size": 16 * MIB, "send.buffer.bytes": -1}
_JAVA_FETCH: Properties = {
    "max.partition.fetch.bytes": 4 * MIB,
    "max.poll.records": 10_000,
    "fetch.max.wait.ms": 10,
    "receive.buffer.bytes": -1,
}
_JAVA_CONSUMER = {**_JAVA_FETCH, "auto.offset.reset": "earliest"}
TUNING: Mapping[tuple[str, str], Properties] = {
    ("java", "produce"): _JAVA_PRODUCER,
    ("java", "latency"): {**_PRODUCER, "linger.ms": 0},
    ("java", "delivery"): {**_PRODUCER, "max.poll.records": 10_000},
    ("java", "consume"): _JAVA_CONSUMER,
    ("java", "work"): {**_JAVA_FETCH, "share.acknowledgement.mode": "explicit"},
    ("java", "transform"): {
        **_JAVA_PRODUCER,
        **_JAVA_CONSUMER,
        "batch.size": MIB,
        "enable.auto.commit": "false",
        "isolation.level": "read_committed",
        # A transaction that starts while the last one is closing is refused and sent again.
        "retry.backoff.ms": 1,
    },
    ("librdkafka", "produce"): {
        **_PRODUCER,
        "batch.num.messages": 1_000_000,
        "queue.buffering.max.messages": 0,
        "message.max.bytes": 4 * MIB,
        "delivery.report.only.error": "true",
        "socket.nagle.disable": "true",
    },
    ("librdkafka", "latency"): {**_PRODUCER, "linger.ms": 0, "socket.nagle.disable": "true"},
    ("librdkafka", "delivery"): {
        **_PRODUCER,
        "socket.nagle.disable": "true",
        "delivery.report.only.error": "true",
    },
    ("librdkafka", "consume"): {
        "auto.offset.reset": "earliest",
        "max.partition.fetch.bytes": MIB,
        "fetch.wait.max.ms": 10,
        "fetch.queue.backoff.ms": 1,
    },
}


class Kafka(Cluster):
    product = "kafka"
    clients = ("java", "librdkafka")

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.warm_up_runs = 3 * shape.nodes
        self._java = ["java", "-cp", install.kafka_classpath()]
        self._librdkafka = install.librdkafka_driver()
        self._partitions: dict[str, int] = {}
        self._compression: dict[str, str] = {}
        self._driver = JavaDriver(install.kafka_classpath(), "Driver", self.log("driver"))

    def configure(self) -> list[Server]:
        count = self.shape.nodes
        ports = free_ports(2 * count)
        voters = ",".join(f"{node}@{LOOPBACK}:{ports[count + node]}" for node in range(count))
        nodes = []
        for node in range(count):
            listeners = f"PLAINTEXT://{LOOPBACK}:{ports[node]}"
            properties = {
                **BROKER,
                "node.id": node,
                "log.dirs": self.data / str(node),
                "controller.quorum.voters": voters,
                "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{ports[count + node]}",
                "advertised.listeners": listeners,
                "min.insync.replicas": count // 2 + 1,
                "offsets.topic.replication.factor": count,
                "transaction.state.log.replication.factor": count,
                "transaction.state.log.min.isr": count // 2 + 1,
                "share.coordinator.state.topic.replication.factor": count,
                "share.coordinator.state.topic.min.isr": count // 2 + 1,
            }
            file = self.data / f"{node}.properties"
            file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
            self.drive("java", "format", {"config": str(file)})
            command = [*self._java, *BROKER_JVM, "kafka.Kafka", str(file)]
            nodes.append(Server(command, ports[node], self.log(node)))
        return nodes

    def await_nodes(self) -> None:
        self.drive("java", "await-nodes", {"nodes": self.shape.nodes})

    def create_topic(self, topic: str, partitions: int, system: str, compression: str = "") -> None:
        # Its producers compress, and the broker stores what they send.
        self._compression[topic] = compression
        self._partitions[topic] = partitions
        layout = {"partitions": partitions, "replicas": self.shape.nodes}
        self.drive("java", "create-topic", {"topic": topic, **layout})
        self.await_replicas(topic)
        self.drive("java", "set-sync", {"topic": topic, "sync": system == "kafka-sync"})

    def delete_topic(self, topic: str) -> None:
        self.drive("java", "delete-topic", {"topic": topic})
        wait_until(lambda: not any(self.data.glob(f"*/{topic}-*")), f"{topic} to be deleted")

    def leader(self, topic: str) -> Server:
        node: int = self.drive("java", "leader", {"topic": topic})["leader"]
        return self.nodes[node]

    def await_replicas(self, topic: str) -> None:
        self.drive("java", "await-topic", {"topic": topic})

    def stored_bytes(self, topic: str) -> int:
        return sum(file.stat().st_size for file in self.data.glob(f"0/{topic}-*/*.log"))

    def drive(self, client: str, action: str, options: Options) -> Result:
        if action == "consume" and options.get("mode"):
            action = "work"
        properties = dict(TUNING.get((client, action), {}))
        if action in ("produce", "delivery"):
            topic = str(options["topic"])
            options = {**options, "partitions": self._partitions[topic]}
            properties["compression.type"] = self._compression[topic] or "none"
        if action == "delivery":
            properties["linger.ms"] = options["linger_ms"]
        tuning = [f"--set={key}={value}" for key, value in properties.items()]
        job = [action, f"--server={self.addresses}", *flags(options), *tuning]
        answer = self._driver.ask(job) if client == "java" else run([self._librdkafka, *job])
        result: Result = json.loads(answer)
        return result

    def close(self) -> None:
        self._driver.close()
        super().close()
