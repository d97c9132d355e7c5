import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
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
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/** Uses the server at the given port through Jedis, Spring Cache on Lettuce, and Redisson. */
public final class JavaClients {
  private static final String HOST = "127.0.0.1";
  private static final AtomicInteger LOADS = new AtomicInteger();

  @EnableCaching
  public static class Users {
    @Cacheable("users")
    public String find(int id) {
      return "user " + id + ", load " + LOADS.incrementAndGet();
    }

    @CacheEvict(value = "users", allEntries = true)
    public void forgetAll() {}
  }

  public static void main(String[] arguments) {
    int port = Integer.parseInt(arguments[0]);
    try (var jedis = RedisClient.create(HOST, port)) {
      jedis(jedis);
      springCache(port, jedis);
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

  private static void springCache(int port, RedisClient jedis) {
    var connections = new LettuceConnectionFactory(HOST, port);
    connections.start();
    var manager =
        RedisCacheManager.builder(RedisCacheWriter.create(connections, w -> w.immediateWrites()))
            .cacheDefaults(
                RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofMinutes(10)))
            .build();
    try (var context = new AnnotationConfigApplicationContext()) {
      context.setClassLoader(Users.class.getClassLoader());
      context.registerBean(RedisCacheManager.class, () -> manager);
      context.register(Users.class);
      context.refresh();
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
