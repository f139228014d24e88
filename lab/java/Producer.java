package lab;

import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java producer, with transactions. */
final class Producer implements AutoCloseable {
    private static final int VALUE_BYTES = 16;

    private final KafkaProducer<byte[], byte[]> producer;
    private final String topic;
    private boolean transactionsInitialized;

    private Producer(Options options, String topic, Map<String, ?> defaults) {
        var bytes = new ByteArraySerializer();
        this.producer = new KafkaProducer<>(options.libraryConfig(defaults), bytes, bytes);
        this.topic = topic;
    }

    public static void main(String[] arguments) throws InterruptedException {
        var options = new Options(arguments, "bootstrap", "topic", "client", "acks");
        var input = new Input(Input.TIME_TO_CLOSE);
        try (var producer = new Producer(options, options.require("topic"), Map.of())) {
            input.answerUntilEof(producer::handle);
        }
    }

    /** The long linger fills every batch but the last, whatever the speed of the machine. */
    static void fill(Options options, TopicPartition partition, int count, int valueBytes, int batchBytes)
            throws ExecutionException, InterruptedException {
        var defaults = Map.of(
            "batch.size", batchBytes,
            "linger.ms", 10_000,
            "max.request.size", 32 << 20,
            "enable.idempotence", false);
        try (var producer = new Producer(options, partition.topic(), defaults)) {
            producer.send(partition.partition(), count, valueBytes);
        }
    }

    @Override
    public void close() {
        producer.close();
    }

    private Object handle(Command command) throws ExecutionException, InterruptedException {
        switch (command.name()) {
            case "send" -> send(command.number(1), command.number(2), VALUE_BYTES);
            case "send-varied" ->
                Records.sendVaried(producer, new TopicPartition(topic, command.number(1)), command.number(2));
            case "send-echo" -> sendEcho(command.number(1), command.number(2), command.number(3));
            case "begin" -> begin();
            case "offsets" ->
                addOffset(command.text(1), new TopicPartition(command.text(2), command.number(3)), command.offset(4));
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            default -> throw command.unknown();
        }
        return Command.DONE;
    }

    private void send(int partition, int count, int valueBytes) throws ExecutionException, InterruptedException {
        var outcome = new CompletableFuture<Void>();
        for (int sent = 0; sent < count && !outcome.isDone(); sent++) {
            var value = new byte[valueBytes];
            ThreadLocalRandom.current().nextBytes(value);
            producer.send(new ProducerRecord<>(topic, partition, null, value), (metadata, failure) -> {
                if (failure != null) outcome.completeExceptionally(failure);
            });
        }
        producer.flush();
        if (outcome.isDone()) outcome.get();
    }

    /** One record, which only a codec that looks back far enough can pack to half its size. */
    private void sendEcho(int partition, int bytes, int gap) throws ExecutionException, InterruptedException {
        var value = new byte[bytes + gap + bytes];
        ThreadLocalRandom.current().nextBytes(value);
        Arrays.fill(value, bytes, bytes + gap, (byte) 0);
        System.arraycopy(value, 0, value, bytes + gap, bytes);
        producer.send(new ProducerRecord<>(topic, partition, null, value)).get();
    }

    private void begin() {
        if (!transactionsInitialized) producer.initTransactions();
        transactionsInitialized = true;
        producer.beginTransaction();
    }

    @SuppressWarnings("removal") // The only way to name a group without joining it.
    private void addOffset(String group, TopicPartition partition, long offset) {
        var offsets = Map.of(partition, new OffsetAndMetadata(offset));
        producer.sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(group));
    }
}
