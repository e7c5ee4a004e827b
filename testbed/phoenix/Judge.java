import java.math.BigDecimal;
import java.sql.Array;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.text.SimpleDateFormat;
import java.util.ArrayList;
import java.util.Date;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.TimeZone;

/** Says what Phoenix really holds: its own JDBC driver, with no Avatica in between. */
final class Judge {
  static List<Map<String, Object>> run(String jdbc, String sql) throws SQLException {
    Properties properties = new Properties();
    // Whatever the server's settings are, this JVM's zone must not shift a value.
    properties.setProperty("phoenix.query.applyTimeZoneDisplacement", "false");
    try (Connection connection = DriverManager.getConnection(jdbc, properties);
        Statement statement = connection.createStatement()) {
      connection.setAutoCommit(true);
      return statement.execute(sql) ? rows(statement.getResultSet()) : List.of();
    }
  }

  private static List<Map<String, Object>> rows(ResultSet result) throws SQLException {
    ResultSetMetaData columns = result.getMetaData();
    List<Map<String, Object>> rows = new ArrayList<>();
    while (result.next()) {
      Map<String, Object> row = new LinkedHashMap<>();
      for (int column = 1; column <= columns.getColumnCount(); column++) {
        row.put(columns.getColumnLabel(column), exact(result.getObject(column)));
      }
      rows.add(row);
    }
    return rows;
  }

  /** A form of the value that loses nothing as JSON. */
  private static Object exact(Object value) throws SQLException {
    if (value instanceof Array array) {
      Object elements = array.getArray(); // May be an array of primitives.
      List<Object> list = new ArrayList<>();
      for (int index = 0; index < java.lang.reflect.Array.getLength(elements); index++) {
        list.add(exact(java.lang.reflect.Array.get(elements, index)));
      }
      return list;
    }
    if (value instanceof Date time) {
      return inUtc(time);
    }
    if (value instanceof byte[] bytes) {
      return HexFormat.of().formatHex(bytes);
    }
    if (value instanceof BigDecimal decimal) {
      return decimal.toPlainString();
    }
    return value instanceof Float single ? (Object) single.doubleValue() : value;
  }

  private static String inUtc(Date time) {
    // Unlike java.time, this has Phoenix's calendar: Julian before 1582-10-15.
    SimpleDateFormat format = new SimpleDateFormat("yyyy-MM-dd HH:mm:ss", Locale.ROOT);
    format.setTimeZone(TimeZone.getTimeZone("UTC"));
    return format.format(time) + (time instanceof Timestamp timestamp
        ? String.format(Locale.ROOT, ".%09d", timestamp.getNanos())
        : String.format(Locale.ROOT, ".%03d", Math.floorMod(time.getTime(), 1000)));
  }
}
