package lab;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.utils.Time;

/** A Kafka node. It uses only what is the same in 3.9 and 4.4, so that one build serves both. */
final class Broker {
    private Broker() {}

    /** Takes DEFAULTS_FILE DIR [key=value...]. */
    public static void main(String[] arguments) {
        Node.run(arguments, (directory, config) -> {
            format(directory, config);
            var server = new KafkaRaftServer(KafkaConfig.fromProps(config), Time.SYSTEM);
            Runtime.getRuntime().addShutdownHook(new Thread(server::shutdown, "shutdown"));
            server.startup();
        });
    }

    private static void format(Path directory, Properties config) throws IOException {
        var clusterId = (String) config.remove("cluster.id");
        var file = directory.resolve("server.properties");
        try (var stream = Files.newOutputStream(file)) {
            config.store(stream, null);
        }
        if (Files.exists(directory.resolve("data/meta.properties"))) return;
        String[] command = {"format", "--cluster-id=" + clusterId, "--config=" + file};
        if (StorageTool.execute(command, System.err) != 0) throw new IOException("cannot format " + directory);
    }
}
