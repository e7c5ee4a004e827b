import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;

/** Takes the orders of PhoenixServer: a POST to /ACTION with a JSON object of strings. */
final class Control {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final String jdbc;
  private final boolean queryServer;
  private final Map<String, Endpoint> endpoints = new ConcurrentHashMap<>();

  Control(String jdbc, boolean queryServer) {
    this.jdbc = jdbc;
    this.queryServer = queryServer;
  }

  /** Returns the URL to send orders to. */
  String listen() throws IOException {
    HttpServer server = HttpServer.create(new InetSocketAddress(PhoenixLauncher.LOOPBACK, 0), 0);
    server.createContext("/", this::answer);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
    return "http://" + PhoenixLauncher.LOOPBACK + ":" + server.getAddress().getPort();
  }

  /** Returns the URL of a new endpoint. */
  String open(Map<String, String> settings) throws Exception {
    if (queryServer && Endpoint.isSecured(settings)) {
      throw new IllegalArgumentException("only the Avatica endpoint can be secured");
    }
    Endpoint endpoint = queryServer ? new QueryServerEndpoint(jdbc, settings) : new Endpoint(jdbc, settings);
    endpoint.start();
    endpoints.put(endpoint.url(), endpoint);
    return endpoint.url();
  }

  @SuppressWarnings("unchecked")
  private void answer(HttpExchange exchange) throws IOException {
    int status = 200;
    byte[] body;
    try {
      Map<String, String> request = JSON.readValue(exchange.getRequestBody(), Map.class);
      body = JSON.writeValueAsBytes(act(exchange.getRequestURI().getPath(), request));
    } catch (Throwable failure) {
      if (!(failure instanceof SQLException)) {
        failure.printStackTrace();
      }
      status = 500;
      body = failure.toString().getBytes(StandardCharsets.UTF_8);
    }
    try (exchange) {
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }

  private Object act(String action, Map<String, String> request) throws Exception {
    switch (action) {
      case "/sql":
        return Judge.run(jdbc, request.get("statement"));
      case "/open":
        return open(request);
      case "/stop":
        endpoint(request.get("url")).stop();
        return null;
      case "/start":
        endpoint(request.get("url")).start();
        return null;
      default:
        throw new IllegalArgumentException("no action " + action);
    }
  }

  private Endpoint endpoint(String url) {
    if (!endpoints.containsKey(url)) {
      throw new IllegalArgumentException("no endpoint at " + url);
    }
    return endpoints.get(url);
  }
}
