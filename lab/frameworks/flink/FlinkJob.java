package lab;

import java.time.Duration;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** A job with one Kafka source, on a cluster inside this process. */
public final class FlinkJob {
    private static volatile boolean failsNext;

    private FlinkJob() {}

    public static void main(String[] arguments) throws Exception {
        var options = new Options(arguments, "bootstrap", "topic", "group", "start", "checkpoint", "restore");
        var isLatest = options.get("start").filter("latest"::equals).isPresent();
        var source = KafkaSource.<Long>builder()
            .setProperties(options.libraryConfig(Map.of()))
            .setTopics(options.require("topic"))
            .setStartingOffsets(isLatest ? OffsetsInitializer.latest() : OffsetsInitializer.earliest())
            .setDeserializer(new Printer())
            .build();
        var config = new Configuration();
        config.set(RestartStrategyOptions.RESTART_STRATEGY, "fixed-delay");
        config.set(RestartStrategyOptions.RESTART_STRATEGY_FIXED_DELAY_DELAY, Duration.ofMillis(200));
        options.get("restore").ifPresent(path -> config.set(StateRecoveryOptions.SAVEPOINT_PATH, path));
        var environment = StreamExecutionEnvironment.createLocalEnvironment(1, config);
        environment.enableCheckpointing(Long.parseLong(options.get("checkpoint").orElse("500")));
        environment.fromSource(source, WatermarkStrategy.noWatermarks(), "kafka").sinkTo(new DiscardingSink<>());
        var job = environment.executeAsync();
        new Input(Input.TIME_TO_CLOSE).answerUntilEof(command -> switch (command.name()) {
            case "savepoint" -> job.triggerSavepoint("file://" + command.text(1), SavepointFormatType.CANONICAL).get();
            case "fail" -> failsNext = true;
            default -> throw command.unknown();
        });
        job.cancel().get();
        job.getJobExecutionResult().exceptionally(cancelled -> null).get();
        System.exit(0);
    }

    private static final class Printer implements KafkaRecordDeserializationSchema<Long> {
        private static final long serialVersionUID = 1;

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Long> out) {
            if (failsNext) {
                failsNext = false;
                throw new IllegalStateException("the task fails once");
            }
            Output.record(record.partition(), record.offset());
            out.collect(record.offset());
        }

        @Override
        public TypeInformation<Long> getProducedType() {
            return Types.LONG;
        }
    }
}
