package lab;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.cli.ConnectStandalone;

/** A standalone worker with one connector: a sink that prints, or MirrorMaker 2's source. */
public final class ConnectWorker {
    private static final String BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter";

    private ConnectWorker() {}

    public static void main(String[] arguments) throws Exception {
        var options = new Options(arguments, "bootstrap", "topic", "name", "state", "retry", "mirror-to");
        var folder = Path.of(options.require("state"));
        var worker = Map.of(
            "bootstrap.servers", options.get("mirror-to").orElse(options.require("bootstrap")),
            "key.converter", BYTES,
            "value.converter", BYTES,
            "listeners", "http://127.0.0.1:0",
            "plugin.discovery", "only_scan",
            "offset.flush.interval.ms", "300",
            "offset.storage.file.filename", folder.resolve("offsets").toString());
        var connector = new HashMap<>(options.get("mirror-to").isPresent() ? mirror(options) : sink(options));
        connector.putAll(Map.of("name", options.require("name"), "topics", options.require("topic")));
        var files = new String[] {write(folder.resolve("worker.properties"), worker), write(folder.resolve("connector.properties"), connector)};
        var input = new Input(Input.TIME_TO_CLOSE);
        new Thread(() -> ConnectStandalone.main(files)).start();
        input.answerUntilEof(Command.NONE);
        // Connect stops its tasks in a shutdown hook.
        System.exit(0);
    }

    private static Map<String, String> sink(Options options) {
        return Map.of("connector.class", PrintingSink.class.getName(), "retry", options.get("retry").orElse("-1"));
    }

    /** The copies go to {@code source.TOPIC}. */
    private static Map<String, String> mirror(Options options) {
        return Map.of(
            "connector.class", "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "source.cluster.alias", "source",
            "source.cluster.bootstrap.servers", options.require("bootstrap"),
            "target.cluster.alias", "target",
            "target.cluster.bootstrap.servers", options.require("mirror-to"),
            "replication.factor", "1",
            "offset-syncs.topic.replication.factor", "1",
            "sync.topic.acls.enabled", "false");
    }

    private static String write(Path file, Map<String, String> settings) throws Exception {
        var properties = new Properties();
        properties.putAll(settings);
        try (var out = Files.newBufferedWriter(file)) {
            properties.store(out, null);
        }
        return file.toString();
    }
}
