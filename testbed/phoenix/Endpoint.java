import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.calcite.avatica.jdbc.JdbcMeta;
import org.apache.calcite.avatica.remote.Driver.Serialization;
import org.apache.calcite.avatica.remote.LocalService;
import org.apache.calcite.avatica.server.HttpServer;
import org.apache.calcite.avatica.server.ServerCustomizer;
import org.eclipse.jetty.server.Connector;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

/** An Avatica server in front of Phoenix. Each start knows nothing of the last, except its port. */
class Endpoint {
  static final ServerCustomizer<Server> ON_LOOPBACK = jetty -> {
    for (Connector connector : jetty.getConnectors()) {
      ((ServerConnector) connector).setHost(PhoenixLauncher.LOOPBACK);
    }
    jetty.setStopTimeout(0); // A stop stands for a crash, so requests get no time to finish.
  };

  final String jdbc;
  final Properties settings = new Properties();
  int port;
  private HttpServer server;

  Endpoint(String jdbc, Map<String, String> settings) {
    this.jdbc = jdbc;
    this.settings.putAll(settings);
  }

  String url() {
    return "http://" + PhoenixLauncher.LOOPBACK + ":" + port;
  }

  synchronized void start() throws Exception {
    server = new HttpServer.Builder<Server>()
        .withHandler(new LocalService(new JdbcMeta(jdbc, settings)), Serialization.PROTOBUF)
        .withServerCustomizers(List.of(ON_LOOPBACK), Server.class)
        .withPort(port)
        .build();
    server.start();
    port = server.getPort();
  }

  synchronized void stop() {
    server.stop();
  }
}
