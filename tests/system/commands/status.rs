//! `status` and `why`, and `--json` on the commands that have no test of their own for it.

use unstale_tests::{Deployment, eventually};

use super::{PRODUCTS, Shop, assert_refused, object, open_shop, results};

const IDLE: &str = "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']\nmode = 'shadow'\n";

fn the_pipeline_is_seen_from_outside(shop: &Shop, deployment: Deployment) {
    assert_refused(deployment.run(&["status"]), "never run");
    let roles = deployment.start_pipeline();
    shop.expect_invalidation("products", 3);
    shop.expect_invalidation("products", 4);
    let status = eventually("the counters", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let status = object(&results(deployment.run(&["status", "--json"])));
        let is_settled = status["rules"][shop.spell("DB.products")]["keys"].as_u64() >= Some(2)
            && status["sources"]["default"]["lag_ms"].is_u64()
            && status["processes"].as_array()?.len() == roles.len()
            && status["caches"]["default"]["is_up"] == true
            && status["problems"] == serde_json::json!([]);
        is_settled.then_some(status)
    });
    assert_eq!(status["rules"][shop.spell("DB.users")]["shadowed"], 0);

    let why = eventually("a fill that no repeated deletion overtakes", || {
        shop.cache.fill(["product:3"]);
        let why = results(deployment.run(&["why", "product:3"]));
        why.contains("db 0: cached\n").then_some(why)
    });
    for expected in ["under rule DB.products at ", "by INSERT DB.products id=3"] {
        assert!(why.contains(&shop.spell(expected)), "{why}");
    }
    let why = object(&results(deployment.run(&["why", "user:9", "--json"])));
    assert_eq!(why["is_cached"], false);
    assert_eq!(why["rules"][0]["unless"], "it is in shadow mode");
    assert!(why["log"]["last_change"].is_null(), "{why}");
    assert!(results(deployment.run(&["why", "product:3:x"])).contains("fits no rule"));

    let tail = deployment.spawn(&["tail", "--json"]);
    tail.wait_for_log("watching for changes");
    shop.expect_invalidation("products", 5);
    let change = object(&tail.wait_for_log("product:5"));
    assert_eq!(change["actions"][0]["verb"], "delete");

    for role in roles {
        assert!(role.terminate().success());
    }
    let status = results(deployment.run(&["status"]));
    assert!(status.contains("PROBLEM  no worker is running"), "{status}");
    let json = |words: &[&str]| object(&results(deployment.run(&[words, &["--json"]].concat())));
    let queued = json(&["sweep", &shop.spell("DB.products")]);
    let id = queued["id"].as_str().unwrap();
    assert_eq!(json(&["sweep", "list"])["id"], id);
    assert_eq!(json(&["sweep", "cancel", id])["state"], "cancelled");
    assert_eq!(json(&["dlq", "replay"])["keys"], 0);
    assert_refused(deployment.run(&["run", "--json"]), "--log-format json");
}

#[test]
fn without_a_broker() {
    let shop = open_shop();
    the_pipeline_is_seen_from_outside(&shop, shop.deploy(&[PRODUCTS, IDLE].concat()));
}

#[test]
fn through_kafka() {
    let shop = open_shop();
    the_pipeline_is_seen_from_outside(&shop, shop.deploy_on_kafka(&[PRODUCTS, IDLE].concat()));
}
