import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** The seeded records and their checksum, as benches/README.md defines them. */
final class Payloads {
  private static final int POOL_BYTES = 1 << 20;
  private static final long GOLDEN = 0x9e3779b97f4a7c15L;
  private static final VarHandle WORDS =
      MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

  private final byte[] pool;
  private final byte[][] lines;
  private final long keys;
  // Reused for every record: Kafka's producer has copied both by the time `send` returns.
  final byte[] key;
  byte[] value;

  Payloads(Job job) throws IOException {
    keys = job.has("keys") ? job.number("keys") : 0;
    key = keys > 0 ? new byte[Long.BYTES] : null;
    lines = job.has("values") ? lines(Path.of(job.text("values"))) : null;
    value = new byte[lines == null ? (int) job.number("size") : 0];
    pool = new byte[POOL_BYTES + value.length + Long.BYTES];
    long state = job.number("seed");
    for (int at = 0; at + Long.BYTES <= pool.length; at += Long.BYTES) {
      state += GOLDEN;
      WORDS.set(pool, at, mix(state));
    }
  }

  private static byte[][] lines(Path file) throws IOException {
    try (var lines = Files.lines(file)) {
      return lines.map(line -> line.getBytes(StandardCharsets.UTF_8)).toArray(byte[][]::new);
    }
  }

  /** Makes `key` and `value` those of the record with this number. */
  void load(long number) {
    if (lines == null) {
      System.arraycopy(pool, start(number), value, 0, value.length);
    } else {
      value = lines[(int) (number % lines.length)];
    }
    if (key != null) {
      WORDS.set(key, 0, number % keys);
    }
  }

  /** The noise that is this record's value, without a copy. */
  ByteBuffer view(long number) {
    return ByteBuffer.wrap(pool, start(number), value.length);
  }

  private static int start(long number) {
    return (int) (number * GOLDEN & (POOL_BYTES - 1));
  }

  long checksumOfFirst(long records) {
    ByteBuffer keyView = key == null ? null : ByteBuffer.wrap(key);
    long checksum = 0;
    for (long number = 0; number < records; number++) {
      load(number);
      checksum += digest(keyView, ByteBuffer.wrap(value));
    }
    return checksum;
  }

  static long digest(ByteBuffer key, ByteBuffer value) {
    return mix(sum(value) + (key == null ? 0 : sum(key) * GOLDEN));
  }

  private static long sum(ByteBuffer buffer) {
    byte[] bytes = buffer.array();
    int at = buffer.arrayOffset() + buffer.position();
    int end = at + buffer.remaining();
    long sum = buffer.remaining();
    for (; at <= end - Long.BYTES; at += Long.BYTES) {
      sum += (long) WORDS.get(bytes, at);
    }
    for (; at < end; at++) {
      sum += bytes[at] & 0xff;
    }
    return sum;
  }

  private static long mix(long word) {
    word = (word ^ (word >>> 32)) * GOLDEN;
    return word ^ (word >>> 29);
  }
}
