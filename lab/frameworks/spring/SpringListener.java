package lab;

import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConsumerSeekAware;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** A listener container with Spring's defaults. Its error handler seeks back to a record that has failed. */
public final class SpringListener implements MessageListener<byte[], byte[]>, ConsumerSeekAware {
    private final Options options;
    private final Set<Long> failed = new HashSet<>();

    private SpringListener(Options options) {
        this.options = options;
    }

    public static void main(String[] arguments) throws InterruptedException {
        var options = new Options(arguments, "bootstrap", "topic", "group", "client", "reset", "retry", "start");
        var config = new HashMap<String, Object>();
        options.libraryConfig(Map.of()).forEach((key, value) -> config.put(key.toString(), value));
        var properties = new ContainerProperties(options.require("topic"));
        properties.setMessageListener(new SpringListener(options));
        properties.setPollTimeout(200);
        var bytes = new ByteArrayDeserializer();
        var container = new KafkaMessageListenerContainer<>(new DefaultKafkaConsumerFactory<>(config, bytes, bytes), properties);
        container.setCommonErrorHandler(new DefaultErrorHandler(new FixedBackOff(200, 9)));
        container.start();
        new Input(Input.TIME_TO_CLOSE).answerUntilEof(command -> {
            switch (command.name()) {
                case "pause" -> container.pause();
                case "resume" -> container.resume();
                default -> throw command.unknown();
            }
            return Command.DONE;
        });
        container.stop();
    }

    @Override
    public void onMessage(ConsumerRecord<byte[], byte[]> record) {
        if (options.lists("retry", record.offset()) && failed.add(record.offset())) {
            throw new IllegalStateException("the first attempt fails");
        }
        Output.record(record.partition(), record.offset());
    }

    @Override
    public void onPartitionsAssigned(Map<TopicPartition, Long> assignments, ConsumerSeekCallback callback) {
        if (options.get("start").filter("end"::equals).isPresent()) callback.seekToEnd(assignments.keySet());
        Output.say("assigned");
    }
}
