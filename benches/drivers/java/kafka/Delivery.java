import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Sends records at a steady pace, and times each from when it is due until a reader has it. */
final class Delivery {
  static Map<String, Object> run(Job job) throws Exception {
    String topic = job.text("topic");
    var payloads = new Payloads(job);
    var waits = new Histogram(3);
    long wanted = job.number("records");
    long untimed = job.number("untimed");
    try (var consumer = new KafkaConsumer<>(job.properties(), Consumers.VIEWS, Consumers.VIEWS);
        var producer = Driver.connect(job)) {
      var partitions =
          consumer.partitionsFor(topic).stream()
              .map(each -> new TopicPartition(topic, each.partition()))
              .toList();
      consumer.assign(partitions);
      consumer.seekToEnd(partitions);
      partitions.forEach(consumer::position);
      var sending = new FutureTask<>(() -> send(job, payloads, producer), null);
      long start = System.nanoTime();
      new Thread(sending).start();

      var read = new Tally();
      while (read.records < wanted) {
        var polled = consumer.poll(Consumers.PATIENCE);
        long now = nowNanos();
        long number = read.records;
        read.add(polled);
        for (var record : polled) {
          if (number++ >= untimed) {
            waits.recordValue(now - record.timestamp() * 1_000_000);
          }
        }
      }
      long nanos = System.nanoTime() - start;
      sending.get();
      if (read.checksum != payloads.checksumOfFirst(wanted)) {
        throw new IllegalStateException("what was read is not what was written");
      }
      return Driver.withWaits(read.result(nanos), waits);
    }
  }

  private static void send(Job job, Payloads payloads, KafkaProducer<byte[], byte[]> producer) {
    String topic = job.text("topic");
    long records = job.number("records");
    long rate = job.number("rate");
    long firstMillis = System.currentTimeMillis() + 10;
    for (long number = 0; number < records; number++) {
      long due = firstMillis + number * 1000 / rate;
      for (long early; (early = due * 1_000_000 - nowNanos()) > 0; ) {
        LockSupport.parkNanos(early);
      }
      payloads.load(number);
      producer.send(new ProducerRecord<>(topic, null, due, payloads.key, payloads.value));
    }
  }

  private static long nowNanos() {
    return Instant.EPOCH.until(Instant.now(), ChronoUnit.NANOS);
  }
}
