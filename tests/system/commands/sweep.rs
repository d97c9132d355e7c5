use unstale_tests::Deployment;

use super::{PRODUCTS, Shop, assert_refused, results};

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
    let shop = Shop::open();
    sweeps_are_started_listed_and_cancelled(&shop, shop.deploy(&[PRODUCTS, USERS].concat()));
}

#[test]
fn through_kafka() {
    let shop = Shop::open();
    sweeps_are_started_listed_and_cancelled(
        &shop,
        shop.deploy_on_kafka(&[PRODUCTS, USERS].concat()),
    );
}
