import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.Histogram;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka with its Java client. */
public final class Driver {
  private static final int RECORDS_PER_CLOCK_READ = 256;

  public static void main(String[] arguments) {
    Jobs.serve(
        job ->
            switch (job.action()) {
              case "produce" -> produce(job);
              case "consume" -> Consumers.consume(job);
              case "work" -> Consumers.work(job);
              case "transform" -> Consumers.transform(job);
              case "format" -> Administration.format(job);
              case "latency" -> latency(job);
              case "delivery" -> Delivery.run(job);
              default -> Administration.run(job);
            });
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
      return Jobs.result(records, failed.get(), nanos, payloads.checksumOfFirst(records));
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
      long checksum = payloads.checksumOfFirst(records);
      return withWaits(Jobs.result(records, 0, now - start, checksum), waits);
    }
  }

  static KafkaProducer<byte[], byte[]> connect(Job job) throws InterruptedException {
    var bytes = new ByteArraySerializer();
    var producer = new KafkaProducer<>(job.properties(), bytes, bytes);
    producer.partitionsFor(job.text("topic"));
    // The producer id arrives in the background; this keeps the wait for it off the clock.
    Thread.sleep(120);
    return producer;
  }

  static Map<String, Object> withWaits(Map<String, Object> result, Histogram nanos) {
    result.put("p50_us", nanos.getValueAtPercentile(50) / 1e3);
    result.put("p99_us", nanos.getValueAtPercentile(99) / 1e3);
    result.put("max_us", nanos.getMaxValue() / 1e3);
    return result;
  }
}
