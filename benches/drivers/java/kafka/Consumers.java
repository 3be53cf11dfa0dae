import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;
import org.apache.kafka.common.serialization.ByteBufferSerializer;

/** The jobs that read a backlog. Joining the group is off the clock. */
final class Consumers {
  static final Duration PATIENCE = Duration.ofSeconds(60);
  // Buffers are views of the fetched bytes, which spares a copy of each record.
  static final ByteBufferDeserializer VIEWS = new ByteBufferDeserializer();

  private final Job job;
  private final Properties properties;
  private final Tally read = new Tally();
  private long start;

  private Consumers(Job job) {
    this.job = job;
    properties = job.properties();
    properties.put("group.id", job.text("group"));
  }

  /** Reads in a consumer group. */
  static Map<String, Object> consume(Job job) {
    var run = new Consumers(job);
    try (var consumer = run.join()) {
      while (run.wantsMore()) {
        run.read.add(consumer.poll(PATIENCE));
      }
      return run.result();
    }
  }

  /** Reads in a share group, and acknowledges each record. */
  static Map<String, Object> work(Job job) throws Exception {
    try (Admin admin = Admin.create(job.properties())) {
      var group = new ConfigResource(ConfigResource.Type.GROUP, job.text("group"));
      var earliest = new ConfigEntry("share.auto.offset.reset", "earliest");
      var change = new AlterConfigOp(earliest, AlterConfigOp.OpType.SET);
      admin.incrementalAlterConfigs(Map.of(group, List.of(change))).all().get();
    }
    var run = new Consumers(job);
    try (var consumer = new KafkaShareConsumer<>(run.properties, VIEWS, VIEWS)) {
      consumer.subscribe(List.of(job.text("topic")));
      while (run.wantsMore()) {
        var polled = consumer.poll(PATIENCE);
        if (run.read.records == 0) {
          run.start = System.nanoTime();
        }
        run.read.add(polled);
        polled.forEach(consumer::acknowledge);
      }
      consumer.commitSync();
      return run.result();
    }
  }

  /** Copies a topic exactly once, with a transaction for each batch. */
  static Map<String, Object> transform(Job job) {
    var run = new Consumers(job);
    run.properties.put("max.poll.records", job.text("batch-records"));
    run.properties.put("transactional.id", job.text("group"));
    String output = job.text("output-topic");
    var bytes = new ByteBufferSerializer();
    try (var producer = new KafkaProducer<>(run.properties, bytes, bytes);
        var consumer = run.join()) {
      producer.initTransactions();
      producer.partitionsFor(output);
      while (run.wantsMore()) {
        var polled = consumer.poll(PATIENCE);
        run.read.add(polled);
        producer.beginTransaction();
        for (var record : polled) {
          producer.send(new ProducerRecord<>(output, record.key(), record.value()));
        }
        producer.sendOffsetsToTransaction(polled.nextOffsets(), consumer.groupMetadata());
        producer.commitTransaction();
      }
      return run.result();
    }
  }

  /** A consumer that starts the clock once it has its partitions and their positions. */
  private KafkaConsumer<ByteBuffer, ByteBuffer> join() {
    var consumer = new KafkaConsumer<>(properties, VIEWS, VIEWS);
    consumer.subscribe(
        List.of(job.text("topic")),
        new ConsumerRebalanceListener() {
          @Override
          public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(consumer::position);
            if (read.records == 0) {
              start = System.nanoTime();
            }
          }

          @Override
          public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}
        });
    return consumer;
  }

  private boolean wantsMore() {
    return read.records < job.number("records");
  }

  private Map<String, Object> result() {
    return read.result(System.nanoTime() - start);
  }
}
