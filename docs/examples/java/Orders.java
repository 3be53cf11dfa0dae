import com.google.protobuf.ByteString;
import io.grpc.Deadline;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import stratalog.v1.AckRequest;
import stratalog.v1.Batch;
import stratalog.v1.CreateTopicRequest;
import stratalog.v1.GroupServiceGrpc;
import stratalog.v1.ProduceRequest;
import stratalog.v1.Record;
import stratalog.v1.RecordServiceGrpc;
import stratalog.v1.SubscribeRequest;
import stratalog.v1.TopicServiceGrpc;

/**
 * Creates a topic, produces keyed and delayed records, and consumes them in a group.
 *
 * <p>Usage: Orders ADDRESS[,ADDRESS..] TOPIC. It needs only grpc-java and the generated stubs.
 */
final class Orders {
  private static final int TRIES = 100;
  private static final Metadata.Key<String> RETRY_SAFE =
      Metadata.Key.of("stratalog-retry-safe", Metadata.ASCII_STRING_MARSHALLER);

  private final List<ManagedChannel> nodes = new ArrayList<>();
  private final String me = UUID.randomUUID().toString();
  private long sequence = 0;
  private int left = 3;

  void main(String[] arguments) {
    var topic = arguments[1];
    for (var address : arguments[0].split(",")) {
      nodes.add(Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build());
    }
    var create =
        CreateTopicRequest.newBuilder().setName(topic).setPartitions(2).setIfNotExists(true).build();
    retry(node -> TopicServiceGrpc.newBlockingStub(node).withDeadline(soon()).createTopic(create));

    var now = ProduceRequest.newBuilder().setTopic(topic);
    produce(now, order("alice", "two pizzas"), order("bob", "a salad"));
    var later = ProduceRequest.newBuilder().setTopic(topic).setDelayMs(1000);
    produce(later, order("alice", "coffee, a second later"));

    retry(node -> consume(node, topic, topic + "-kitchen"));
    nodes.forEach(ManagedChannel::shutdownNow);
  }

  /** Makes a call that is safe to repeat, at one node after another. */
  private void retry(Consumer<ManagedChannel> call) {
    for (int attempt = 1; ; attempt++) {
      try {
        call.accept(nodes.getFirst());
        return;
      } catch (StatusRuntimeException error) {
        // A failure without this trailer is gRPC's own, such as a broken connection.
        var trailers = error.getTrailers();
        if (attempt == TRIES || trailers != null && "false".equals(trailers.get(RETRY_SAFE))) {
          throw error;
        }
        Collections.rotate(nodes, -1);
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(200));
      }
    }
  }

  private void produce(ProduceRequest.Builder builder, Record... records) {
    // Every try has the same producer id and sequence, so the records are stored once.
    var batch = Batch.newBuilder().addAllRecords(List.of(records));
    var request = builder.setBatch(batch).setProducerId(me).setSequence(++sequence).build();
    retry(node -> RecordServiceGrpc.newBlockingStub(node).withDeadline(soon()).produce(request));
  }

  private void consume(ManagedChannel node, String topic, String group) {
    var request = SubscribeRequest.newBuilder().setGroup(group).addTopics(topic).setConsumer(me);
    var replies = GroupServiceGrpc.newBlockingStub(node).subscribe(request.build());
    while (left > 0) {
      for (var delivery : replies.next().getDeliveriesList()) {
        for (var record : delivery.getBatch().getRecordsList()) {
          IO.println(record.getKey().toStringUtf8() + " " + record.getValue().toStringUtf8());
          left--;
        }
        ack(AckRequest.newBuilder().setGroup(group).addDone(delivery.getReceipt()).build());
      }
    }
    ack(AckRequest.newBuilder().setGroup(group).setConsumer(me).setLeave(true).build());
  }

  private void ack(AckRequest request) {
    retry(node -> GroupServiceGrpc.newBlockingStub(node).withDeadline(soon()).ack(request));
  }

  private static Deadline soon() {
    return Deadline.after(30, TimeUnit.SECONDS);
  }

  private static Record order(String key, String value) {
    return Record.newBuilder()
        .setKey(ByteString.copyFromUtf8(key))
        .setValue(ByteString.copyFromUtf8(value))
        .build();
  }
}
