use std::fs;
use std::net::TcpStream;

use redis::Commands;
use unstale_tests::{Deployment, MySql, MySqlVersion, Role, free_port, wait_until};

use super::{PRODUCTS, assert_refused, open_shop, results};

fn wait_for_objection(role: &Role, cause: &str) {
    wait_until("the objection", || {
        role.assert_running();
        role.get("/readyz")
            .is_ok_and(|(status, body)| status == 503 && body.contains(cause))
    });
    role.wait_for_log(&format!("waiting for {cause}"));
    assert_eq!(role.get("/healthz").unwrap().0, 200);
    assert_eq!(role.series("unstale_ready"), [0.0]);
}

#[test]
fn a_standby_takes_over_with_the_mappings_and_address_of_the_day() {
    let shop = open_shop();
    let shared = format!("127.0.0.1:{}", free_port());
    let deployment = shop.deploy(PRODUCTS);
    let first = deployment.spawn(&["run", "--listen", &shared]);
    first.wait_for_log("INFO ready");
    let second = deployment.spawn(&["run", "--listen", &shared]);
    second.wait_for_log("standing by");
    let third = deployment.start("run");
    assert!(third.terminate().success() && third.log().contains("standing by"));

    deployment.write_mapping(&shop.spell(&PRODUCTS.replace("product", "user")));
    second.wait_for_log("mappings reloaded");
    first.kill();
    shop.expect_invalidation("users", 1);
    wait_until("the address to move", || {
        deployment
            .run(&["ready", "--listen", &shared])
            .status
            .success()
    });
    assert!(second.terminate().success());
    assert_refused(deployment.run(&["ready", "--listen", &shared]), "no answer");
}

#[test]
fn services_that_are_down_are_waited_for_and_hold_up_no_others() {
    let (shop, other) = (open_shop(), MySql::start(MySqlVersion::V8_4, &[]));
    other.execute("CREATE DATABASE crm; CREATE TABLE crm.users (id INT PRIMARY KEY)");
    let idle = open_shop().cache;
    let mapping = format!("{PRODUCTS}[[rule]]\ntable = 'crm.users'\ndelete = ['user:{{id}}']");
    let deployment = shop.deploy(&mapping).with(&format!(
        "source = [{{ name = 'shop', url = '{}' }}, {{ name = 'crm', url = '{}' }}]
         cache = [{{ name = 'busy', url = '{}' }}, {{ name = 'idle', url = '{}' }}]",
        shop.mysql.url(),
        other.url(),
        shop.cache.url(),
        idle.url()
    ));
    other.kill();
    let run = deployment.spawn(&["run"]);
    wait_for_objection(&run, "source `crm`");
    assert!(
        run.terminate().success(),
        "a waiting process stops cleanly too"
    );
    run.spawn();
    other.restart();
    run.wait_ready();

    run.kill();
    other.kill();
    idle.kill();
    run.spawn();
    wait_for_objection(&run, "source `crm`");
    wait_for_objection(&run, "cache `idle`");
    shop.expect_invalidation("products", 3);
    other.restart();
    idle.restart();
    run.wait_ready();
    shop.cache.fill(["user:1"]);
    other.execute("INSERT INTO crm.users VALUES (1)");
    shop.wait_until_gone("user:1");
}

#[test]
fn run_serves_its_cache_behind_the_password() {
    let shop = open_shop();
    let port = free_port();
    let url = format!("redis://127.0.0.1:{port}");
    let deployment = Deployment::new(crate::UNSTALE, shop.mysql, &url, &shop.spell(PRODUCTS))
        .with("cache = { serve = true, password = '${SECRET}', serve_config = 'redis.conf' }")
        .with_variable("SECRET", "p@ss w/rd");
    fs::write(deployment.directory().join("redis.conf"), "databases 3\r\n").unwrap();
    assert!(results(deployment.run(&["check"])).contains("`run` will serve it"));
    let run = deployment.start("run");
    results(deployment.run(&["check"]));

    let connect = |url: String| redis::Client::open(url)?.get_connection();
    assert!(
        connect(url)
            .and_then(|mut it| it.get::<_, ()>("product:1"))
            .is_err()
    );
    let mut cache = connect(format!("redis://:p%40ss%20w%2Frd@127.0.0.1:{port}")).unwrap();
    assert!(redis::cmd("SELECT").arg(3).exec(&mut cache).is_err());
    cache.set::<_, _, ()>("product:1", "old").unwrap();
    shop.execute("DELETE FROM DB.products");
    wait_until("the key to go", || {
        !cache.exists::<_, bool>("product:1").unwrap()
    });
    assert!(run.terminate().success());
    assert!(!run.log().contains("w/rd"));

    let on_redis = shop.deploy(PRODUCTS).with("cache.serve = true");
    assert_refused(on_redis.run(&["check"]), "remove `serve`");
}

#[test]
fn names_cannot_forge_log_lines() {
    let shop = open_shop();
    shop.execute("CREATE TABLE DB.`t\nforged` (id INT PRIMARY KEY)");
    for format in ["text", "json"] {
        let deployment = shop.deploy(&PRODUCTS.replace("products", "t*"));
        let deployment = deployment.with_variable("UNSTALE_LOG_FORMAT", format);
        let run = deployment.start("run");
        shop.execute("TRUNCATE DB.`t\nforged`");
        run.wait_for_log("forged");
        assert!(run.terminate().success());
        for line in run.log().lines() {
            let is_whole = match format {
                "json" => serde_json::from_str::<serde_json::Value>(line).is_ok(),
                _ => line.starts_with("20"),
            };
            assert!(is_whole, "{line}");
        }
    }
}

#[test]
fn http_outlasts_idle_clients_and_its_address_is_not_shared() {
    let shop = open_shop();
    let address = format!("127.0.0.1:{}", free_port());
    let setting = format!("http.listen = '{address}'");
    let deployment = shop.deploy(PRODUCTS).with(&setting);
    let run = deployment.spawn(&["run"]);
    run.wait_for_log("INFO ready");
    let _idle: Vec<_> = (0..200)
        .map(|_| TcpStream::connect(&address).unwrap())
        .collect();
    assert_eq!(results(deployment.run(&["ready"])), "ready\n");
    assert_refused(
        shop.deploy(PRODUCTS).with(&setting).run(&["run"]),
        "--listen",
    );
    assert_refused(deployment.run(&["worker"]), "needs a [kafka] section");
}
