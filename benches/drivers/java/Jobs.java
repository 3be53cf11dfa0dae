import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;

/**
 * Takes a job from each line of input, and answers with a line of JSON. So a driver stays up, and
 * its JVM is warm for every job but the first few.
 */
final class Jobs {
  interface Runner {
    Map<String, Object> run(Job job) throws Exception;
  }

  static void serve(Runner runner) {
    var input = new BufferedReader(new InputStreamReader(System.in));
    // Only answers may reach standard output, and Kafka logs there.
    var answers = System.out;
    System.setOut(System.err);
    try {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        var json = new StringJoiner(",", "{", "}");
        for (var field : runner.run(Job.parse(line)).entrySet()) {
          String form = field.getValue() instanceof String ? "\"%s\":\"%s\"" : "\"%s\":%s";
          json.add(form.formatted(field.getKey(), field.getValue()));
        }
        answers.println(json);
      }
    } catch (Exception error) {
      error.printStackTrace();
      // A client's threads would keep the process up, and the harness waiting.
      System.exit(1);
    }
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
