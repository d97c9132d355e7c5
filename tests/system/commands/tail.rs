use super::{PRODUCTS, open_shop};

#[test]
fn it_prints_changes_with_their_keys_and_deletes_nothing() {
    let shop = open_shop();
    let mapping = "[[rule]]\ntable = 'DB.products'\ndelete = ['sku:{sku|upper}', 'page:{id}:*']";
    let deployment = shop.deploy(mapping);
    shop.cache.fill(["sku:A"]);
    let tail = deployment.spawn(&["tail"]);
    tail.wait_for_log("watching for changes");
    shop.execute("UPDATE DB.products SET sku = 'x\\nforged' WHERE id = 1");
    tail.wait_for_log("page:1:*");
    shop.execute("TRUNCATE DB.products");
    tail.wait_for_log("sku:<text");
    assert!(tail.terminate().success());

    let printed = tail.log();
    for expected in [
        "\nUPDATE DB.products id=1 sku=a->x\\nforged  [",
        "]\n  delete sku:A\n  delete sku:X\\nFORGED\n  sweep  page:1:*\n",
        "\nSWEEP DB.products (",
    ] {
        assert!(
            printed.contains(&shop.spell(expected)),
            "{expected} in {printed}"
        );
    }
    assert!(shop.cache.exists("sku:A"));
    assert!(!deployment.directory().join("state").exists());
}

#[test]
fn it_leaves_a_running_reader_alone() {
    let shop = open_shop();
    let deployment = shop.deploy(PRODUCTS).with("source.server_id = 424242");
    let run = deployment.start("run");
    let tail = deployment.spawn(&["tail"]);
    tail.wait_for_log("watching for changes");
    shop.expect_invalidation("products", 3);
    tail.wait_for_log("  delete product:3");
    assert!(!run.log().contains("WARN"), "{}", run.log());
}
