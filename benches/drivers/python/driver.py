"""Drives Stratalog with nothing but generated stubs, building and reading each record in Python."""

import argparse
import json
import random
import time
import zlib
from collections import deque

import grpc
from stratalog.v1 import groups_pb2, groups_pb2_grpc, records_pb2, records_pb2_grpc

RECORDS_PER_CALL = 2000
CALLS_IN_FLIGHT = 4
PATIENCE_SECONDS = 60

# The records, the checksum, and when the clock started.
Outcome = tuple[int, int, float]


def produce(channel: grpc.Channel, job: argparse.Namespace) -> Outcome:
    stub = records_pb2_grpc.RecordServiceStub(channel)
    generator = random.Random(job.seed)
    values = [generator.randbytes(job.size) for _ in range(10 * RECORDS_PER_CALL)]
    calls: deque[grpc.Future[object]] = deque()
    records = checksum = 0
    start = time.monotonic()
    while time.monotonic() < start + int(job.duration.removesuffix("ms")) / 1000:
        request = records_pb2.ProduceRequest(topic=job.topic)
        add = request.batch.records.add
        first = generator.randrange(len(values) - RECORDS_PER_CALL)
        for value in values[first : first + RECORDS_PER_CALL]:
            add().value = value
            checksum += zlib.crc32(value)
        records += RECORDS_PER_CALL
        calls.append(stub.Produce.future(request, timeout=PATIENCE_SECONDS))
        if len(calls) == CALLS_IN_FLIGHT:
            calls.popleft().result()
    for call in calls:
        call.result()
    return records, checksum, start


def consume(channel: grpc.Channel, job: argparse.Namespace) -> Outcome:
    stub = groups_pb2_grpc.GroupServiceStub(channel)
    request = groups_pb2.SubscribeRequest(group=job.group, topics=[job.topic])
    replies = stub.Subscribe(request, timeout=PATIENCE_SECONDS)
    calls = []
    records = checksum = 0
    start = 0.0
    for reply in replies:
        # The first reply says that the consumer has joined.
        start = start or time.monotonic()
        for delivery in reply.deliveries:
            checksum += sum(zlib.crc32(record.value) for record in delivery.batch.records)
            records += len(delivery.batch.records)
        if done := [delivery.receipt for delivery in reply.deliveries]:
            calls.append(stub.Ack.future(groups_pb2.AckRequest(group=job.group, done=done)))
        if records >= job.records:
            break
    for call in calls:
        call.result()
    return records, checksum, start


def main() -> None:
    actions = {"produce": produce, "consume": consume}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    for name in ("server", "topic", "group", "duration"):
        parser.add_argument(f"--{name}")
    for name in ("size", "seed", "records"):
        parser.add_argument(f"--{name}", type=int)
    job = parser.parse_args()
    with grpc.insecure_channel(job.server) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE_SECONDS)
        records, checksum, start = actions[job.action](channel, job)
        seconds = time.monotonic() - start
    result = {"records": records, "failed": 0, "seconds": seconds, "checksum": f"{checksum:016x}"}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
