//! The systemd units and the Kubernetes manifest, run with neither: their own commands, variables,
//! files and probes, with loopback addresses and a scratch directory in place of theirs.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use serde_json::Value;
use unstale_tests::{
    Deployment, Kafka, MySql, MySqlVersion, PATIENCE, Process, Redis, RedisVersion, free_port,
    http_get, install, output_of, scratch, unique, wait_until,
};

use super::{path, read};
use crate::UNSTALE;
use crate::docker::substitute;

fn products() -> (&'static MySql, String) {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("packaged"));
    mysql.execute(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.products (id INT)"
    ));
    (mysql, database)
}

fn exec_start(unit: &str, substitutions: &[(&str, String)]) -> Command {
    let text = read(&format!("systemd/{unit}"));
    let line = text
        .lines()
        .find_map(|it| it.strip_prefix("ExecStart=/usr/local/bin/unstale "));
    let mut command = Command::new(UNSTALE);
    command.args(
        line.unwrap()
            .split(' ')
            .map(|word| substitute(word, substitutions)),
    );
    command
}

#[test]
fn the_units_start_a_cache_and_a_pipeline() {
    let (directory, port) = (scratch("systemd"), free_port());
    let here = directory.path().display().to_string();
    fs::write(directory.path().join("cache.conf"), format!("port {port}")).unwrap();
    let notices = UnixDatagram::bind(directory.path().join("notify")).unwrap();
    notices.set_read_timeout(Some(PATIENCE)).unwrap();
    let places = [
        ("/etc/unstale", here.clone()),
        ("/var/lib/unstale-cache", here),
    ];
    let mut command = exec_start("unstale-cache.service", &places);
    command.env("NOTIFY_SOCKET", directory.path().join("notify"));
    let _cache = Process::start("unit", command, |_| true);
    let mut notice = [0; 64];
    let length = notices.recv(&mut notice).unwrap();
    assert!(notice[..length].starts_with(b"READY=1"));

    let (mysql, database) = products();
    let mapping = format!("[[rule]]\ntable = '{database}.products'\ndelete = ['product:{{id}}']");
    let url = format!("redis://127.0.0.1:{port}");
    let deployment = Deployment::new(UNSTALE, mysql, &url, &mapping);
    let settings = format!(
        "mappings = ['mapping.toml']\nsource.url = '{}'\ncache.url = '{url}'",
        mysql.url()
    );
    fs::write(deployment.directory().join("unstale.toml"), settings).unwrap();
    let places = [
        ("%i", "run".into()),
        ("/etc/unstale", deployment.directory().display().to_string()),
    ];
    let run = Process::start("unit", exec_start("unstale@.service", &places), |it| {
        it.log().contains(" ready")
    });
    run.hang_up();
    run.wait_for_log("mappings reloaded");
    assert!(run.terminate().success());
}

#[test]
fn the_manifest_is_valid_and_describes_a_working_deployment() {
    let (tools, manifest) = (
        install("validators").join("bin"),
        path("kubernetes/unstale.yaml"),
    );
    output_of(
        Command::new(tools.join("kubernetes-validate"))
            .arg("--strict")
            .arg(&manifest),
    );
    let script =
        "import json, sys, yaml; print(json.dumps([*yaml.safe_load_all(open(sys.argv[1]))]))";
    let json = output_of(
        Command::new(tools.join("python"))
            .args(["-c", script])
            .arg(manifest),
    );
    let objects: Vec<Value> = serde_json::from_str(&json).unwrap();

    let ((mysql, database), topic) = (products(), unique("changes"));
    let cache = Redis::start(RedisVersion::V7_2, &[]);
    let rights = "ACL SETUSER worker on >cache-secret allkeys +@all";
    cache.query::<()>(&Vec::from_iter(rights.split(' ')));
    let pod = |deployment: &Value| {
        let (directory, port) = (scratch("pod"), free_port());
        let here = directory.path().display().to_string();
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let listen = format!("0.0.0.0:{}", container["ports"][0]["containerPort"]);
        let places = [
            ("mysql:3306", format!("127.0.0.1:{}", mysql.port())),
            ("kafka:9092", Kafka::shared().brokers()),
            ("cache:6379", format!("worker@{}", cache.address())),
            ("unstale.changes", topic.clone()),
            ("shop.", format!("{database}.")),
            (listen.as_str(), format!("127.0.0.1:{port}")),
            ("/etc/unstale", here.clone()),
            ("/var/lib/unstale", here),
        ];
        let placed = |text: &Value| substitute(text.as_str().unwrap(), &places);
        for (name, text) in objects[0]["data"].as_object().unwrap() {
            fs::write(directory.path().join(name), placed(text)).unwrap();
        }
        let mut command = Command::new(UNSTALE);
        command.args(container["args"].as_array().unwrap().iter().map(placed));
        for variable in container["env"].as_array().unwrap() {
            let is_mysqls = variable["valueFrom"]["secretKeyRef"]["key"] == "mysql-password";
            let secret = if is_mysqls {
                MySql::PASSWORD
            } else {
                "cache-secret"
            };
            command.env(variable["name"].as_str().unwrap(), secret);
        }
        let probes =
            ["livenessProbe", "readinessProbe"].map(|it| placed(&container[it]["httpGet"]["path"]));
        let passes = move |_: &Process| {
            probes
                .iter()
                .all(|it| matches!(http_get(port, it), Ok((200, _))))
        };
        (Process::start("pod", command, passes), directory)
    };
    let _pods: Vec<_> = objects[1..].iter().map(pod).collect();
    cache.fill(["product:1"]);
    mysql.execute(&format!("INSERT INTO {database}.products VALUES (1)"));
    wait_until("the key to vanish", || !cache.exists("product:1"));
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _unstale unstale "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| {
        output_of(
            Command::new("bash")
                .args(["-c", script, UNSTALE, "unstale"])
                .args(words),
        )
    };
    assert_eq!(complete(&["au"]), "audit\n");
    assert_eq!(complete(&["check", "--sa"]), "--sample\n");
    for shell in ["zsh", "fish"] {
        assert!(output_of(Command::new(UNSTALE).args(["completions", shell])).contains("audit"));
    }
}
