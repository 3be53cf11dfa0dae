"""Creates a topic, produces keyed and delayed records, and consumes them in a group.

Usage: orders.py ADDRESS[,ADDRESS..] TOPIC. It needs only grpcio and the generated stubs.
"""

import itertools
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable

import grpc
from stratalog.v1.groups_pb2 import AckRequest, SubscribeRequest
from stratalog.v1.groups_pb2_grpc import GroupServiceStub
from stratalog.v1.record_pb2 import Batch, Record
from stratalog.v1.records_pb2 import ProduceRequest
from stratalog.v1.records_pb2_grpc import RecordServiceStub
from stratalog.v1.topics_pb2 import CreateTopicRequest
from stratalog.v1.topics_pb2_grpc import TopicServiceStub

TIMEOUT_SECONDS, TRIES = 30, 100

addresses, topic = sys.argv[1:]
nodes = deque(grpc.insecure_channel(address) for address in addresses.split(","))
group, me = f"{topic}-kitchen", str(uuid.uuid4())
sequences = itertools.count(1)
left = 3


def retry(call: Callable[[grpc.Channel], object]) -> None:
    """Makes a call that is safe to repeat, at one node after another."""
    for attempt in itertools.count(1):
        try:
            call(nodes[0])
            return
        except grpc.RpcError as error:
            # A failure without this trailer is gRPC's own, such as a broken connection.
            trailers = {it.key: str(it.value) for it in error.trailing_metadata() or ()}
            if attempt == TRIES or trailers.get("stratalog-retry-safe") == "false":
                raise
            nodes.rotate(-1)
            time.sleep(0.2)


def produce(*records: Record, delay_ms: int | None = None) -> None:
    # Every try has the same producer id and sequence, so the records are stored once.
    request = ProduceRequest(
        topic=topic,
        batch=Batch(records=records),
        producer_id=me,
        sequence=next(sequences),
        delay_ms=delay_ms,
    )
    retry(lambda node: RecordServiceStub(node).Produce(request, timeout=TIMEOUT_SECONDS))


def ack(request: AckRequest) -> None:
    retry(lambda node: GroupServiceStub(node).Ack(request, timeout=TIMEOUT_SECONDS))


def consume(node: grpc.Channel) -> None:
    global left
    request = SubscribeRequest(group=group, topics=[topic], consumer=me)
    for reply in GroupServiceStub(node).Subscribe(request):
        for delivery in reply.deliveries:
            for record in delivery.batch.records:
                print(record.key.decode(), record.value.decode())
                left -= 1
            ack(AckRequest(group=group, done=[delivery.receipt]))
        if left <= 0:
            return ack(AckRequest(group=group, consumer=me, leave=True))


create = CreateTopicRequest(name=topic, partitions=2, if_not_exists=True)
retry(lambda node: TopicServiceStub(node).CreateTopic(create, timeout=TIMEOUT_SECONDS))
produce(Record(key=b"alice", value=b"two pizzas"), Record(key=b"bob", value=b"a salad"))
produce(Record(key=b"alice", value=b"coffee, a second later"), delay_ms=1000)
retry(consume)
