use unstale_tests::{Certificates, Kafka, free_port, wait_until};

use super::{PRODUCTS, assert_refused, open_shop};

#[test]
fn a_broker_with_tls_and_sasl_is_waited_for_and_used() {
    let (port, certificates) = (free_port(), Certificates::generate());
    let shop = open_shop();
    let deployment = shop.deploy(PRODUCTS).with(&format!(
        "[kafka]
         brokers = '127.0.0.1:{port}'
         user = 'app'
         password = '${{KAFKA_PASSWORD}}'
         tls = {{ ca = '{}', cert = '{}', key = '{}' }}
         settings = {{ compression.type = 'zstd', debug = 'security,conf' }}",
        certificates.authority, certificates.certificate, certificates.key
    ));
    let deployment = deployment.with_variable("KAFKA_PASSWORD", "sesame");
    let run = deployment.spawn(&["run", "--log-level", "debug"]);
    run.wait_for_log("waiting for Kafka");
    wait_until("the objection", || {
        run.get("/readyz").is_ok_and(|it| it.1.contains("Kafka"))
    });

    let mutual = ["listener.name.sasl_ssl.ssl.client.auth=required"];
    let _kafka = Kafka::start_secured(port, &certificates, &mutual);
    run.wait_ready();
    shop.expect_invalidation("products", 3);
    assert!(run.terminate().success());
    assert!(!run.log().contains("sesame") && !run.log().contains("PRIVATE KEY"));

    let deployment = deployment.with_variable("KAFKA_PASSWORD", "hunter2");
    assert_refused(deployment.run(&["ingest"]), "kafka.password");
}

#[test]
fn a_dead_workers_partitions_move_to_another() {
    let shop = open_shop();
    let deployment = shop.deploy_on_kafka(PRODUCTS);
    let roles = deployment.start_pipeline();
    let _survivor = deployment.start("worker");
    roles[1].kill();
    for id in 3..20 {
        shop.expect_invalidation("products", id);
    }
}
