//! A mistake stops start-up, with a message that names it and holds no password.

use unstale_tests::{Deployment, Kafka, MySql, MySqlVersion, Redis, RedisVersion, unique};

use crate::UNSTALE;

struct Fixture {
    deployment: Deployment,
    database: String,
    _cache: Redis,
}

impl Fixture {
    /// A deployment that would start, on a database of its own.
    fn on(mysql: &MySql) -> Self {
        let database = unique("refusal");
        mysql.execute(&format!(
            "CREATE DATABASE {database};
             CREATE TABLE {database}.products (id INT PRIMARY KEY, price INT)"
        ));
        let cache = Redis::start(RedisVersion::V8_8, &[]);
        let fixture = Self {
            deployment: Deployment::new(UNSTALE, mysql, &cache.url(), ""),
            database,
            _cache: cache,
        };
        fixture.mapping("products", "product:{id}")
    }

    fn new() -> Self {
        Self::on(MySql::shared(MySqlVersion::V8_4))
    }

    fn mapping(self, table: &str, key: &str) -> Self {
        let database = &self.database;
        let rule = format!("[[rule]]\ntable = '{database}.{table}'\ndelete = ['{key}']\n");
        self.deployment.write_mapping(&rule);
        self
    }

    fn with(mut self, settings: &str) -> Self {
        self.deployment = self.deployment.with(settings);
        self
    }

    fn account(self, user: &str, password: &str) -> Self {
        let port = MySql::shared(MySqlVersion::V8_4).port();
        self.with(&format!(
            "source.url = 'mysql://{user}:{password}@127.0.0.1:{port}'"
        ))
    }

    fn assert_refused_naming(self, causes: &[&str]) {
        let refuses = |deployment: &Deployment, command| {
            let outcome = deployment.run(&[command]);
            let said = format!("{}{}", outcome.stdout, outcome.stderr);
            assert!(!outcome.status.success(), "{command} accepted it:\n{said}");
            // Diagnostics are wrapped, with a bar in the margin.
            let words = said.split_whitespace().filter(|word| *word != "│");
            let unwrapped = words.collect::<Vec<_>>().join(" ").to_lowercase();
            for cause in causes {
                assert!(unwrapped.contains(cause), "{command}: no {cause}:\n{said}");
            }
            for unwanted in ["panicked", "-secret"] {
                assert!(!said.contains(unwanted), "{command}:\n{said}");
            }
        };
        refuses(&self.deployment, "check");
        refuses(&self.deployment, "run");
        refuses(&self.deployment.with_kafka(Kafka::shared()), "ingest");
    }
}

#[test]
fn the_unspoilt_deployment_passes_its_check() {
    let outcome = Fixture::new().deployment.run(&["check"]);
    assert!(outcome.status.success(), "{outcome:?}");
}

#[test]
fn a_misspelt_setting() {
    let fixture = Fixture::new().with("source.replicass = []");
    fixture.assert_refused_naming(&["replicass", ".toml:"]);
}

#[test]
fn a_misspelt_table() {
    let fixture = Fixture::new().mapping("prodcts", "product:{id}");
    fixture.assert_refused_naming(&["prodcts", "products", "mapping.toml:2"]);
}

#[test]
fn a_misspelt_column() {
    let fixture = Fixture::new().mapping("products", "product:{prize}");
    fixture.assert_refused_naming(&["prize", "price", "mapping.toml:3"]);
}

#[test]
fn a_misspelt_filter() {
    let fixture = Fixture::new().mapping("products", "product:{id|lowr}");
    fixture.assert_refused_naming(&["lowr", "lower", "mapping.toml:3"]);
}

#[test]
fn a_wrong_password() {
    let fixture = Fixture::new().account(MySql::USER, "wrong-secret");
    fixture.assert_refused_naming(&["denied", "password"]);
}

#[test]
fn each_missing_grant() {
    const GRANTS: [&str; 3] = ["replication slave", "replication client", "select"];
    for missing in GRANTS {
        let user = unique("lacking");
        let granted: Vec<&str> = GRANTS.into_iter().filter(|name| *name != missing).collect();
        MySql::shared(MySqlVersion::V8_4).execute(&format!(
            "CREATE USER {user} IDENTIFIED BY 'a-secret'; GRANT {} ON *.* TO {user}",
            granted.join(", ")
        ));
        let fixture = Fixture::new().account(&user, "a-secret");
        fixture.assert_refused_naming(&[missing]);
    }
}

#[test]
fn a_binlog_that_is_off() {
    let mysql = MySql::start(MySqlVersion::V8_4, &["--skip-log-bin"]);
    Fixture::on(&mysql).assert_refused_naming(&["log_bin"]);
}
