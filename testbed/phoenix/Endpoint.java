import java.io.File;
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

  private static final String SECURITY = "testbed.security.";

  final String jdbc;
  final Properties settings = new Properties();
  int port;
  private HttpServer server;

  Endpoint(String jdbc, Map<String, String> settings) {
    this.jdbc = jdbc;
    this.settings.putAll(settings);
  }

  String url() {
    // The certificate and the principal are both for the name.
    String host = isSecured(settings) ? "localhost" : PhoenixLauncher.LOOPBACK;
    return (settings.containsKey(SECURITY + "keystore") ? "https://" : "http://") + host + ":" + port;
  }

  static boolean isSecured(Map<?, ?> settings) {
    return settings.keySet().stream().anyMatch(key -> key.toString().startsWith(SECURITY));
  }

  synchronized void start() throws Exception {
    server = secured(new HttpServer.Builder<Server>())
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

  private HttpServer.Builder<Server> secured(HttpServer.Builder<Server> builder) {
    if (security("principal") != null) {
      System.setProperty("java.security.krb5.conf", security("krb5"));
      builder.withSpnego(security("principal")).withAutomaticLogin(new File(security("keytab")));
    }
    if (security("users") != null) {
      builder.withBasicAuthentication(security("users"), new String[] {"users"});
    }
    if (security("keystore") != null) {
      File store = new File(security("keystore"));
      builder.withTLS(store, security("storepass"), store, security("storepass"));
    }
    return builder;
  }

  private String security(String key) {
    return settings.getProperty(SECURITY + key);
  }
}
