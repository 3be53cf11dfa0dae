import com.google.protobuf.UnsafeByteOperations;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import stratalog.v1.AckRequest;
import stratalog.v1.AckResponse;
import stratalog.v1.Batch;
import stratalog.v1.GroupServiceGrpc;
import stratalog.v1.LocateRequest;
import stratalog.v1.ProduceRequest;
import stratalog.v1.ProduceStreamRequest;
import stratalog.v1.Record;
import stratalog.v1.RecordServiceGrpc;
import stratalog.v1.SubscribeRequest;

/** Drives Stratalog with nothing but generated stubs. */
public final class StubDriver {
  private static final long PATIENCE_SECONDS = 60;
  private static final int RECORD_BYTES = 3 << 20;
  // These, and the direct executor, are what docs/grpc.md gives for speed.
  private static final int PREFETCH = 500_000;
  private static final int RECORDS_PER_ACK = 100_000;

  public static void main(String[] arguments) {
    Jobs.serve(
        job -> {
          var plain = ManagedChannelBuilder.forTarget(job.text("server")).usePlaintext();
          var channel = plain.directExecutor().build();
          try {
            // A first call connects, off the clock.
            var locate = LocateRequest.newBuilder().setTopic(job.text("topic")).build();
            RecordServiceGrpc.newBlockingV2Stub(channel).locate(locate);
            return switch (job.action()) {
              case "produce" -> produce(job, channel);
              case "consume" -> consume(job, channel);
              default -> throw new IllegalArgumentException("unknown action " + job.action());
            };
          } finally {
            channel.shutdownNow();
          }
        });
  }

  private static Map<String, Object> produce(Job job, ManagedChannel channel) throws Exception {
    var payloads = new Payloads(job);
    var request = ProduceRequest.newBuilder().setTopic(job.text("topic"));
    request.setProducerId(UUID.randomUUID().toString());
    var stream = RecordServiceGrpc.newBlockingV2Stub(channel).produceStream();
    long most = job.number("records");
    long records = 0;
    long sent = 0;
    long answered = 0;
    long start = System.nanoTime();
    for (long end = start + job.durationNanos(); ; ) {
      boolean wantsMore = records < most && System.nanoTime() < end;
      if (wantsMore && sent - answered < job.number("in-flight")) {
        var batch = Batch.newBuilder();
        for (long last = Math.min(most, records + job.number("batch-records")); records < last; ) {
          var value = UnsafeByteOperations.unsafeWrap(payloads.view(records++));
          batch.addRecords(Record.newBuilder().setValue(value));
        }
        request.setBatch(batch).setSequence(++sent);
        stream.write(ProduceStreamRequest.newBuilder().setRequest(request).build());
      } else if (answered < sent) {
        var answer = stream.read(PATIENCE_SECONDS, TimeUnit.SECONDS);
        if (answer.hasError()) {
          throw new IllegalStateException(answer.getError().toString());
        }
        answered++;
      } else {
        long nanos = System.nanoTime() - start;
        return Jobs.result(records, 0, nanos, payloads.checksumOfFirst(records));
      }
    }
  }

  private static Map<String, Object> consume(Job job, ManagedChannel channel) throws Exception {
    String group = job.text("group");
    var join = SubscribeRequest.newBuilder().setGroup(group).addTopics(job.text("topic"));
    join.setPrefetch(PREFETCH).setShortOffsets(true);
    var replies = GroupServiceGrpc.newBlockingV2Stub(channel).subscribe(join.build());
    var acker = GroupServiceGrpc.newFutureStub(channel);
    var value = ByteBuffer.allocate(RECORD_BYTES);
    var ack = AckRequest.newBuilder().setGroup(group);
    List<Future<AckResponse>> acks = new ArrayList<>();
    long records = 0;
    long acked = 0;
    long checksum = 0;
    long start = 0;
    while (records < job.number("records")) {
      var reply = replies.read(PATIENCE_SECONDS, TimeUnit.SECONDS);
      // The first reply says that the consumer has joined.
      start = start == 0 ? System.nanoTime() : start;
      for (var delivery : reply.getDeliveriesList()) {
        for (var record : delivery.getBatch().getRecordsList()) {
          record.getValue().copyTo(value.clear());
          checksum += Payloads.digest(null, value.flip());
        }
        records += delivery.getBatch().getRecordsCount();
        ack.addDone(delivery.getReceipt());
      }
      if (records - acked >= RECORDS_PER_ACK || records >= job.number("records")) {
        acks.add(acker.ack(ack.build()));
        ack.clearDone();
        acked = records;
      }
    }
    for (var sent : acks) {
      sent.get();
    }
    return Jobs.result(records, 0, System.nanoTime() - start, checksum);
  }
}
