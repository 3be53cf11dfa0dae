import java.util.HashMap;
import java.util.Map;
import java.util.Properties;

/** A line of input, split at tabs: an action, `--name=value` options, `--set=key=value` tuning. */
record Job(String action, Map<String, String> options, Properties properties) {
  static Job parse(String line) {
    String[] words = line.split("\t");
    Job job = new Job(words[0], new HashMap<>(), new Properties());
    for (int i = 1; i < words.length; i++) {
      String[] parts = words[i].substring("--".length()).split("=", 3);
      if (parts[0].equals("set")) {
        job.properties.put(parts[1], parts[2]);
      } else {
        job.options.put(parts[0], parts.length > 1 ? parts[1] : "");
      }
    }
    job.properties.put("bootstrap.servers", job.text("server"));
    return job;
  }

  boolean has(String name) {
    return options.containsKey(name);
  }

  String text(String name) {
    if (!has(name)) {
      throw new IllegalArgumentException(action + " needs --" + name);
    }
    return options.get(name);
  }

  long number(String name) {
    return Long.parseLong(text(name));
  }

  long durationNanos() {
    return Long.parseLong(text("duration").replace("ms", "")) * 1_000_000;
  }
}
