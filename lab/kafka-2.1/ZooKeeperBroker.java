package lab;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import kafka.server.KafkaServerStartable;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** A Kafka 2.1 broker, with a ZooKeeper of its own in the same process. */
final class ZooKeeperBroker {
    private static final int TICK_MILLIS = 2000;
    private static final int MAX_CONNECTIONS = 10;

    private ZooKeeperBroker() {}

    /** Takes DEFAULTS_FILE DIR [key=value...]. */
    public static void main(String[] arguments) {
        Node.run(arguments, (directory, config) -> {
            config.put("zookeeper.connect", "127.0.0.1:" + startZooKeeper(directory));
            // A busy machine must not end its session.
            config.put("zookeeper.session.timeout.ms", String.valueOf(20 * TICK_MILLIS));
            config.put("broker.id", config.get("node.id"));
            KafkaServerStartable.fromProps(config).startup();
        });
    }

    private static int startZooKeeper(Path directory) throws Exception {
        var files = directory.resolve("zookeeper").toFile();
        var address = new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0);
        var listener = ServerCnxnFactory.createFactory(address, MAX_CONNECTIONS);
        listener.startup(new ZooKeeperServer(files, files, TICK_MILLIS));
        return listener.getLocalPort();
    }
}
