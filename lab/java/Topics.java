package lab;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.TopicPartitionInfo;

/** The admin commands on topics. Those that change something return once the change shows. */
record Topics(Admin admin) {
    private static final int NO_LEADER = -1;

    void create(String topic, int partitions, int replicas) throws Exception {
        var created = admin.createTopics(List.of(new NewTopic(topic, partitions, (short) replicas)));
        created.all().get();
        // Old brokers have no topic ids.
        var id = created.topicId(topic).toCompletionStage().exceptionally(none -> Uuid.ZERO_UUID)
            .toCompletableFuture().get();
        Await.until(topic + " exists", () -> describe(topic).topicId().equals(id));
        for (int index = 0; index < partitions; index++) awaitServed(new TopicPartition(topic, index));
    }

    void delete(String topic) throws Exception {
        admin.deleteTopics(List.of(topic)).all().get();
        Await.until(topic + " is gone", () -> !names().contains(topic));
    }

    void deleteRecords(TopicPartition partition, long before) throws Exception {
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(before))).all().get();
    }

    /** A node that holds no replica takes the place of the last one. */
    void moveLeader(TopicPartition partition, int node) throws Exception {
        var current = replicas(partition);
        var wanted = Stream.concat(Stream.of(node), current.stream()).distinct().limit(current.size()).toList();
        admin.alterPartitionReassignments(Map.of(partition, Optional.of(new NewPartitionReassignment(wanted))))
            .all().get();
        Await.until(partition + " has replicas " + wanted, () -> replicas(partition).equals(wanted));
        Await.until(node + " leads " + partition, () -> {
            admin.electLeaders(ElectionType.PREFERRED, Set.of(partition)).partitions().get();
            return leader(partition) == node;
        });
        awaitServed(partition);
    }

    void awaitInSync(int brokers) throws Exception {
        Await.until(brokers + " brokers are in sync", () ->
            admin.describeCluster().nodes().get().size() == brokers
                && admin.describeTopics(names()).allTopicNames().get().values().stream()
                    .flatMap(topic -> topic.partitions().stream())
                    .allMatch(info -> leader(info) != NO_LEADER && info.isr().size() == info.replicas().size()));
    }

    long start(TopicPartition partition) throws Exception {
        return offset(partition, OffsetSpec.earliest());
    }

    long end(TopicPartition partition) throws Exception {
        return offset(partition, OffsetSpec.latest());
    }

    int leader(TopicPartition partition) throws Exception {
        return leader(describe(partition));
    }

    TopicDescription describe(String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
    }

    TopicPartitionInfo describe(TopicPartition partition) throws Exception {
        return describe(partition.topic()).partitions().get(partition.partition());
    }

    private static int leader(TopicPartitionInfo info) {
        return info.leader() == null ? NO_LEADER : info.leader().id();
    }

    private List<Integer> replicas(TopicPartition partition) throws Exception {
        return describe(partition).replicas().stream().map(Node::id).toList();
    }

    private Set<String> names() throws Exception {
        return admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
    }

    private void awaitServed(TopicPartition partition) throws Exception {
        Await.until(partition + " is served", () -> end(partition) >= 0);
    }

    private long offset(TopicPartition partition, OffsetSpec spec) throws Exception {
        return admin.listOffsets(Map.of(partition, spec)).partitionResult(partition).get().offset();
    }
}
