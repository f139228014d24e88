package lab;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.errors.RetriableException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** Prints each record. The batch that has the offset {@code retry} fails once, so that Connect pauses and delivers it again. */
public final class PrintingSink extends SinkConnector {
    private Map<String, String> settings;

    public PrintingSink() {}

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public Class<Printer> taskClass() {
        return Printer.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public String version() {
        return "0";
    }

    public static final class Printer extends SinkTask {
        private long failsAt;

        public Printer() {}

        @Override
        public void start(Map<String, String> settings) {
            failsAt = Long.parseLong(settings.get("retry"));
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            if (records.stream().anyMatch(record -> record.kafkaOffset() == failsAt)) {
                failsAt = -1;
                context.timeout(1000);
                throw new RetriableException("the first attempt fails");
            }
            records.forEach(record -> Output.record(record.kafkaPartition(), record.kafkaOffset()));
        }

        @Override
        public void stop() {}

        @Override
        public String version() {
            return "0";
        }
    }
}
