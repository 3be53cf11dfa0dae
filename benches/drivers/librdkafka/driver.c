/* Drives Kafka with librdkafka. benches/README.md defines the arguments, records and result. */
#include <inttypes.h>
#include <librdkafka/rdkafka.h>
#include <pthread.h>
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
  /* With --values, the pool is that file, and line n is from `starts[n]` to the next line feed. */
  size_t *starts;
  size_t lines;
} Payloads;

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  require(memory, "out of memory");
  return memory;
}

static Payloads read_lines(const char *path) {
  FILE *file = fopen(path, "rb");
  require(file && !fseek(file, 0, SEEK_END), "cannot read --values");
  size_t bytes = ftell(file);
  rewind(file);
  Payloads payloads = {.pool = allocate(bytes, 1), .starts = allocate(bytes + 1, sizeof(size_t))};
  require(fread(payloads.pool, 1, bytes, file) == bytes && !fclose(file), "cannot read --values");
  for (size_t at = 0; at < bytes; at++)
    if (payloads.pool[at] == '\n') payloads.starts[++payloads.lines] = at + 1;
  return payloads;
}

static Payloads seed_payloads(void) {
  if (find("--values=")) return read_lines(text("--values="));
  size_t size = number("--size="), words = (POOL_BYTES + size) / sizeof(uint64_t) + 1;
  uint64_t *pool = allocate(words, sizeof *pool), state = number("--seed=");
  for (size_t i = 0; i < words; i++) pool[i] = mix(state += GOLDEN);
  return (Payloads){.pool = (uint8_t *)pool, .size = size, .keys = find("--keys=") ? number("--keys=") : 0};
}

/* The value points into the pool, so librdkafka need not copy it; the key is put in `*key`. */
static rd_kafka_message_t record_at(const Payloads *payloads, uint64_t number, uint64_t *key) {
  if (payloads->lines) {
    const size_t *start = payloads->starts + number % payloads->lines;
    return (rd_kafka_message_t){.payload = payloads->pool + *start, .len = start[1] - *start - 1};
  }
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

static const char *percentiles(double *waits, uint64_t count) {
  static char fields[128];
  qsort(waits, count, sizeof *waits, ascending);
  snprintf(fields, sizeof fields, ",\"p50_us\":%f,\"p99_us\":%f,\"max_us\":%f", waits[count / 2],
           waits[count * 99 / 100], waits[count - 1]);
  return fields;
}

static void latency(rd_kafka_conf_t *conf) {
  Payloads payloads = seed_payloads();
  rd_kafka_t *producer;
  rd_kafka_topic_t *topic = open_producer(conf, &producer);

  /* No round trip takes under a microsecond. */
  uint64_t most = number("--duration=") * 1000 + 1, records = 0, key;
  double *waits = allocate(most, sizeof *waits);
  double start = now(), end = start + number("--duration=") / 1e3, time = start;
  for (; time < end; records++) {
    double sent = time;
    rd_kafka_message_t record = record_at(&payloads, records, &key);
    require(rd_kafka_produce_batch(topic, RD_KAFKA_PARTITION_UA, 0, &record, 1), "write refused");
    while (rd_kafka_outq_len(producer)) rd_kafka_poll(producer, PATIENCE_MS);
    time = now();
    waits[records] = (time - sent) * 1e6;
  }
  const char *more = percentiles(waits, records);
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

typedef struct {
  Payloads payloads;
  rd_kafka_t *producer;
  rd_kafka_topic_t *topic;
} Sender;

static double wall_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Sends each millisecond's records at its start, with that as their timestamp. */
static void *send_paced(void *argument) {
  Sender *sender = argument;
  uint64_t records = number("--records="), rate = number("--rate="), key;
  int64_t first_ms = wall_ms() + 10;
  for (uint64_t i = 0; i < records; i++) {
    int64_t due = first_ms + i * 1000 / rate;
    struct timespec until = {due / 1000, due % 1000 * 1000000};
    if (wall_ms() < due) {
      rd_kafka_poll(sender->producer, 0);
      clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL);
    }
    rd_kafka_message_t record = record_at(&sender->payloads, i, &key);
    rd_kafka_resp_err_t error = rd_kafka_producev(
        sender->producer, RD_KAFKA_V_RKT(sender->topic), RD_KAFKA_V_VALUE(record.payload, record.len),
        RD_KAFKA_V_TIMESTAMP(due), RD_KAFKA_V_END);
    require(!error, rd_kafka_err2str(error));
  }
  return NULL;
}

/* The topic must be new, since it is read from its start. */
static void delivery(rd_kafka_conf_t *conf) {
  rd_kafka_t *consumer = open_client(RD_KAFKA_CONSUMER, rd_kafka_conf_new());
  rd_kafka_topic_t *source = rd_kafka_topic_new(consumer, text("--topic="), NULL);
  rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);
  for (uint64_t partition = 0; partition < number("--partitions="); partition++)
    require(!rd_kafka_consume_start_queue(source, partition, 0, queue), "cannot start reading");
  Sender sender = {.payloads = seed_payloads()};
  sender.topic = open_producer(conf, &sender.producer);

  uint64_t records = number("--records="), untimed = number("--untimed="), checksum = 0;
  double *waits = allocate(records, sizeof *waits), start = now();
  pthread_t sending;
  require(!pthread_create(&sending, NULL, send_paced, &sender), "cannot start a thread");
  for (uint64_t i = 0; i < records; i++) {
    rd_kafka_message_t *record = rd_kafka_consume_queue(queue, PATIENCE_MS);
    require(record, "fewer records came than were sent");
    if (record->err) require(false, rd_kafka_message_errstr(record));
    waits[i] = (wall_ms() - rd_kafka_message_timestamp(record, NULL)) * 1e3;
    checksum += digest(record);
    rd_kafka_message_destroy(record);
  }
  double seconds = now() - start;
  pthread_join(sending, NULL);
  require(checksum == checksum_of_first(&sender.payloads, records), "other records were read");
  print_result(records, seconds, checksum, percentiles(waits + untimed, records - untimed));
}

int main(int count, char **words) {
  require(count > 1, "expected produce, consume, latency or delivery");
  arguments = words + 2;
  if (!strcmp(words[1], "produce")) produce(rd_kafka_conf_new());
  else if (!strcmp(words[1], "consume")) consume(rd_kafka_conf_new());
  else if (!strcmp(words[1], "latency")) latency(rd_kafka_conf_new());
  else if (!strcmp(words[1], "delivery")) delivery(rd_kafka_conf_new());
  else require(false, "unknown action");
}
