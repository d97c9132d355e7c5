use unstale_tests::{Deployment, wait_until};

use super::{PRODUCTS, Shop, assert_refused, open_shop, results};

const USERS: &str = "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']\n";

fn sweeps_are_started_listed_and_cancelled(shop: &Shop, deployment: Deployment) {
    let (products, users) = (shop.spell("DB.products"), shop.spell("DB.users"));
    assert_refused(deployment.run(&["sweep", &products]), "never run");
    for role in deployment.start_pipeline() {
        assert!(role.terminate().success());
    }
    shop.cache
        .fill(["product:1", "product:99", "product:1:reviews", "user:1"]);
    let misspelt = shop.spell("DB.prodcts");
    assert_refused(
        deployment.run(&["sweep", &users, &misspelt]),
        &format!("mean `{products}`"),
    );
    assert_eq!(
        results(deployment.run(&["sweep", "list"])),
        "0 sweeps unfinished\n"
    );

    assert_refused(
        deployment.run(&["sweep", "--wait", "list"]),
        "straight after",
    );
    let queued = results(deployment.run(&["sweep", "--all"]));
    let of_users = queued.lines().find(|line| line.contains(&users)).unwrap();
    let id = of_users.split(' ').next().unwrap();
    let listed = results(deployment.run(&["sweep", "list"]));
    assert!(
        listed.contains(id) && listed.ends_with("2 sweeps unfinished\n"),
        "{listed}"
    );
    results(deployment.run(&["sweep", "cancel", id]));
    assert_refused(
        deployment.run(&["sweep", "cancel", id]),
        "no unfinished sweep",
    );

    let _roles = deployment.start_pipeline();
    shop.wait_until_gone("product:99");
    shop.cache.fill(["product:7"]);
    assert!(results(deployment.run(&["sweep", &products, "--wait"])).ends_with("finished\n"));
    assert_eq!(
        results(deployment.run(&["sweep", "list"])),
        "0 sweeps unfinished\n"
    );
    let left = shop
        .cache
        .keys("*r*:1*")
        .into_iter()
        .filter(|key| !key.starts_with("unstale:"));
    assert_eq!(Vec::from_iter(left), ["product:1:reviews", "user:1"]);
    assert!(!shop.cache.exists("product:7"));
}

#[test]
fn without_a_broker() {
    let shop = open_shop();
    sweeps_are_started_listed_and_cancelled(&shop, shop.deploy(&[PRODUCTS, USERS].concat()));
}

#[test]
fn through_kafka() {
    let shop = open_shop();
    sweeps_are_started_listed_and_cancelled(
        &shop,
        shop.deploy_on_kafka(&[PRODUCTS, USERS].concat()),
    );
}

#[test]
fn a_sweep_is_unfinished_while_a_cache_is_owed_it() {
    let shop = open_shop();
    let deployment = shop.deploy(PRODUCTS);
    let unstale = deployment.start("run");
    shop.cache.fill(["product:1"]);
    shop.cache.freeze();
    let waiting = deployment.spawn(&["sweep", "--all", "--wait"]);
    wait_until("the sweep's offset to be committed", || {
        unstale.metric("unstale_worker_debts") > 0.0
            && unstale.metric("unstale_worker_pending_patterns") == 0.0
    });
    let listed = results(deployment.run(&["sweep", "list"]));
    assert!(listed.ends_with("1 sweep unfinished\n"), "{listed}");
    assert!(waiting.exit_status().is_none());
    shop.cache.thaw();
    assert!(waiting.wait_for_exit().success());
    assert!(!shop.cache.exists("product:1"));
}

#[test]
fn lost_state_is_swept_although_the_worker_starts_before_any_table_is_known() {
    let shop = open_shop();
    shop.execute("UPDATE DB.products SET sku = 'a:b' WHERE id = 1");
    let mapping = "[[rule]]\ntable = 'DB.products'\ndelete = ['product:{id}', 'sku:{sku}']";
    let deploy = || shop.deploy_on_kafka(mapping).with("deployment = 'shop'");
    let first = deploy();
    drop(first.start_pipeline());
    shop.cache
        .fill(["product:1", "sku:a:b", "product:1:reviews"]);

    // Another topic holds nothing of the first run.
    let second = deploy();
    let worker = second.start("worker");
    worker.wait_for_log("sweeping every rule");
    let _reader = second.start("ingest");
    shop.wait_until_gone("product:1");
    shop.wait_until_gone("sku:a:b");
    assert!(shop.cache.exists("product:1:reviews"));
}
