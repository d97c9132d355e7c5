use std::fs;

use unstale_tests::{Deployment, Role, wait_until};

use super::{PRODUCTS, Shop, open_shop};

const USERS: &str = "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']\n";

fn wait_for_reloads(role: &Role, count: f64) {
    wait_until("the reload", || {
        role.metric("unstale_mappings_reloads_total") >= count && role.is_ready()
    });
}

fn good_files_are_taken_and_bad_ones_are_not(shop: &Shop, deployment: Deployment) {
    let roles = deployment.start_pipeline();
    let mistakes = [
        ("[[rule]", "mapping.toml:1"),
        ("", "there is no [[rule]]"),
        (&PRODUCTS.replace("{id}", "{idd}"), "has no column `idd`"),
    ];
    for (id, (mistake, cause)) in (10..).zip(mistakes) {
        deployment.write_mapping(&shop.spell(mistake));
        for role in &roles {
            role.wait_for_log(cause);
            assert!(role.is_ready());
        }
        shop.expect_invalidation("products", id);
    }
    assert_eq!(roles[0].metric("unstale_mappings_refused"), 1.0);

    deployment.write_mapping(&shop.spell(&[PRODUCTS, USERS].concat()));
    roles.iter().for_each(|role| wait_for_reloads(role, 1.0));
    shop.expect_invalidation("users", 1);
    assert_eq!(roles[0].metric("unstale_mappings_refused"), 0.0);
    for role in &roles {
        role.hang_up();
        wait_for_reloads(role, 2.0);
    }
}

#[test]
fn without_a_broker() {
    let shop = open_shop();
    good_files_are_taken_and_bad_ones_are_not(&shop, shop.deploy(PRODUCTS));
}

#[test]
fn through_kafka() {
    let shop = open_shop();
    good_files_are_taken_and_bad_ones_are_not(&shop, shop.deploy_on_kafka(PRODUCTS));
}

#[test]
fn a_new_file_takes_effect_once_its_table_exists() {
    let shop = open_shop();
    let deployment = shop.deploy(PRODUCTS).with("mappings = ['mapping*.toml']");
    let run = deployment.start("run");
    let orders = shop.spell(&USERS.replace("user", "order"));
    fs::write(deployment.directory().join("mapping-2.toml"), orders).unwrap();
    run.wait_for_log("no table matches");
    deployment.write_mapping(&shop.spell(&format!("{PRODUCTS}db = 99")));
    run.wait_for_log("DB index is out of range");
    deployment.write_mapping(&shop.spell(PRODUCTS));
    shop.execute("CREATE TABLE DB.orders (id INT PRIMARY KEY)");
    wait_for_reloads(&run, 1.0);
    shop.expect_invalidation("orders", 1);
}

#[test]
fn a_worker_that_needs_more_than_the_reader_publishes_is_not_ready() {
    let shop = open_shop();
    let deployment = shop.deploy_on_kafka(PRODUCTS);
    let _reader = deployment.start("ingest");
    let deployment = deployment.with("mappings = ['worker.toml']");
    let write = |file: &str, mapping: &str| {
        fs::write(deployment.directory().join(file), shop.spell(mapping)).unwrap();
    };
    let expect_objection = |worker: &Role, cause: &str| {
        let cause = shop.spell(cause);
        wait_until("the objection", || {
            let answer = worker.get("/readyz").unwrap_or_default();
            let is_logged = |line: &str| line.contains("ERROR") && line.contains(&cause);
            answer.0 == 503 && answer.1.contains(&cause) && worker.log().lines().any(is_logged)
        });
    };

    let by_sku = PRODUCTS.replace("{id}", "{sku}");
    write("worker.toml", &by_sku);
    let worker = deployment.spawn(&["worker"]);
    expect_objection(&worker, "DB.products.sku");
    write("mapping.toml", &by_sku);
    worker.wait_ready();

    let with_users = by_sku + USERS;
    write("worker.toml", &with_users);
    expect_objection(&worker, "DB.users");
    write("mapping.toml", &with_users);
    wait_for_reloads(&worker, 1.0);
    shop.expect_invalidation("users", 1);
}
