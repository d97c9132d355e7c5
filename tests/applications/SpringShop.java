package shop;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Repository;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** A shop that caches with Spring's defaults, for ever, and never invalidates anything. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableCaching
public class SpringShop {
  public static void main(String[] arguments) {
    SpringApplication.run(SpringShop.class, arguments);
  }

  public record Product(long id, String sku, String name) implements Serializable {}

  @Repository
  public static class Catalog {
    private final JdbcClient database;

    public Catalog(JdbcClient database) {
      this.database = database;
    }

    @Cacheable("products")
    public Product product(long id) {
      return products("id", id).stream().findFirst().orElse(null);
    }

    @Cacheable("productsBySku")
    public Product bySku(String sku) {
      return products("sku", sku).stream().findFirst().orElse(null);
    }

    @Cacheable("productsByCategory")
    public List<Product> byCategory(long category) {
      return new ArrayList<>(products("category_id", category));
    }

    @Cacheable("translations")
    public String translation(long product, String language) {
      String sql = "SELECT title FROM shop_translation WHERE product_id = ? AND language = ?";
      return database.sql(sql).params(product, language).query(String.class).single();
    }

    public String customer(long id) {
      String sql = "SELECT name FROM shop_customer WHERE id = ?";
      return database.sql(sql).param(id).query(String.class).single();
    }

    private List<Product> products(String column, Object value) {
      String sql = "SELECT id, sku, name FROM shop_product WHERE " + column + " = ? ORDER BY id";
      return database.sql(sql).param(value).query(Product.class).list();
    }
  }

  @RestController
  public static class Pages {
    private final Catalog catalog;
    private final RedisTemplate<Object, Object> redis;

    public Pages(Catalog catalog, RedisTemplate<Object, Object> redisTemplate) {
      this.catalog = catalog;
      this.redis = redisTemplate;
    }

    @GetMapping("/products/{id}")
    public String product(@PathVariable("id") long id) {
      return name(catalog.product(id));
    }

    @GetMapping("/skus/{sku}")
    public String sku(@PathVariable("sku") String sku) {
      return name(catalog.bySku(sku));
    }

    @GetMapping("/categories/{id}")
    public String category(@PathVariable("id") long id) {
      return catalog.byCategory(id).stream().map(Product::name).collect(Collectors.joining(","));
    }

    @GetMapping("/translations/{id}/{language}")
    public String translation(
        @PathVariable("id") long id, @PathVariable("language") String language) {
      return catalog.translation(id, language);
    }

    /** RedisTemplate serializes its keys as Java objects. */
    @GetMapping("/customers/{id}")
    public String customer(@PathVariable("id") long id) {
      Object name = redis.opsForValue().get("customer:" + id);
      if (name == null) {
        name = catalog.customer(id);
        redis.opsForValue().set("customer:" + id, name);
      }
      return name.toString();
    }

    @GetMapping("/visits/{id}")
    public String visit(@PathVariable("id") long id) {
      redis.opsForValue().set("session:" + id, catalog.customer(id));
      return "welcome";
    }

    private static String name(Product product) {
      return product == null ? "none" : product.name();
    }
  }
}
