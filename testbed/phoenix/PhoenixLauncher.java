import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.sql.DriverManager;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Arguments: WORKDIR avatica|query-server [key=value]... Writes WORKDIR/ready.json once all is up. */
public final class PhoenixLauncher {
  static final String LOOPBACK = "127.0.0.1";

  public static void main(String[] args) {
    try {
      launch(Path.of(args[0]), args[1].equals("query-server"), List.of(args).subList(2, args.length));
    } catch (Throwable failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1); // HBase's threads would keep the JVM alive.
    }
  }

  private static void launch(Path work, boolean queryServer, List<String> settings) throws Exception {
    Path ready = work.resolve("ready.json");
    // Nobody reads the data again, so skip HBase's slow shutdown.
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      ready.toFile().delete();
      Runtime.getRuntime().halt(0);
    }));

    Map<String, String> forEndpoint = new HashMap<>();
    Map<String, String> forHBase = new HashMap<>();
    for (String setting : settings) {
      String[] pair = setting.split("=", 2);
      (pair[0].startsWith("avatica.") ? forEndpoint : forHBase).put(pair[0], pair[1]);
    }

    String jdbc = MiniHBase.start(work, forHBase);
    DriverManager.getConnection(jdbc).close(); // Creates the SYSTEM tables.
    Control control = new Control(jdbc, queryServer);

    Path draft = work.resolve("ready.json.tmp");
    new ObjectMapper().writeValue(
        draft.toFile(), Map.of("url", control.open(forEndpoint), "control", control.listen(), "jdbc", jdbc));
    Files.move(draft, ready, StandardCopyOption.ATOMIC_MOVE);
  }
}
