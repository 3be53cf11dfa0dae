/* Drives Kafka with librdkafka. benches/README.md defines the arguments, records and result. */
#include <inttypes.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { POOL_BYTES = 1 << 20, RECORDS_PER_CALL = 256, RECORDS_PER_READ = 10000, PATIENCE_MS = 60000 };
static const uint64_t GOLDEN = 0x9e3779b97f4a7c15;

static char **arguments;
static char reason[512];
static uint64_t failed;

static void require(bool holds, const char *otherwise) {
  if (!holds) {
    fprintf(stderr, "librdkafka driver: %s\n", otherwise);
    exit(1);
  }
}

/* What follows `prefix` in the first argument that starts with it, or NULL. */
static const char *find(const char *prefix) {
  for (char **word = arguments; *word; word++)
    if (!strncmp(*word, prefix, strlen(prefix))) return *word + strlen(prefix);
  return NULL;
}

static const char *text(const char *prefix) {
  snprintf(reason, sizeof reason, "missing %s", prefix);
  require(find(prefix), reason);
  return find(prefix);
}

static uint64_t number(const char *prefix) { return strtoull(text(prefix), NULL, 10); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static uint64_t mix(uint64_t word) {
  word = (word ^ word >> 32) * GOLDEN;
  return word ^ word >> 29;
}

static uint64_t sum(const uint8_t *bytes, size_t length) {
  uint64_t total = length, word;
  size_t at = 0;
  for (; at + sizeof word <= length; at += sizeof word) {
    memcpy(&word, bytes + at, sizeof word);
    total += word;
  }
  for (; at < length; at++) total += bytes[at];
  return total;
}

static uint64_t digest(const rd_kafka_message_t *record) {
  return mix(sum(record->payload, record->len) + sum(record->key, record->key_len) * GOLDEN);
}

typedef struct {
  uint8_t *pool;
  size_t size;
  uint64_t keys;
} Payloads;

static Payloads seed_payloads(void) {
  size_t size = number("--size="), words = (POOL_BYTES + size) / sizeof(uint64_t) + 1;
  uint64_t *pool = malloc(words * sizeof *pool), state = number("--seed=");
  for (size_t i = 0; i < words; i++) pool[i] = mix(state += GOLDEN);
  return (Payloads){(uint8_t *)pool, size, find("--keys=") ? number("--keys=") : 0};
}

/* The value points into the pool, so librdkafka need not copy it; the key is put in `*key`. */
static rd_kafka_message_t record_at(const Payloads *payloads, uint64_t number, uint64_t *key) {
  if (payloads->keys) *key = number % payloads->keys;
  return (rd_kafka_message_t){.payload = payloads->pool + (number * GOLDEN & (POOL_BYTES - 1)),
                              .len = payloads->size,
                              .key = payloads->keys ? key : NULL,
                              .key_len = payloads->keys ? sizeof *key : 0};
}

static uint64_t checksum_of_first(const Payloads *payloads, uint64_t records) {
  uint64_t checksum = 0, key;
  for (uint64_t i = 0; i < records; i++) {
    rd_kafka_message_t record = record_at(payloads, i, &key);
    checksum += digest(&record);
  }
  return checksum;
}

static void set(rd_kafka_conf_t *conf, const char *key, const char *value) {
  require(rd_kafka_conf_set(conf, key, value, reason, sizeof reason) == RD_KAFKA_CONF_OK, reason);
}

static rd_kafka_t *open_client(rd_kafka_type_t type, rd_kafka_conf_t *conf) {
  set(conf, "bootstrap.servers", text("--server="));
  for (char **word = arguments; *word; word++) {
    char key[128], value[128];
    if (sscanf(*word, "--set=%127[^=]=%127s", key, value) == 2) set(conf, key, value);
  }
  rd_kafka_t *client = rd_kafka_new(type, conf, reason, sizeof reason);
  require(client, reason);
  return client;
}

static void count_failure(rd_kafka_t *, const rd_kafka_message_t *record, void *) {
  if (record->err && !failed++) fprintf(stderr, "%s\n", rd_kafka_message_errstr(record));
}

/* Connects and learns the topic's leaders, all before the clock starts. */
static rd_kafka_topic_t *open_producer(rd_kafka_conf_t *conf, rd_kafka_t **producer) {
  rd_kafka_conf_set_dr_msg_cb(conf, count_failure);
  *producer = open_client(RD_KAFKA_PRODUCER, conf);
  rd_kafka_topic_t *topic = rd_kafka_topic_new(*producer, text("--topic="), NULL);
  const struct rd_kafka_metadata *metadata;
  rd_kafka_resp_err_t error = rd_kafka_metadata(*producer, 0, topic, &metadata, PATIENCE_MS);
  require(!error, rd_kafka_err2str(error));
  rd_kafka_metadata_destroy(metadata);
  /* The producer id arrives in the background, on a timer of half a second. */
  usleep(550 * 1000);
  return topic;
}

static void print_result(uint64_t records, double seconds, uint64_t checksum, const char *more) {
  printf("{\"records\":%" PRIu64 ",\"failed\":%" PRIu64 ",\"seconds\":%f,\"checksum\":\"%016" PRIx64
         "\"%s}\n", records, failed, seconds, checksum, more);
}

static void produce(rd_kafka_conf_t *conf) {
  char kilobytes[32];
  snprintf(kilobytes, sizeof kilobytes, "%" PRIu64, number("--in-flight-bytes=") / 1024);
  set(conf, "queue.buffering.max.kbytes", kilobytes);
  set(conf, "batch.size", text("--batch-bytes="));
  Payloads payloads = seed_payloads();
  rd_kafka_t *producer;
  rd_kafka_topic_t *topic = open_producer(conf, &producer);

  rd_kafka_message_t batch[RECORDS_PER_CALL];
  uint64_t keys[RECORDS_PER_CALL], records = 0, most = number("--records=");
  double start = now(), end = start + number("--duration=") / 1e3;
  while (records < most && now() < end) {
    int offered = most - records < RECORDS_PER_CALL ? most - records : RECORDS_PER_CALL;
    for (int i = 0; i < offered; i++) batch[i] = record_at(&payloads, records + i, &keys[i]);
    /* A full queue refuses the rest of the call, so what was taken is always a prefix. */
    int taken = rd_kafka_produce_batch(topic, RD_KAFKA_PARTITION_UA, 0, batch, offered);
    records += taken;
    bool full = taken < offered;
    if (full)
      require(batch[taken].err == RD_KAFKA_RESP_ERR__QUEUE_FULL, rd_kafka_err2str(batch[taken].err));
    rd_kafka_poll(producer, full ? 1 : 0);
  }
  require(!rd_kafka_flush(producer, PATIENCE_MS), "records were not acknowledged in time");
  double seconds = now() - start;
  print_result(records, seconds, checksum_of_first(&payloads, records), "");
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static void latency(rd_kafka_conf_t *conf) {
  Payloads payloads = seed_payloads();
  rd_kafka_t *producer;
  rd_kafka_topic_t *topic = open_producer(conf, &producer);

  /* No round trip takes under a microsecond. */
  uint64_t most = number("--duration=") * 1000 + 1, records = 0, key;
  double *waits = malloc(most * sizeof *waits);
  double start = now(), end = start + number("--duration=") / 1e3, time = start;
  for (; time < end; records++) {
    double sent = time;
    rd_kafka_message_t record = record_at(&payloads, records, &key);
    require(rd_kafka_produce_batch(topic, RD_KAFKA_PARTITION_UA, 0, &record, 1), "write refused");
    while (rd_kafka_outq_len(producer)) rd_kafka_poll(producer, PATIENCE_MS);
    time = now();
    waits[records] = (time - sent) * 1e6;
  }
  qsort(waits, records, sizeof *waits, ascending);
  char more[128];
  snprintf(more, sizeof more, ",\"p50_us\":%f,\"p99_us\":%f,\"max_us\":%f", waits[records / 2],
           waits[records * 99 / 100], waits[records - 1]);
  print_result(records, time - start, checksum_of_first(&payloads, records), more);
}

static void consume(rd_kafka_conf_t *conf) {
  set(conf, "group.id", text("--group="));
  rd_kafka_t *consumer = open_client(RD_KAFKA_CONSUMER, conf);
  rd_kafka_poll_set_consumer(consumer);
  rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
  rd_kafka_topic_partition_list_add(topics, text("--topic="), RD_KAFKA_PARTITION_UA);
  require(!rd_kafka_subscribe(consumer, topics), "cannot subscribe");
  rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(consumer);

  static rd_kafka_message_t *batch[RECORDS_PER_READ];
  uint64_t wanted = number("--records="), records = 0, checksum = 0;
  double start = 0;
  while (records < wanted) {
    /* The call waits until it has all it was asked for, and the clock starts at the first record. */
    uint64_t asked = records ? wanted - records : 1;
    ssize_t count = rd_kafka_consume_batch_queue(queue, PATIENCE_MS, batch,
                                                 asked < RECORDS_PER_READ ? asked : RECORDS_PER_READ);
    if (count <= 0) break;
    if (!records) start = now();
    for (ssize_t i = 0; i < count; i++) {
      if (batch[i]->err) require(false, rd_kafka_message_errstr(batch[i]));
      checksum += digest(batch[i]);
      rd_kafka_message_destroy(batch[i]);
    }
    records += count;
  }
  print_result(records, now() - start, checksum, "");
  rd_kafka_queue_destroy(queue);
  rd_kafka_consumer_close(consumer);
}

int main(int count, char **words) {
  require(count > 1, "expected produce, consume or latency");
  arguments = words + 2;
  if (!strcmp(words[1], "produce")) produce(rd_kafka_conf_new());
  else if (!strcmp(words[1], "consume")) consume(rd_kafka_conf_new());
  else if (!strcmp(words[1], "latency")) latency(rd_kafka_conf_new());
  else require(false, "unknown action");
}
