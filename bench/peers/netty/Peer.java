import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.util.ResourceLeakDetector;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import net.jpountz.xxhash.XXHash64;
import net.jpountz.xxhash.XXHashFactory;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A JT/T 808 gateway: it checks the registry, writes Troupe's record, and then acknowledges. */
public final class Peer extends ChannelInboundHandlerAdapter {
  private record Device(String id, byte[] key, String code, String attributes) {}

  private static final Map<String, Device> REGISTRY = new HashMap<>();
  private static final XXHash64 HASH = XXHashFactory.fastestJavaInstance().hash64();
  private static final HexFormat HEX = HexFormat.of();
  // There is one event loop, so the connections share these.
  private static final byte[] FRAME = new byte[2100];
  private static final ByteBuffer FIELDS = ByteBuffer.wrap(FRAME);
  private static final StringBuilder JSON = new StringBuilder();
  private static final StringBuilder SIGNALS = new StringBuilder();
  private static KafkaProducer<byte[], byte[]> producer;

  private byte[] rest;
  private Device device;
  private int serial;

  private Peer() {}

  /** The arguments are the port, the broker, and a file of lines: id, code, attributes. */
  public static void main(String[] args) throws Exception {
    ResourceLeakDetector.setLevel(ResourceLeakDetector.Level.DISABLED);
    for (String line : Files.readAllLines(Path.of(args[2]))) {
      String[] cells = line.split(" ", 3);
      byte[] key = cells[0].getBytes(StandardCharsets.US_ASCII);
      REGISTRY.put(cells[0], new Device(cells[0], key, cells[1], cells[2]));
    }
    producer =
        new KafkaProducer<>(
            Map.of(
                "bootstrap.servers", args[1],
                "acks", "all",
                "linger.ms", "20",
                "batch.size", "65536",
                "buffer.memory", "4194304",
                "enable.metrics.push", "false"),
            new ByteArraySerializer(),
            new ByteArraySerializer());
    producer.partitionsFor("telemetry");
    new ServerBootstrap()
        .group(new MultiThreadIoEventLoopGroup(1, EpollIoHandler.newFactory()))
        .channel(EpollServerSocketChannel.class)
        .childOption(ChannelOption.TCP_NODELAY, true)
        .childHandler(
            new ChannelInitializer<Channel>() {
              @Override
              protected void initChannel(Channel channel) {
                channel.pipeline().addLast(new Peer());
              }
            })
        .bind("127.0.0.1", Integer.parseInt(args[0]))
        .sync();
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf in = (ByteBuf) message;
    int length = 0;
    if (rest != null) {
      length = rest.length;
      System.arraycopy(rest, 0, FRAME, 0, length);
    }
    while (in.isReadable()) {
      int end = in.bytesBefore((byte) 0x7e);
      int span = end < 0 ? in.readableBytes() : end;
      if (length + span > FRAME.length) {
        in.skipBytes(span);
        length = 0;
      } else {
        in.readBytes(FRAME, length, span);
        length += span;
      }
      if (end >= 0) {
        in.skipBytes(1);
        handle(context, length);
        length = 0;
      }
    }
    rest = length == 0 ? null : Arrays.copyOf(FRAME, length);
    in.release();
  }

  private void handle(ChannelHandlerContext context, int escaped) {
    int length = 0;
    int sum = 0;
    for (int i = 0; i < escaped; i++) {
      byte b = FRAME[i];
      FRAME[length] = b == 0x7d && i + 1 < escaped ? (byte) (0x7c + FRAME[++i]) : b;
      sum ^= FRAME[length++];
    }
    if (length < 13 || sum != 0 || (FIELDS.getShort(2) & 0x3ff) != length - 13) {
      return;
    }
    int id = FIELDS.getShort(0);
    if (id == 0x0102) {
      device = REGISTRY.get(HEX.formatHex(FRAME, 4, 10).replaceFirst("^0+", ""));
      String code = new String(FRAME, 12, length - 13, StandardCharsets.US_ASCII);
      device = device != null && device.code().equals(code) ? device : null;
    }
    ByteBuf answer = answer(context, device == null ? 1 : 0);
    if (device == null || id != 0x0200 || length < 41) {
      context.writeAndFlush(answer, context.voidPromise());
      return;
    }
    producer.send(
        new ProducerRecord<>("telemetry", device.key(), record(length - 1)),
        (stored, failure) -> {
          if (failure == null) {
            context.writeAndFlush(answer, context.voidPromise());
          } else {
            answer.release();
          }
        });
  }

  private ByteBuf answer(ChannelHandlerContext context, int result) {
    ByteBuffer plain = ByteBuffer.allocate(18).putInt(0x80010005).put(FRAME, 4, 6);
    plain.putShort((short) serial++).put(FRAME, 10, 2).put(FRAME, 0, 2).put((byte) result);
    byte[] wire = new byte[38];
    int length = 1;
    byte sum = 0;
    for (int i = 0; i < 18; i++) {
      byte b = i < 17 ? plain.get(i) : sum;
      sum ^= b;
      if (b == 0x7d || b == 0x7e) {
        wire[length++] = 0x7d;
        b -= 0x7c;
      }
      wire[length++] = b;
    }
    wire[0] = 0x7e;
    wire[length++] = 0x7e;
    return context.alloc().directBuffer(length).writeBytes(wire, 0, length);
  }

  private byte[] record(int end) {
    final int status = FIELDS.getInt(16);
    LocalDateTime time =
        LocalDateTime.of(2000 + bcd(34), bcd(35), bcd(36), bcd(37), bcd(38), bcd(39));
    JSON.setLength(0);
    JSON.append("{\"device\":\"").append(device.id()).append("\",\"protocol\":\"jt808\"");
    JSON.append(",\"time\":\"").append(time.toInstant(ZoneOffset.ofHours(8))).append('"');
    decimal(JSON.append((status & 4) == 0 ? ",\"lat\":" : ",\"lat\":-"), number(20, 4), 1000000);
    decimal(JSON.append((status & 8) == 0 ? ",\"lon\":" : ",\"lon\":-"), number(24, 4), 1000000);
    JSON.append(",\"altitude\":").append(FIELDS.getShort(28));
    decimal(JSON.append(",\"speed_kmh\":"), number(30, 2), 10);
    JSON.append(",\"heading\":").append(number(32, 2)).append(",\"raw\":{");
    SIGNALS.setLength(0);
    for (int at = 40; at + 2 <= end; at += 2 + (int) number(at + 1, 1)) {
      int item = (int) number(at, 1);
      int size = Math.min((int) number(at + 1, 1), end - at - 2);
      JSON.append(at > 40 ? ",\"0x" : "\"0x").append(HEX.toHexDigits((byte) item)).append("\":\"");
      HEX.formatHex(JSON, FRAME, at + 2, at + 2 + size).append('"');
      switch (item << 8 | size) {
        case 0x0104 -> signal("\"odometer_km\":", number(at + 2, size), 10);
        case 0x0202 -> signal("\"fuel_l\":", number(at + 2, size), 10);
        case 0x3001 -> signal("\"signal\":", number(at + 2, size), 1);
        case 0x3101 -> signal("\"satellites\":", number(at + 2, size), 1);
        default -> { }
      }
    }
    JSON.append("},\"signals\":{").append(SIGNALS).append("\"ignition\":").append((status & 1) != 0);
    JSON.append(",\"emergency\":").append((FRAME[15] & 1) != 0);
    JSON.append(",\"alarm_bits\":").append(number(12, 4));
    JSON.append(",\"status_bits\":").append(number(16, 4)).append(',');
    final int hashed = JSON.length();
    JSON.setCharAt(hashed - 1, '}');
    JSON.append(",\"valid\":").append((status & 2) != 0).append(",\"id\":\"");
    final int idAt = JSON.length();
    JSON.append("0000000000000000\",\"attributes\":").append(device.attributes()).append('}');
    byte[] record = JSON.toString().getBytes(StandardCharsets.UTF_8);
    record[hashed - 1] = ',';
    String id = HEX.toHexDigits(HASH.hash(record, 0, hashed, 0));
    record[hashed - 1] = '}';
    System.arraycopy(id.getBytes(StandardCharsets.US_ASCII), 0, record, idAt, 16);
    return record;
  }

  private static void signal(String name, long value, long unit) {
    decimal(SIGNALS.append(name), value, unit);
    SIGNALS.append(',');
  }

  private static void decimal(StringBuilder out, long value, long unit) {
    out.append(value / unit).append(value % unit == 0 ? "" : ".");
    for (long place = unit / 10, left = value % unit; left > 0; left %= place, place /= 10) {
      out.append((char) ('0' + left / place));
    }
  }

  private static int bcd(int at) {
    return (FRAME[at] >> 4 & 15) * 10 + (FRAME[at] & 15);
  }

  private static long number(int at, int size) {
    long value = 0;
    for (int i = 0; i < size; i++) {
      value = value << 8 | FRAME[at + i] & 0xff;
    }
    return value;
  }
}
