import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.calcite.avatica.Meta;
import org.apache.calcite.avatica.jdbc.JdbcMeta;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.phoenix.queryserver.server.PhoenixMetaFactoryImpl;
import org.apache.phoenix.queryserver.server.QueryServer;
import org.apache.phoenix.queryserver.server.ServerCustomizersFactory;
import org.apache.phoenix.util.InstanceResolver;

/** The real Phoenix Query Server in place of the plain Avatica one. */
final class QueryServerEndpoint extends Endpoint {
  private static final String CONNECTION_PREFIX = "testbed.connection.";
  private static final ServerCustomizersFactory CUSTOMIZERS = (conf, avatica) -> List.of(ON_LOOPBACK);

  private QueryServer server;

  QueryServerEndpoint(String jdbc, Map<String, String> settings) {
    super(jdbc, settings);
    // It has no setting for its address. The first default given here becomes its customizer for good.
    if (InstanceResolver.getSingleton(ServerCustomizersFactory.class, CUSTOMIZERS) != CUSTOMIZERS) {
      throw new IllegalStateException("the Query Server would listen on every interface");
    }
  }

  @Override
  synchronized void start() throws Exception {
    Configuration conf = HBaseConfiguration.create();
    conf.setInt("phoenix.queryserver.http.port", port);
    for (String key : settings.stringPropertyNames()) {
      conf.set(key, settings.getProperty(key));
      conf.set(CONNECTION_PREFIX + key, settings.getProperty(key));
      if (!key.startsWith("avatica.")) {
        conf.set("phoenix.queryserver.metafactory.class", WithConnectionProperties.class.getName());
      }
    }
    server = new QueryServer(new String[] {jdbc}, conf);
    Thread serving = new Thread(server, "query-server");
    serving.start();
    while (!listening()) {
      if (!serving.isAlive()) {
        throw new IllegalStateException("the Query Server did not start", server.getThrowable());
      }
    }
    port = server.getPort();
  }

  @Override
  synchronized void stop() {
    server.stop();
  }

  private boolean listening() throws Exception {
    // Its own timed wait does not say whether the time ran out.
    var latch = QueryServer.class.getDeclaredField("runningLatch");
    latch.setAccessible(true);
    return ((CountDownLatch) latch.get(server)).await(50, TimeUnit.MILLISECONDS);
  }

  /** The Query Server hands only avatica.* to its connections. The rest would need a JVM of their own. */
  public static final class WithConnectionProperties extends PhoenixMetaFactoryImpl {
    public WithConnectionProperties(Configuration conf) {
      super(conf);
    }

    @Override
    public Meta create(List<String> args) {
      Properties properties = new Properties();
      properties.putAll(getConf().getPropsWithPrefix(CONNECTION_PREFIX));
      try {
        return new JdbcMeta(args.get(0), properties);
      } catch (SQLException failure) {
        throw new IllegalStateException(failure);
      }
    }
  }
}
