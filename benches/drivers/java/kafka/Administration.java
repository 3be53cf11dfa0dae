import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import kafka.tools.StorageTool;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.RetriableException;

/** What the harness asks of a Kafka cluster between measurements. */
final class Administration {
  private static final long PATIENCE_NANOS = 120_000_000_000L;
  private static final String CLUSTER_ID = Uuid.randomUuid().toString();

  static Map<String, Object> format(Job job) {
    String[] arguments = {"format", "--cluster-id", CLUSTER_ID, "--config", job.text("config")};
    if (StorageTool.execute(arguments, System.err) != 0) {
      throw new IllegalStateException("formatting failed");
    }
    return Map.of();
  }

  static Map<String, Object> run(Job job) throws Exception {
    job.properties().put("retry.backoff.ms", "10");
    job.properties().put("reconnect.backoff.ms", "10");
    job.properties().put("reconnect.backoff.max.ms", "10");
    try (Admin admin = Admin.create(job.properties())) {
      switch (job.action()) {
        case "await-nodes" ->
            await(() -> admin.describeCluster().nodes().get().size() == job.number("nodes"));
        case "create-topic" -> create(admin, job);
        case "set-sync" -> setSync(admin, job);
        case "await-topic" -> await(() -> serves(admin, job.text("topic")));
        case "delete-topic" -> admin.deleteTopics(List.of(job.text("topic"))).all().get();
        case "leader" -> {
          return Map.of("leader", partitions(admin, job.text("topic")).get(0).leader().id());
        }
        default -> throw new IllegalArgumentException("unknown action " + job.action());
      }
      return Map.of();
    }
  }

  private static void create(Admin admin, Job job) throws Exception {
    if (admin.listTopics().names().get().contains(job.text("topic"))) {
      return;
    }
    int partitions = (int) job.number("partitions");
    short replicas = (short) job.number("replicas");
    NewTopic topic = new NewTopic(job.text("topic"), partitions, replicas);
    if (partitions == 1) {
      // Production clusters keep controllers apart, so a failover must not take this one down too.
      int controller = admin.describeMetadataQuorum().quorumInfo().get().leaderId();
      List<Integer> nodes = new ArrayList<>();
      admin.describeCluster().nodes().get().forEach(node -> nodes.add(node.id()));
      nodes.sort(Comparator.comparing(node -> node == controller));
      topic = new NewTopic(job.text("topic"), Map.of(0, nodes.subList(0, replicas)));
    }
    admin.createTopics(List.of(topic)).all().get();
  }

  private static void setSync(Admin admin, Job job) throws Exception {
    var topic = new ConfigResource(ConfigResource.Type.TOPIC, job.text("topic"));
    var change = job.has("sync") ? AlterConfigOp.OpType.SET : AlterConfigOp.OpType.DELETE;
    var flush = new AlterConfigOp(new ConfigEntry("flush.messages", "1"), change);
    admin.incrementalAlterConfigs(Map.of(topic, List.of(flush))).all().get();
  }

  /** Whether every replica is in sync and every leader answers. */
  private static boolean serves(Admin admin, String topic) throws Exception {
    Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
    for (TopicPartitionInfo partition : partitions(admin, topic)) {
      if (partition.isr().size() < partition.replicas().size()) {
        return false;
      }
      ends.put(new TopicPartition(topic, partition.partition()), OffsetSpec.latest());
    }
    admin.listOffsets(ends).all().get();
    return true;
  }

  private static List<TopicPartitionInfo> partitions(Admin admin, String topic) throws Exception {
    return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
  }

  private static void await(Callable<Boolean> condition) throws Exception {
    for (long end = System.nanoTime() + PATIENCE_NANOS; System.nanoTime() < end; Thread.sleep(20)) {
      try {
        if (condition.call()) {
          return;
        }
      } catch (ExecutionException error) {
        if (!(error.getCause() instanceof RetriableException)) {
          throw error;
        }
      }
    }
    throw new IllegalStateException("Kafka was not ready in time");
  }
}
