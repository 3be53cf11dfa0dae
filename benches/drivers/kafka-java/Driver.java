import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.Histogram;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Drives Kafka with its Java client. It stays up and takes one job per line of input, so that the
 * JVM is warm for every job but the first few.
 */
public final class Driver {
  private static final int RECORDS_PER_CLOCK_READ = 256;

  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in));
    var json = new ObjectMapper();
    // Only answers may reach standard output, and Kafka logs there.
    var answers = System.out;
    System.setOut(System.err);
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Job job = Job.parse(line);
      Map<String, Object> result =
          switch (job.action()) {
            case "produce" -> produce(job);
            case "consume" -> Consumers.consume(job);
            case "work" -> Consumers.work(job);
            case "transform" -> Consumers.transform(job);
            case "format" -> Administration.format(job);
            case "latency" -> latency(job);
            default -> Administration.run(job);
          };
      answers.println(json.writeValueAsString(result));
    }
  }

  private static Map<String, Object> produce(Job job) throws Exception {
    job.properties().put("batch.size", job.text("batch-bytes"));
    // The producer sets a whole batch aside however little it holds, and up to six for a partition.
    // With less memory than that, it blocks on nearly empty batches.
    long reserved = 6 * job.number("partitions") * job.number("batch-bytes");
    job.properties().put("buffer.memory", Math.max(job.number("in-flight-bytes"), reserved));
    String topic = job.text("topic");
    var payloads = new Payloads(job);
    var failed = new AtomicLong();
    Callback countFailure =
        (metadata, error) -> {
          if (error != null && failed.getAndIncrement() == 0) {
            error.printStackTrace();
          }
        };
    try (var producer = connect(job)) {
      long records = 0;
      long most = job.number("records");
      long start = System.nanoTime();
      for (long end = start + job.durationNanos(); records < most && System.nanoTime() < end; ) {
        for (int i = 0; i < RECORDS_PER_CLOCK_READ && records < most; i++) {
          payloads.load(records++);
          producer.send(new ProducerRecord<>(topic, payloads.key, payloads.value), countFailure);
        }
      }
      producer.flush();
      long nanos = System.nanoTime() - start;
      return result(records, failed.get(), nanos, payloads.checksumOfFirst(records));
    }
  }

  private static Map<String, Object> latency(Job job) throws Exception {
    String topic = job.text("topic");
    var payloads = new Payloads(job);
    var waits = new Histogram(3);
    try (var producer = connect(job)) {
      long records = 0;
      long start = System.nanoTime();
      long now = start;
      for (long end = start + job.durationNanos(); now < end; ) {
        long sent = now;
        payloads.load(records++);
        producer.send(new ProducerRecord<>(topic, payloads.key, payloads.value)).get();
        now = System.nanoTime();
        waits.recordValue(now - sent);
      }
      var result = result(records, 0, now - start, payloads.checksumOfFirst(records));
      result.put("p50_us", waits.getValueAtPercentile(50) / 1e3);
      result.put("p99_us", waits.getValueAtPercentile(99) / 1e3);
      result.put("max_us", waits.getMaxValue() / 1e3);
      return result;
    }
  }

  private static KafkaProducer<byte[], byte[]> connect(Job job) throws InterruptedException {
    var bytes = new ByteArraySerializer();
    var producer = new KafkaProducer<>(job.properties(), bytes, bytes);
    producer.partitionsFor(job.text("topic"));
    // The producer id arrives in the background; this keeps the wait for it off the clock.
    Thread.sleep(120);
    return producer;
  }

  static Map<String, Object> result(long records, long failed, long nanos, long checksum) {
    return new HashMap<>(
        Map.of(
            "records", records,
            "failed", failed,
            "seconds", nanos / 1e9,
            "checksum", String.format("%016x", checksum)));
  }
}
