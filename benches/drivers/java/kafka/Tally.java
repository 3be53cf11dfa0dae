import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;

/** What a consumer has read. */
final class Tally {
  long records;
  long checksum;

  /** Takes the answer to a poll that waited for {@link Consumers#PATIENCE}. */
  void add(ConsumerRecords<ByteBuffer, ByteBuffer> polled) {
    if (polled.isEmpty() && polled.nextOffsets().isEmpty()) {
      throw new IllegalStateException("nothing more came after " + records + " records");
    }
    for (var record : polled) {
      checksum += Payloads.digest(record.key(), record.value());
    }
    records += polled.count();
  }

  Map<String, Object> result(long nanos) {
    return Jobs.result(records, 0, nanos, checksum);
  }
}
