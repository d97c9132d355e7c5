import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisStringCommands;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.ClusterTopologyRefreshOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;

/**
 * Writes numbered keys through Lettuce for ever, and prints each number once it reads back.
 *
 * <p>Usage: Failover.java sentinel|cluster PORT...
 */
public final class Failover {
  private static final String HOST = "127.0.0.1";
  private static final Duration TIMEOUT = Duration.ofSeconds(5);

  public static void main(String[] arguments) throws InterruptedException {
    var ports = Arrays.stream(arguments).skip(1).map(Integer::valueOf).toList();
    var client = arguments[0].equals("cluster") ? cluster(ports) : sentinel(ports);
    for (int number = 1; ; number++) {
      while (!store(client, String.valueOf(number))) {
        Thread.sleep(100);
      }
      System.out.println(number);
      Thread.sleep(2);
    }
  }

  /** The timeout covers the first connection too, during which a cold JVM loads its classes. */
  private static <T> T patiently(Supplier<T> connect) throws InterruptedException {
    while (true) {
      try {
        return connect.get();
      } catch (RuntimeException error) {
        System.out.println("error: " + error);
        Thread.sleep(100);
      }
    }
  }

  private static RedisStringCommands<String, String> sentinel(List<Integer> ports)
      throws InterruptedException {
    var address = RedisURI.builder().withSentinelMasterId("main").withTimeout(TIMEOUT);
    ports.forEach(port -> address.withSentinel(HOST, port));
    var client = RedisClient.create(address.build());
    return patiently(() -> client.connect().sync());
  }

  private static RedisStringCommands<String, String> cluster(List<Integer> ports)
      throws InterruptedException {
    var nodes = ports.stream().map(it -> RedisURI.Builder.redis(HOST, it).withTimeout(TIMEOUT));
    var client = RedisClusterClient.create(nodes.map(RedisURI.Builder::build).toList());
    var refresh = ClusterTopologyRefreshOptions.builder().enablePeriodicRefresh(Duration.ofSeconds(1));
    client.setOptions(ClusterClientOptions.builder().topologyRefreshOptions(refresh.build()).build());
    return patiently(() -> client.connect().sync());
  }

  private static boolean store(RedisStringCommands<String, String> client, String number) {
    try {
      client.set("lettuce:" + number, number);
      if (number.equals(client.get("lettuce:" + number))) {
        return true;
      }
      System.out.println("error: the value is gone");
    } catch (RuntimeException error) {
      System.out.println("error: " + error);
    }
    return false;
  }
}
