"""Operating a cluster: failover, restarts, and what many partitions cost."""

import json
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..processes import PATIENCE_SECONDS, Failure, Usage
from ..scenario import MIB, OURS, Metrics, Reading, Row, Scenario, Session, bulk, writing
from ..systems.cluster import Cluster, Result, Shape, flags
from ..systems.stratalog import Stratalog


def failover(workload: str, how: signal.Signals, session: Session) -> Iterator[Reading]:
    """Stops the leader under a writer that waits for each write, and takes its longest wait."""
    cluster = session.cluster
    while True:
        with session.topic(partitions=1) as topic, ThreadPoolExecutor() as background:
            leader = cluster.leader(topic)
            options = writing(topic, 100, duration="1500ms")
            writer = background.submit(session.drive, "latency", options)
            time.sleep(0.8)
            if writer.done():
                raise Failure(f"the writer ended before the leader was stopped: {writer.result()}")
            leader.send(how)
            written = writer.result()
            leader.stop()
            leader.start()
            cluster.await_replicas(topic)
            session.read_back(topic, written)
        yield {workload: {"seconds": written["max_us"] / 1e6}}


def rolling_restart(session: Session) -> Iterator[Reading]:
    cluster = session.cluster
    assert isinstance(cluster, Stratalog)
    while True:
        with session.topic(partitions=6) as topic:
            options = flags(writing(topic, 100, keys=100, duration=f"{PATIENCE_SECONDS}s"))
            command = cluster.command("-o", "json", "bench", "latency", *options)
            with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
                try:
                    for node in cluster.nodes:
                        time.sleep(0.3)
                        node.stop(signal.SIGTERM)
                        node.start()
                        node.await_port()
                        cluster.await_replicas(topic)
                finally:
                    writer.send_signal(signal.SIGINT)
                answer, _ = writer.communicate()
            if not answer:
                raise Failure("the writer gave no result")
            written = json.loads(answer)
            if not written["failed"]:
                session.read_back(topic, written)
        longest = written["max_us"] / 1e3
        yield {"rolling-restart": {"failed_calls": written["failed"], "longest_wait_ms": longest}}


def many_partitions(workload: str, partitions: int, session: Session) -> Iterator[Reading]:
    """Times each event until every partition has taken a write."""
    cluster, topic = session.cluster, "wide"
    # So many keys leave hardly a partition without one.
    keys = 12 * partitions
    while True:
        cluster.reset()
        cluster.start()
        written: list[Result] = []
        metrics: Metrics = {}
        for event in ("create", "restart", "failover"):
            if event == "restart":
                cluster.stop()
            began = time.monotonic()
            if event == "create":
                cluster.create_topic(topic, partitions, session.system)
            elif event == "restart":
                cluster.start()
            else:
                cluster.nodes[-1].stop()
            written.append(session.drive("produce", bulk(topic, 100, keys, keys=keys)))
            metrics[f"{event}_seconds"] = time.monotonic() - began
            if event == "restart":
                cluster.await_replicas(topic)
                metrics |= _idle(session)
        session.read_back(topic, *written)
        yield {workload: metrics}


def _await_rest(cluster: Cluster) -> None:
    """A node takes a checkpoint up to 4 s after its last write, which may be a leader's move."""
    began = wrote_at = time.monotonic()
    written = 0
    while time.monotonic() - wrote_at < 5:
        if wrote_at - began > PATIENCE_SECONDS:
            raise Failure("the nodes never stop writing")
        time.sleep(0.5)
        if (total := Usage.of(cluster.nodes).disk_bytes) != written:
            written, wrote_at = total, time.monotonic()


def _idle(session: Session) -> Metrics:
    """Starts after the checkpoint that ends a busy spell, and spans a node's slowest chore."""
    nodes, seconds = session.cluster.nodes, 5 * session.seconds
    _await_rest(session.cluster)
    before = Usage.of(nodes)
    time.sleep(seconds)
    after = Usage.of(nodes)
    cores = (after.cpu_seconds - before.cpu_seconds) / seconds
    return {
        "idle_cpu_percent": 100 * cores / len(nodes),
        "idle_memory_mib": after.anonymous_mib / len(nodes),
    }


def restart(workload: str, gigabytes: int, session: Session) -> Iterator[Reading]:
    topic = "kept"
    session.cluster.create_topic(topic, 6, session.system)
    records = session.scaled(gigabytes * 10**9) // 1024
    unread = [session.drive("produce", bulk(topic, 1024, records))]
    while True:
        # Fresh writes, so that each repeat has a journal to recover.
        unread.append(session.drive("produce", bulk(topic, 1024, 32 * MIB // 1024)))
        began = crash(session)
        unread.append(session.drive("produce", bulk(topic, 100, 100, keys=100)))
        seconds = time.monotonic() - began
        session.read_back(topic, *unread)
        unread.clear()
        yield {workload: {"seconds": seconds}}


def crash(session: Session) -> float:
    """Kills the nodes and starts them with none of their files cached. Returns when they began."""
    cluster = session.cluster
    cluster.stop()
    cluster.evict()
    began = time.monotonic()
    cluster.start()
    return began


def _scenarios() -> Iterator[Scenario]:
    cold = partial(Scenario, rehearsed=False)
    restarted = Shape(3, "failover")
    for name, how, systems in (
        ("failover", signal.SIGKILL, ("stratalog", "kafka")),
        ("failover-frozen", signal.SIGSTOP, OURS),
    ):
        yield cold((Row(name, "seconds"),), restarted, systems, partial(failover, name, how))
    rows = [Row("rolling-restart", metric) for metric in ("failed_calls", "longest_wait_ms")]
    yield cold(tuple(rows), restarted, OURS, rolling_restart)
    for partitions, baseline in ((1000, None), (10_000, "partitions-1000")):
        name = f"partitions-{partitions}"
        timed = [f"{event}_seconds" for event in ("create", "restart", "failover")]
        metrics = [*timed, "idle_cpu_percent", "idle_memory_mib"]
        rows = [Row(name, metric, baseline) for metric in metrics]
        shape = Shape(3, name, open_files=1024)
        yield cold(tuple(rows), shape, OURS, partial(many_partitions, name, partitions))
    for gigabytes, baseline in ((1, None), (10, "restart-1GB")):
        name = f"restart-{gigabytes}GB"
        row = Row(name, "seconds", baseline)
        yield cold((row,), Shape(1, name), OURS, partial(restart, name, gigabytes))


SCENARIOS = list(_scenarios())
