import java.io.File;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.LocalHBaseCluster;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.phoenix.shaded.org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.phoenix.shaded.org.apache.zookeeper.server.ZooKeeperServer;

/** ZooKeeper, a master and one region server, on the local disk. */
final class MiniHBase {
  private static final String LOOPBACK = PhoenixLauncher.LOOPBACK;
  private static final int SESSION_MILLIS = 600_000; // A busy machine must not look like a dead server.

  /** Returns Phoenix's JDBC URL. */
  static String start(Path work, Map<String, String> settings) throws Exception {
    int zooKeeperPort = startZooKeeper(work.resolve("data/zookeeper").toFile());
    Configuration site = site(work, zooKeeperPort);
    settings.forEach(site::set);
    // Phoenix makes configurations of its own, which see only what is on the class path.
    try (OutputStream file = Files.newOutputStream(work.resolve("conf/hbase-site.xml"))) {
      site.writeXml(file);
    }
    DefaultMetricsSystem.setMiniClusterMode(true);
    new LocalHBaseCluster(HBaseConfiguration.create(), 1, 1).startup();
    return "jdbc:phoenix:" + LOOPBACK + ":" + zooKeeperPort + ":/hbase";
  }

  private static int startZooKeeper(File folder) throws Exception {
    folder.mkdirs();
    ZooKeeperServer server = new ZooKeeperServer(folder, folder, 2000);
    server.setMaxSessionTimeout(SESSION_MILLIS);
    ServerCnxnFactory listener = ServerCnxnFactory.createFactory(new InetSocketAddress(LOOPBACK, 0), 1000);
    listener.startup(server);
    return listener.getLocalPort();
  }

  private static Configuration site(Path work, int zooKeeperPort) {
    Configuration site = new Configuration(false);
    site.set("hbase.rootdir", work.resolve("data/hbase").toUri().toString());
    site.set("hbase.tmp.dir", work.resolve("tmp").toString());
    site.set("hadoop.tmp.dir", work.resolve("tmp").toString());
    site.set("hbase.regionserver.wal.codec", "org.apache.hadoop.hbase.regionserver.wal.IndexedWALEditCodec");

    site.set("hbase.zookeeper.quorum", LOOPBACK);
    site.setInt("hbase.zookeeper.property.clientPort", zooKeeperPort);
    site.setInt("zookeeper.session.timeout", SESSION_MILLIS);
    site.setBoolean("hbase.localcluster.assign.random.ports", true);
    site.set("hbase.master.hostname", "localhost");
    site.set("hbase.unsafe.regionserver.hostname", "localhost");
    for (String role : new String[] {"master", "regionserver"}) {
      site.set("hbase." + role + ".ipc.address", LOOPBACK);
      site.setInt("hbase." + role + ".info.port", -1); // No web pages.
    }

    // The local file system has no hflush, which the default write-ahead log insists on.
    site.setBoolean("hbase.unsafe.stream.capability.enforce", false);
    site.set("hbase.wal.provider", "filesystem");

    // Start-up and DDL are mostly waiting. These shorten the waits, and leave the write path alone.
    site.setInt("hbase.master.wait.on.regionservers.maxtostart", 1);
    site.setInt("hbase.regionserver.msginterval", 300);
    site.setInt("hbase.procedure.remote.dispatcher.delay.msec", 5);
    site.setInt("hbase.assignment.dispatch.wait.msec", 5);
    site.setInt("hbase.client.pause", 20);
    site.setInt("hbase.client.retries.number", 45); // As much patience as before, with the shorter pause.
    return site;
  }
}
