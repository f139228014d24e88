package lab;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;

/** What the brokers of every version share: their settings, and a folder that goes with them. */
final class Node {
    private Node() {}

    interface Starter {
        void start(Path directory, Properties config) throws Exception;
    }

    /** Takes DEFAULTS_FILE DIR [key=value...]. */
    static void run(String[] arguments, Starter starter) {
        try {
            var directory = Path.of(arguments[1]).toAbsolutePath().normalize();
            if (Path.of("").toAbsolutePath().startsWith(directory)) {
                throw new IllegalArgumentException("DIR is removed at the end, so it cannot be " + directory);
            }
            var config = new Properties();
            try (var defaults = Files.newBufferedReader(Path.of(arguments[0]))) {
                config.load(defaults);
            }
            config.put("log.dirs", directory.resolve("data").toString());
            config.putAll(Options.parse(List.of(arguments).subList(2, arguments.length)));

            Files.createDirectories(directory);
            new Thread(() -> vanishAtEof(directory), "stdin").start();
            starter.start(directory, config);
            Output.say("ready");
        } catch (Throwable failure) {
            // Kafka's threads would keep a half-started node alive.
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void vanishAtEof(Path directory) {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
            // Kafka may halt on losing its files; a child process finishes the job all the same.
            var remove = new ProcessBuilder("rm", "-rf", directory.toString());
            for (int attempt = 0; attempt < 5 && Files.exists(directory); attempt++) remove.start().waitFor();
        } catch (IOException | InterruptedException failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
