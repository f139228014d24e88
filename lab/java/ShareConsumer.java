package lab;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A member of a share group. It prints the records that it accepts. */
final class ShareConsumer {
    private ShareConsumer() {}

    public static void main(String[] arguments) throws Exception {
        var options = new Options(arguments,
            "bootstrap", "topic", "group", "client", "attempts", "lock", "reject", "fail", "retry", "hang");
        var input = new Input(Input.TIME_TO_CLOSE);
        configureGroup(options);
        var bytes = new ByteArrayDeserializer();
        var config = options.libraryConfig(Map.of("share.acknowledgement.mode", "explicit"));
        try (var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
            consumer.subscribe(List.of(options.require("topic")));
            while (input.staysOpen()) {
                try {
                    for (var record : consumer.poll(Consumer.POLL)) {
                        if (options.lists("hang", record.offset())) hang(record, input);
                        consumer.acknowledge(record, handle(record, options));
                    }
                    consumer.commitSync().values().forEach(error -> error.ifPresent(Output::error));
                } catch (KafkaException error) {
                    Output.error(error);
                    Thread.sleep(Consumer.PAUSE_AFTER_ERROR.toMillis());
                }
            }
        }
    }

    private static void hang(ConsumerRecord<?, ?> record, Input input) throws InterruptedException {
        Output.say("hanging " + record.offset() + " " + record.deliveryCount().orElseThrow());
        input.answerNext(command -> Command.DONE);
    }

    private static AcknowledgeType handle(ConsumerRecord<?, ?> record, Options options) {
        var offset = record.offset();
        var isFirstDelivery = record.deliveryCount().orElseThrow() == 1;
        if (options.lists("reject", offset)) return AcknowledgeType.REJECT;
        if (options.lists("fail", offset) || (isFirstDelivery && options.lists("retry", offset))) {
            return AcknowledgeType.RELEASE;
        }
        Output.record(record.partition(), offset);
        return AcknowledgeType.ACCEPT;
    }

    /** These are settings on the broker. */
    private static void configureGroup(Options options) throws Exception {
        try (var admin = Admin.create(options.libraryConfig(Map.of()))) {
            var group = new ConfigResource(ConfigResource.Type.GROUP, options.require("group"));
            set(admin, group, "share.auto.offset.reset", "earliest");
            for (var key : Map.of("attempts", "share.delivery.count.limit", "lock", "share.record.lock.duration.ms").entrySet()) {
                var value = options.get(key.getKey());
                if (value.isPresent()) set(admin, group, key.getValue(), value.get());
            }
        }
    }

    private static void set(Admin admin, ConfigResource group, String name, String value) throws Exception {
        var change = new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(group, List.of(change))).all().get();
        Await.until("the broker applies " + name, () ->
            admin.describeConfigs(List.of(group)).all().get().get(group).get(name).value().equals(value));
    }
}
