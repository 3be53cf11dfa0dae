"""Creates a topic, produces keyed and delayed records, and consumes them in a group.

Usage: orders.py ADDRESS TOPIC. It needs only grpcio and the stubs generated from proto/.
"""

import sys

import grpc
from stratalog.v1.groups_pb2 import AckRequest, SubscribeRequest
from stratalog.v1.groups_pb2_grpc import GroupServiceStub
from stratalog.v1.record_pb2 import Batch, Record
from stratalog.v1.records_pb2 import ProduceRequest
from stratalog.v1.records_pb2_grpc import RecordServiceStub
from stratalog.v1.topics_pb2 import CreateTopicRequest
from stratalog.v1.topics_pb2_grpc import TopicServiceStub

address, topic = sys.argv[1:]
channel = grpc.insecure_channel(address)
records, groups = RecordServiceStub(channel), GroupServiceStub(channel)

TopicServiceStub(channel).CreateTopic(CreateTopicRequest(name=topic, partitions=2))

orders = [Record(key=b"alice", value=b"two pizzas"), Record(key=b"bob", value=b"a salad")]
records.Produce(ProduceRequest(topic=topic, batch=Batch(records=orders)))
later = Batch(records=[Record(key=b"alice", value=b"coffee, a second later")])
records.Produce(ProduceRequest(topic=topic, batch=later, delay_level=1))

group, left = f"{topic}-kitchen", 3
for reply in groups.Subscribe(SubscribeRequest(group=group, topics=[topic])):
    for delivery in reply.deliveries:
        for record in delivery.batch.records:
            print(record.key.decode(), record.value.decode())
            left -= 1
        groups.Ack(AckRequest(group=group, done=[delivery.receipt]))
    if left == 0:
        break
