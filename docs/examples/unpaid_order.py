"""Cancels an order after 30 minutes, unless it is paid. Each order ends in exactly one event.

Usage: unpaid_order.py ADDRESS (place ORDER | pay ORDER | expire)
It needs the topics order-timeouts and order-events.
"""

import sys

import grpc
from stratalog.v1.groups_pb2 import AckRequest, SubscribeRequest
from stratalog.v1.groups_pb2_grpc import GroupServiceStub
from stratalog.v1.record_pb2 import Batch, Record, Write
from stratalog.v1.records_pb2 import ProduceRequest
from stratalog.v1.records_pb2_grpc import RecordServiceStub
from stratalog.v1.timers_pb2 import CANCEL_OUTCOME_CANCELLED, CancelTimerRequest
from stratalog.v1.timers_pb2_grpc import TimerServiceStub

TIMEOUTS, EVENTS = "order-timeouts", "order-events"


def place(channel: grpc.Channel, order: str) -> None:
    timeout = Batch(records=[Record(key=order.encode())])
    RecordServiceStub(channel).Produce(
        ProduceRequest(topic=TIMEOUTS, batch=timeout, delay_ms=30 * 60_000, timer_id=order)
    )


def pay(channel: grpc.Channel, order: str) -> None:
    # The broker decides the race between the payment and the timeout.
    cancel = CancelTimerRequest(topic=TIMEOUTS, timer_id=order)
    if TimerServiceStub(channel).CancelTimer(cancel).outcome != CANCEL_OUTCOME_CANCELLED:
        sys.exit(f"{order} is not waiting for payment")
    paid = Batch(records=[Record(key=order.encode(), value=b"paid")])
    # With a producer id, a payment that is reported twice is stored once.
    RecordServiceStub(channel).Produce(
        ProduceRequest(topic=EVENTS, batch=paid, producer_id=f"pay-{order}")
    )


def expire(channel: grpc.Channel) -> None:
    groups = GroupServiceStub(channel)
    for reply in groups.Subscribe(SubscribeRequest(group="expiry", topics=[TIMEOUTS])):
        for delivery in reply.deliveries:
            events = [Record(key=due.key, value=b"cancelled") for due in delivery.batch.records]
            output = Write(topic=EVENTS, batch=Batch(records=events))
            groups.Ack(AckRequest(group="expiry", done=[delivery.receipt], produce=[output]))


match sys.argv[1:]:
    case [address, "place", order]:
        place(grpc.insecure_channel(address), order)
    case [address, "pay", order]:
        pay(grpc.insecure_channel(address), order)
    case [address, "expire"]:
        expire(grpc.insecure_channel(address))
    case _:
        sys.exit(__doc__)
