//! The Compose file, run without containers: its commands, variables, health checks, settings,
//! mapping and SQL, with loopback addresses in place of its host names.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use unstale_tests::{
    Kafka, MySql, MySqlVersion, Process, free_port, install, output_of, scratch, wait_until,
};

use crate::UNSTALE;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_compose_file_describes_a_working_deployment() {
    let services = services("docker-compose.yml", "cache-password");
    let mysql = start_mysql(&services["mysql"]);
    let cache_port = free_port();
    let address = [
        ("0.0.0.0", "127.0.0.1".into()),
        ("6379", cache_port.to_string()),
    ];
    let _cache = start(&services["cache"], &address);
    let _roles = ["ingest", "worker"].map(|role| {
        let (directory, http_port) = (scratch(role), free_port().to_string());
        let substitutions = [
            ("mysql:3306", format!("127.0.0.1:{}", mysql.port())),
            ("kafka:9092", Kafka::shared().brokers()),
            ("cache:6379", format!("127.0.0.1:{cache_port}")),
            ("0.0.0.0", "127.0.0.1".into()),
            ("9464", http_port),
            ("/etc/unstale", directory.path().display().to_string()),
            ("/var/lib/unstale", directory.path().display().to_string()),
        ];
        mount(&services[role], directory.path(), &substitutions);
        (start(&services[role], &substitutions), directory)
    });

    let url = format!("redis://:cache-password@127.0.0.1:{cache_port}");
    let mut cache = redis::Client::open(url).unwrap().get_connection().unwrap();
    let kettle = ["product:1", "product:sku:kettle", "category:7:page:3"];
    for key in kettle.into_iter().chain(["product:2"]) {
        redis::Cmd::set(key, "cached").exec(&mut cache).unwrap();
    }
    mysql.execute("UPDATE shop.products SET price = 1 WHERE id = 1");
    let mut count = |keys: &[&str]| redis::Cmd::exists(keys).query::<u8>(&mut cache).unwrap();
    wait_until("the kettle's keys to vanish", || count(&kettle) == 0);
    assert_eq!(count(&["product:2"]), 1);
}

/// The services, as Compose itself validates and expands them.
pub fn services(file: &str, cache_password: &str) -> Value {
    let prefix = install("compose");
    let json = output_of(
        Command::new(prefix.join("bin/docker-compose"))
            .current_dir(ROOT)
            .args(["--file", file, "config", "--format", "json"])
            .env("MYSQL_PASSWORD", "mysql-password")
            .env("CACHE_PASSWORD", cache_password),
    );
    serde_json::from_str::<Value>(&json).unwrap()["services"].take()
}

/// Does what the MySQL image does on its first start.
fn start_mysql(service: &Value) -> MySql {
    let mysql = MySql::start(MySqlVersion::V8_4, &[]);
    let variable = |name| service["environment"][name].as_str().unwrap();
    let (user, password) = (variable("MYSQL_USER"), variable("MYSQL_PASSWORD"));
    mysql.execute(&format!(
        "DROP USER {}; CREATE USER {user} IDENTIFIED BY '{password}'",
        MySql::USER
    ));
    for file in fs::read_dir(mounted_directory(service)).unwrap() {
        mysql.execute(&fs::read_to_string(file.unwrap().path()).unwrap());
    }
    mysql
}

fn mounted_directory(service: &Value) -> &Path {
    Path::new(service["volumes"][0]["source"].as_str().unwrap())
}

fn mount(service: &Value, target: &Path, substitutions: &[(&str, String)]) {
    let source = mounted_directory(service);
    let settings = fs::read_to_string(source.join("unstale.toml")).unwrap();
    let settings = substitute(&settings, substitutions);
    fs::write(target.join("unstale.toml"), settings).unwrap();
    std::os::unix::fs::symlink(source.join("mappings"), target.join("mappings")).unwrap();
}

fn words(list: &Value, substitutions: &[(&str, String)]) -> Vec<String> {
    let word = |word: &Value| substitute(word.as_str().unwrap(), substitutions);
    list.as_array().unwrap().iter().map(word).collect()
}

/// What a service's container runs, with `volume` as its working directory.
pub fn command(service: &Value, volume: &Path, substitutions: &[(&str, String)]) -> Command {
    let mut command = match service["entrypoint"][0].as_str() {
        Some(script) => Command::new(Path::new(ROOT).join("docker").join(script)),
        None => Command::new(UNSTALE),
    };
    command.args(words(&service["command"], substitutions));
    command.current_dir(volume).env("UNSTALE", UNSTALE);
    for (name, value) in service["environment"].as_object().into_iter().flatten() {
        command.env(name, value.as_str().unwrap());
    }
    command
}

/// Runs a service's command, and waits until its own health check passes.
pub fn start(service: &Value, substitutions: &[(&str, String)]) -> (Process, TempDir) {
    let check = words(&service["healthcheck"]["test"], substitutions);
    let is_healthy = move || {
        let mut script = Command::new(Path::new(ROOT).join("docker").join(&check[1]));
        script.args(&check[2..]).output().unwrap().status.success()
    };
    assert!(!is_healthy(), "healthy before it has started");
    let volume = scratch("volume");
    let command = command(service, volume.path(), substitutions);
    (
        Process::start("container", command, move |_| is_healthy()),
        volume,
    )
}

pub fn substitute(text: &str, substitutions: &[(&str, String)]) -> String {
    // One pass, because a port that is put in may spell one that is to be replaced.
    let found = (substitutions.iter()).filter_map(|(old, new)| Some((text.split_once(old)?, new)));
    match found.min_by_key(|((before, _), _)| before.len()) {
        Some(((before, after), new)) => {
            format!("{before}{new}{}", substitute(after, substitutions))
        }
        None => text.to_owned(),
    }
}
