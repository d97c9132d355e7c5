//! A guided tour on a throw-away MySQL, with the included cache server and no broker.
//! `scripts/demo` builds it, and passes the path of the `unstale` binary.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use redis::{Commands, Connection};
use unstale_tests::{Deployment, MySql, MySqlVersion, Session, free_port, wait_until};

const MAPPING: &str = include_str!("../docker/mappings/shop.toml");

fn main() {
    let binary = std::env::args().nth(1).expect("usage: demo UNSTALE");
    println!("Starting MySQL 8.4 with stock settings, and `unstale run` with this mapping:\n");
    MAPPING.lines().for_each(|line| println!("    {line}"));

    let mysql = MySql::start(MySqlVersion::V8_4, &[]);
    mysql.execute(include_str!("../docker/mysql/shop.sql"));
    let url = format!("redis://127.0.0.1:{}", free_port());
    let deployment = Deployment::new(binary, &mysql, &url, MAPPING).with("cache.serve = true");
    let unstale = deployment.start("run");
    let mut shop = Shop {
        database: mysql.session(),
        cache: redis::Client::open(url).unwrap().get_connection().unwrap(),
    };

    println!("\nThe application reads through its cache:");
    for id in [1, 1, 2] {
        shop.show_product(id);
    }

    let change = "UPDATE shop.products SET price = 39.00 WHERE id = 1";
    println!("\nSomebody changes a row, and tells the cache nothing:\n    {change}");
    println!("    cached before: {:?}", shop.cached_keys());
    shop.database.execute(change);
    let committed = Instant::now();
    wait_until("the key to vanish", || {
        !shop.cached_keys().contains("product:1")
    });
    let (delay, keys) = (committed.elapsed().as_millis(), shop.cached_keys());
    println!("    cached {delay} ms later: {keys:?}");

    println!("\nThe application sees the new price, and the other product is still cached:");
    for id in [1, 2] {
        shop.show_product(id);
    }

    println!(
        "\nNow the race. A reader misses and selects, the row changes, and its SET comes late."
    );
    println!("With plain deletion, on a key that Unstale has no rule for:");
    shop.race("unmapped:2", 11);
    println!("With Unstale:");
    shop.race("product:2", 12);

    assert!(unstale.terminate().success());
    println!("\nUnstale's log:");
    (unstale.log().lines()).for_each(|line| println!("    {line}"));
}

/// An application that does plain cache-aside.
struct Shop {
    database: Session,
    cache: Connection,
}

impl Shop {
    fn show_product(&mut self, id: u32) {
        let key = format!("product:{id}");
        if let Some(product) = self.cache.get::<_, Option<String>>(&key).unwrap() {
            return println!("    {key}  hit   {product}");
        }
        let query = format!("SELECT CONCAT(name, ', ', price) FROM shop.products WHERE id = {id}");
        let product = self.database.value(&query);
        let () = self.cache.set(&key, &product).unwrap();
        println!("    {key}  miss  {product}");
    }

    /// The writer deletes the key after its commit, as careful applications do.
    fn race(&mut self, key: &str, new_price: u32) {
        let () = self.cache.del(key).unwrap();
        // The earlier race's invalidation is repeated after a second, and must not stand in for this one.
        std::thread::sleep(Duration::from_millis(1200));
        let _: Option<String> = self.cache.get(key).unwrap();
        let old_price = self
            .database
            .value("SELECT price FROM shop.products WHERE id = 2");
        let () = self.cache.set("product:sku:witness", "").unwrap();
        let change =
            format!("UPDATE shop.products SET price = {new_price}, sku = 'witness' WHERE id = 2");
        self.database.execute(&change);
        let () = self.cache.del(key).unwrap();
        wait_until("the invalidation", || {
            !self.cache.exists::<_, bool>("product:sku:witness").unwrap()
        });
        let () = self.cache.set(key, &old_price).unwrap();
        match self.cache.get::<_, Option<String>>(key).unwrap() {
            Some(price) => {
                println!("    {key}  hit   {price}, while MySQL has {new_price}.00: stale for good")
            }
            None => println!("    {key}  miss  the late fill of {old_price} was refused"),
        }
    }

    fn cached_keys(&mut self) -> BTreeSet<String> {
        self.cache.keys("product:*").unwrap()
    }
}
