import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Restricts the topics that have "managed" in their names, as a managed service restricts all. */
public final class ManagedPolicy implements CreateTopicPolicy {
  private static final int MAX_MESSAGE_BYTES = 8 << 20;
  private static final int MAX_PARTITIONS = 100;

  @Override
  public void validate(RequestMetadata request) {
    if (!request.topic().contains("managed")) {
      return;
    }
    Map<String, String> configs = request.configs();
    if (configs.containsKey("segment.bytes") || configs.containsKey("segment.ms")) {
      throw new PolicyViolationException("segment settings cannot be changed");
    }
    if (Integer.parseInt(configs.getOrDefault("max.message.bytes", "0")) > MAX_MESSAGE_BYTES) {
      throw new PolicyViolationException("max.message.bytes is above " + MAX_MESSAGE_BYTES);
    }
    if (request.numPartitions() > MAX_PARTITIONS) {
      throw new PolicyViolationException("this plan allows " + MAX_PARTITIONS + " partitions");
    }
  }

  @Override
  public void configure(Map<String, ?> configs) {}

  @Override
  public void close() {}
}
