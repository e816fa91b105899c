import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.Properties;

/**
 * Runs Debezium's embedded engine with the NAME=VALUE properties in its arguments. It prints each change event
 * as one line: the topic, the key and the value, separated by tabs. A null key or value is empty.
 */
public final class Capture {
  private static final PrintStream OUTPUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  private Capture() {}

  public static void main(String[] arguments) throws IOException {
    Properties properties = new Properties();
    for (String argument : arguments) {
      String[] nameAndValue = argument.split("=", 2);
      properties.setProperty(nameAndValue[0], nameAndValue[1]);
    }
    try (DebeziumEngine<ChangeEvent<String, String>> engine =
        DebeziumEngine.create(Json.class).using(properties).notifying(Capture::printEvent).build()) {
      engine.run();
    }
  }

  private static void printEvent(ChangeEvent<String, String> event) {
    OUTPUT.println(String.join("\t", event.destination(),
        Objects.toString(event.key(), ""), Objects.toString(event.value(), "")));
  }
}
