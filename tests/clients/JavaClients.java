import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/** Uses the server at the given port through Jedis, Spring Cache on Lettuce, and Redisson. */
public final class JavaClients {
  private static final String HOST = "127.0.0.1";
  private static final AtomicInteger LOADS = new AtomicInteger();
  private static final AtomicInteger IDS = new AtomicInteger();

  /** The fill guard promises nothing about a slower fill. */
  private static final long LONGEST_FILL_NANOS = Duration.ofMillis(240).toNanos();

  @EnableCaching
  public static class Users {
    @Cacheable("users")
    public String find(int id) {
      return "user " + id + ", load " + LOADS.incrementAndGet();
    }

    @CacheEvict(value = "users", allEntries = true)
    public void forgetAll() {}

    @Cacheable(value = "prices", key = "#p0")
    public String price(int id, Supplier<String> select) {
      return select.get();
    }

    @Cacheable(value = "prices", key = "#p0", sync = true)
    public String syncedPrice(int id, Supplier<String> select) {
      return select.get();
    }
  }

  public static void main(String[] arguments) {
    int port = Integer.parseInt(arguments[0]);
    try (var jedis = RedisClient.create(HOST, port)) {
      jedis(jedis);
      var connections = new LettuceConnectionFactory(HOST, port);
      connections.start();
      springCache(connections, jedis);
      springCacheUnderTheFillGuard(connections, jedis);
      redissonLock(port, jedis);
    } catch (Exception | AssertionError failure) {
      // The clients' threads would keep the process alive.
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private static void expect(Object wanted, Object got) {
    if (!Objects.equals(wanted, got)) {
      throw new AssertionError("wanted " + wanted + ", got " + got);
    }
  }

  private static void jedis(RedisClient jedis) {
    expect("OK", jedis.set("n", "1", SetParams.setParams().nx().ex(100)));
    expect(null, jedis.set("n", "2", SetParams.setParams().nx()));
    try (var transaction = jedis.multi()) {
      transaction.incr("n");
      transaction.hset("user", "name", "Ada");
      expect(List.of(2L, 1L), transaction.exec());
    }
    try (var pipeline = jedis.pipelined()) {
      var user = pipeline.hgetAll("user");
      var score = pipeline.zincrby("scores", 1.5, "a");
      pipeline.sync();
      expect(Map.of("name", "Ada"), user.get());
      expect(1.5, score.get());
    }
  }

  private static AnnotationConfigApplicationContext application(RedisCacheWriter writer) {
    var defaults = RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofMinutes(10));
    var manager = RedisCacheManager.builder(writer).cacheDefaults(defaults).build();
    var context = new AnnotationConfigApplicationContext();
    context.setClassLoader(Users.class.getClassLoader());
    context.registerBean(RedisCacheManager.class, () -> manager);
    context.register(Users.class);
    context.refresh();
    return context;
  }

  private static void springCache(LettuceConnectionFactory connections, RedisClient jedis) {
    var writer = RedisCacheWriter.create(connections, w -> w.immediateWrites());
    try (var context = application(writer)) {
      var users = context.getBean(Users.class);
      expect("user 42, load 1", users.find(42));
      expect("user 42, load 1", users.find(42));
      expect(true, jedis.ttl("users::42") > 0);
      expect(1L, jedis.unlink("users::42"));
      expect("user 42, load 2", users.find(42));
      users.forgetAll();
      expect("user 42, load 3", users.find(42));
    }
  }

  /** The default writer puts in the background, and the locking one reads twice before it loads. */
  private static void springCacheUnderTheFillGuard(
      LettuceConnectionFactory connections, RedisClient jedis) {
    try (var plain = application(RedisCacheWriter.nonLockingRedisCacheWriter(connections));
        var locking = application(RedisCacheWriter.lockingRedisCacheWriter(connections))) {
      race(jedis, plain.getBean(Users.class)::price);
      race(jedis, locking.getBean(Users.class)::syncedPrice);
    }
  }

  /** The price changes just after it is selected. The old one is not cached, and the new one is. */
  private static void race(RedisClient jedis, BiFunction<Integer, Supplier<String>, String> read) {
    int id = IDS.incrementAndGet();
    var key = "prices::" + id;
    Supplier<String> overtaken =
        () -> {
          jedis.executeCommand(unstale("INVALIDATE", "test", key));
          return "old";
        };
    long started = System.nanoTime();
    expect("old", read.apply(id, overtaken));
    boolean isCached = awaitFill(jedis, key, 0);
    if (System.nanoTime() - started > LONGEST_FILL_NANOS) {
      race(jedis, read);
      return;
    }
    expect(false, isCached);
    for (int refusals = 1; !isCached; refusals++) {
      expect(true, refusals <= 2);
      expect("new", read.apply(id, () -> "new"));
      isCached = awaitFill(jedis, key, refusals);
    }
    expect("new", read.apply(id, () -> "loaded again"));
  }

  private static CommandArguments unstale(Object... words) {
    return new CommandArguments("UNSTALE"::getBytes).addObjects(words);
  }

  /** Waits until the key is cached or one more fill is refused, and tells whether it is cached. */
  private static boolean awaitFill(RedisClient jedis, String key, int refusals) {
    while (true) {
      var why = new String((byte[]) jedis.executeCommand(unstale("WHY", key)));
      boolean isCached = why.contains("\"is_cached\":true");
      if (isCached || why.contains("\"refused_fills\":" + (refusals + 1))) {
        return isCached;
      }
    }
  }

  private static void redissonLock(int port, RedisClient jedis) throws Exception {
    var config = new Config().setLockWatchdogTimeout(6000);
    config.useSingleServer().setAddress("redis://" + HOST + ":" + port);
    var lock = Redisson.create(config).getLock("job");
    lock.lock();
    lock.lock();
    expect(false, CompletableFuture.supplyAsync(lock::tryLock).get());

    long firstDeadline = jedis.pexpireTime("job");
    while (jedis.pexpireTime("job") == firstDeadline) {
      Thread.sleep(20);
    }
    expect(true, jedis.pexpireTime("job") > firstDeadline);

    var waiter = CompletableFuture.runAsync(lock::lock);
    lock.unlock();
    expect(1, lock.getHoldCount());
    lock.unlock();
    waiter.get(60, TimeUnit.SECONDS);
    expect(true, lock.isLocked() && !lock.isHeldByCurrentThread());
  }
}
