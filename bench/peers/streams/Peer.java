import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindowedKStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;

/**
 * Runs one workload on the Kafka Streams DSL. The input is already partitioned by key, which spares
 * it a repartition topic.
 */
public final class Peer {
  private static final Duration GRACE = Duration.ofSeconds(2);
  private static final Duration GAP = Duration.ofSeconds(10);
  private static final JsonFactory JSON = new JsonFactory();
  private static final Totals NONE = new Totals(0, 0, Long.MIN_VALUE, 0);

  private record Order(long time, Totals totals) {}

  /** Money is in cents. */
  private record Totals(long orders, long revenue, long largest, long refunds) {
    Totals plus(Totals other) {
      return new Totals(
          orders + other.orders,
          revenue + other.revenue,
          Math.max(largest, other.largest),
          refunds + other.refunds);
    }

    byte[] encode() {
      return ByteBuffer.allocate(32)
          .putLong(orders)
          .putLong(revenue)
          .putLong(largest)
          .putLong(refunds)
          .array();
    }

    static Totals decode(byte[] data) {
      ByteBuffer in = ByteBuffer.wrap(data);
      return new Totals(in.getLong(), in.getLong(), in.getLong(), in.getLong());
    }
  }

  private static final Serde<Totals> TOTALS =
      Serdes.serdeFrom(
          (topic, totals) -> totals == null ? null : totals.encode(),
          (topic, data) -> data == null ? null : Totals.decode(data));

  private Peer() {}

  private static Order parse(byte[] data) {
    long time = 0;
    long cents = 0;
    long quantity = 0;
    boolean refund = false;
    try (JsonParser in = JSON.createParser(data)) {
      in.nextToken();
      for (JsonToken token = in.nextToken(); token != null; token = in.nextToken()) {
        if (token != JsonToken.FIELD_NAME) {
          continue;
        }
        String name = in.currentName();
        in.nextToken();
        switch (name) {
          case "ts" -> time = in.getLongValue();
          case "price" -> cents = in.getDecimalValue().movePointRight(2).longValueExact();
          case "qty" -> quantity = in.getLongValue();
          case "refund" -> refund = in.getBooleanValue();
          case "sale" -> { }
          default -> in.skipChildren();
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return new Order(time, new Totals(1, cents * quantity, cents, refund ? 1 : 0));
  }

  private static String row(Windowed<String> key, Totals totals, String query) {
    long end = key.window().end() + (query.equals("sessions") ? GAP.toMillis() : 0);
    StringBuilder row = new StringBuilder(192);
    row.append("{\"window_start\":").append(key.window().start());
    row.append(",\"window_end\":").append(end);
    row.append(",\"region\":\"").append(key.key());
    row.append("\",\"orders\":").append(totals.orders());
    if (!query.equals("bids")) {
      row.append(",\"revenue\":").append(BigDecimal.valueOf(totals.revenue(), 2));
      row.append(",\"largest\":").append(BigDecimal.valueOf(totals.largest(), 2));
      row.append(",\"refunds\":").append(totals.refunds());
    }
    return row.append('}').toString();
  }

  private static TimeWindows windows(int size, int every) {
    return TimeWindows.ofSizeAndGrace(Duration.ofSeconds(size), GRACE)
        .advanceBy(Duration.ofSeconds(every));
  }

  private static KTable<Windowed<String>, Totals> aggregate(
      KGroupedStream<String, Order> orders, String query, boolean suppress) {
    if (query.equals("sessions")) {
      return orders
          .windowedBy(SessionWindows.ofInactivityGapAndGrace(GAP, GRACE))
          .emitStrategy(suppress ? EmitStrategy.onWindowUpdate() : EmitStrategy.onWindowClose())
          .aggregate(
              () -> NONE,
              (key, order, totals) -> totals.plus(order.totals()),
              (key, a, b) -> a.plus(b),
              Materialized.with(Serdes.String(), TOTALS));
    }
    TimeWindowedKStream<String, Order> windowed =
        switch (query) {
          case "sliding" -> orders.windowedBy(windows(60, 1));
          case "live" -> orders.windowedBy(windows(86400, 86400));
          case "bids" -> orders.windowedBy(windows(10, 2));
          default -> orders.windowedBy(windows(10, 10));
        };
    return windowed
        .emitStrategy(suppress ? EmitStrategy.onWindowUpdate() : EmitStrategy.onWindowClose())
        .aggregate(
            () -> NONE,
            (key, order, totals) -> totals.plus(order.totals()),
            Materialized.with(Serdes.String(), TOTALS));
  }

  /** The arguments are the query, the broker, the input and output topics, and key=value settings. */
  public static void main(String[] args) {
    Properties settings = new Properties();
    settings.put("application.id", args[3]);
    settings.put("bootstrap.servers", args[1]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("state.dir", "state");
    for (int i = 4; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    boolean suppress = !"on_close".equals(settings.remove("emit"));
    boolean leave = "true".equals(settings.remove("leave"));
    Serde<Order> orders = Serdes.serdeFrom((topic, order) -> null, (topic, data) -> parse(data));
    StreamsBuilder builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(settings)));
    KGroupedStream<String, Order> input =
        builder
            .stream(
                args[2],
                Consumed.with(Serdes.String(), orders)
                    .withTimestampExtractor((record, before) -> ((Order) record.value()).time()))
            .groupByKey();
    KTable<Windowed<String>, Totals> totals = aggregate(input, args[0], suppress);
    if (suppress && !args[0].equals("live")) {
      totals = totals.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
    }
    totals
        .toStream()
        .filter((key, value) -> value != null)
        .map((key, value) -> KeyValue.pair(key.key(), row(key, value, args[0])))
        .to(args[3], Produced.with(Serdes.String(), Serdes.String()));
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
    CloseOptions closing = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
    Runtime.getRuntime().addShutdownHook(new Thread(leave ? () -> streams.close(closing) : streams::close));
    streams.start();
  }
}
