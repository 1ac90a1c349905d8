import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;

/**
 * Prints the milliseconds from asking Kafka for new topics until each of their partitions has given its last offset,
 * which only a leader with an open log can do. Usage: CreatePartitions BROKER PARTITIONS
 */
final class CreatePartitions {
    private static final int PER_TOPIC = 10;
    private static final int PATIENCE_MS = 240_000;

    public static void main(String[] arguments) throws Exception {
        List<NewTopic> topics = new ArrayList<>();
        Map<TopicPartition, OffsetSpec> partitions = new HashMap<>();
        while (partitions.size() < Integer.parseInt(arguments[1])) {
            String name = UUID.randomUUID().toString();
            topics.add(new NewTopic(name, PER_TOPIC, (short) 1));
            for (int number = 0; number < PER_TOPIC; number++) {
                partitions.put(new TopicPartition(name, number), OffsetSpec.latest());
            }
        }
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0], "request.timeout.ms", PATIENCE_MS, "default.api.timeout.ms", PATIENCE_MS);
        try (Admin admin = Admin.create(settings)) {
            // This waits for the broker to start.
            admin.listTopics().names().get();
            long start = System.nanoTime();
            admin.createTopics(topics).all().get();
            while (!allAnswer(admin, partitions)) {
                Thread.sleep(20);
            }
            System.out.println((System.nanoTime() - start) / 1e6);
        }
    }

    private static boolean allAnswer(Admin admin, Map<TopicPartition, OffsetSpec> partitions) throws Exception {
        try {
            admin.listOffsets(partitions).all().get();
            return true;
        } catch (ExecutionException failure) {
            if (failure.getCause() instanceof RetriableException) {
                return false;
            }
            throw failure;
        }
    }
}
