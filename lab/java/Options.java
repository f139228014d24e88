package lab;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;

/** The {@code key=value} arguments. A key with a dot belongs to the library, the rest to the lab. */
final class Options {
    private static final Map<String, String> LIBRARY_NAMES = Map.of(
        "acks", "acks",
        "application", "application.id",
        "bootstrap", "bootstrap.servers",
        "client", "client.id",
        "group", "group.id",
        "protocol", "group.protocol",
        "reset", "auto.offset.reset",
        "state", "state.dir");

    private final Map<String, String> values;

    Options(String[] arguments, String... labKeys) {
        values = parse(List.of(arguments));
        for (var key : values.keySet()) {
            if (!key.contains(".") && !List.of(labKeys).contains(key)) {
                throw new IllegalArgumentException("unknown key " + key);
            }
        }
        require("bootstrap");
    }

    static Map<String, String> parse(List<String> arguments) {
        var values = new HashMap<String, String>();
        for (var argument : arguments) {
            var pair = argument.split("=", 2);
            if (pair.length != 2) throw new IllegalArgumentException("expected key=value, got " + argument);
            values.put(pair[0], pair[1]);
        }
        return values;
    }

    Optional<String> get(String key) {
        return Optional.ofNullable(values.get(key));
    }

    /** Whether the key's value, a list with commas, has this offset. */
    boolean lists(String key, long offset) {
        return get(key).filter(list -> List.of(list.split(",")).contains(String.valueOf(offset))).isPresent();
    }

    String require(String key) {
        return get(key).orElseThrow(() -> new IllegalArgumentException("missing key " + key));
    }

    Properties libraryConfig(Map<String, ?> defaults) {
        var config = new Properties();
        config.putAll(defaults);
        LIBRARY_NAMES.forEach((key, name) -> get(key).ifPresent(value -> config.put(name, value)));
        values.forEach((key, value) -> {
            if (key.contains(".")) config.put(key, value);
        });
        return config;
    }
}
