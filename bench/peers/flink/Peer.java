import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs one workload on Flink SQL, in a cluster inside this process. */
public final class Peer {
  private static final String ORDER =
      "region STRING, customer STRING, price DECIMAL(10, 2), qty INT, refund BOOLEAN";
  private static final String SALES_COLUMNS =
      "orders BIGINT, revenue DECIMAL(38, 2), largest DECIMAL(10, 2), refunds BIGINT";
  private static final String SALES =
      "COUNT(*), SUM(price * qty), MAX(price), COUNT(*) FILTER (WHERE refund)";
  private static final String NESTED =
      "sale ROW<region STRING, price DECIMAL(10, 2), qty INT, refund BOOLEAN>,"
          + " region AS sale.region, price AS sale.price, qty AS sale.qty, refund AS sale.refund";
  private static final String TUMBLE = "TUMBLE(TABLE events, DESCRIPTOR(t), INTERVAL '10' SECOND)";

  private record Query(String fields, String window, String columns, String aggregates) {}

  private static final Map<String, Query> QUERIES =
      Map.of(
          "sliding",
          new Query(ORDER, hop(1, 60), SALES_COLUMNS, SALES),
          "tumbling",
          new Query(ORDER, TUMBLE, SALES_COLUMNS, SALES),
          "nested",
          new Query(NESTED, TUMBLE, SALES_COLUMNS, SALES),
          "bids",
          new Query(ORDER, hop(2, 10), "orders BIGINT", "COUNT(*)"),
          "sessions",
          new Query(
              ORDER,
              "SESSION(TABLE events PARTITION BY region, DESCRIPTOR(t), INTERVAL '10' SECOND)",
              SALES_COLUMNS,
              SALES),
          "sets",
          new Query(
              ORDER,
              TUMBLE,
              "orders BIGINT, p99 DOUBLE",
              "COUNT(DISTINCT customer), PERCENTILE(price, 0.99)"));

  private Peer() {}

  private static String hop(int every, int size) {
    return "HOP(TABLE events, DESCRIPTOR(t), INTERVAL '%d' SECOND, INTERVAL '%d' SECOND(3))"
        .formatted(every, size);
  }

  /** Windows take no retractions, so this groups by the minute. It trusts each event's `before`. */
  private static void changes(TableEnvironment tables, String broker, String input, String output)
      throws Exception {
    tables.executeSql(
        """
        CREATE TABLE events (%s, ts BIGINT)
        WITH ('connector' = 'kafka', 'format' = 'debezium-json',
          'properties.bootstrap.servers' = '%s', 'topic' = '%s', 'properties.group.id' = '%<s',
          'scan.startup.mode' = 'earliest-offset', 'properties.max.poll.records' = '5000',
          'properties.isolation.level' = 'read_committed')
        """
            .formatted(ORDER, broker, input));
    tables.executeSql(
        """
        CREATE TABLE results (minute_number BIGINT, region STRING, %s,
          PRIMARY KEY (minute_number, region) NOT ENFORCED)
        WITH ('connector' = 'upsert-kafka', 'key.format' = 'json', 'value.format' = 'json',
          'properties.bootstrap.servers' = '%s', 'topic' = '%s',
          'sink.transactional-id-prefix' = '%<s', 'sink.delivery-guarantee' = 'exactly-once',
          'properties.transaction.timeout.ms' = '600000', 'properties.batch.size' = '262144',
          'properties.linger.ms' = '50', 'sink.buffer-flush.max-rows' = '50000',
          'sink.buffer-flush.interval' = '5s')
        """
            .formatted(SALES_COLUMNS, broker, output));
    tables
        .executeSql(
            "INSERT INTO results SELECT ts / 60000, region, %s FROM events GROUP BY ts / 60000, region"
                .formatted(SALES))
        .await();
  }

  /** The arguments are the query, the broker, the input and output topics, and key=value settings. */
  public static void main(String[] args) throws Exception {
    Configuration settings =
        Configuration.fromMap(
            Map.ofEntries(
                Map.entry("parallelism.default", "1"),
                Map.entry("pipeline.object-reuse", "true"),
                Map.entry("state.backend.type", "hashmap"),
                Map.entry("execution.checkpointing.interval", "5s"),
                Map.entry("execution.checkpointing.dir", Path.of("checkpoints").toUri().toString()),
                Map.entry("restart-strategy.type", "none"),
                Map.entry("taskmanager.memory.managed.size", "32m"),
                Map.entry("taskmanager.memory.network.min", "8m"),
                Map.entry("taskmanager.memory.network.max", "8m"),
                Map.entry("rest.bind-address", "127.0.0.1"),
                Map.entry("rest.bind-port", "0"),
                Map.entry("jobmanager.bind-host", "127.0.0.1"),
                Map.entry("taskmanager.bind-host", "127.0.0.1"),
                Map.entry("table.local-time-zone", "UTC")));
    for (int i = 4; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      settings.setString(pair[0], pair[1]);
    }
    if (args[0].equals("changes")) {
      changes(TableEnvironment.create(settings), args[1], args[2], args[3]);
      return;
    }
    Query query = QUERIES.get(args[0]);
    String kafka =
        "'connector' = 'kafka', 'format' = 'json', 'properties.bootstrap.servers' = '%s'"
            .formatted(args[1]);
    TableEnvironment tables = TableEnvironment.create(settings);
    tables.executeSql(
        """
        CREATE TABLE events (%s, ts BIGINT, t AS TO_TIMESTAMP_LTZ(ts, 3),
          WATERMARK FOR t AS t - INTERVAL '2' SECOND)
        WITH (%s, 'topic' = '%s', 'scan.startup.mode' = 'earliest-offset',
          'properties.group.id' = '%<s', 'properties.isolation.level' = 'read_committed',
          'properties.max.poll.records' = '5000')
        """
            .formatted(query.fields(), kafka, args[2]));
    tables.executeSql(
        """
        CREATE TABLE results (window_start TIMESTAMP(3), window_end TIMESTAMP(3), region STRING, %s)
        WITH (%s, 'topic' = '%s', 'sink.delivery-guarantee' = 'exactly-once',
          'sink.transactional-id-prefix' = '%<s', 'properties.transaction.timeout.ms' = '600000',
          'properties.batch.size' = '262144', 'properties.linger.ms' = '50',
          'properties.buffer.memory' = '8388608',
          'json.encode.decimal-as-plain-number' = 'true')
        """
            .formatted(query.columns(), kafka, args[3]));
    tables
        .executeSql(
            """
            INSERT INTO results SELECT window_start, window_end, region, %s
            FROM TABLE(%s) GROUP BY window_start, window_end, region
            """
                .formatted(query.aggregates(), query.window()))
        .await();
  }
}
