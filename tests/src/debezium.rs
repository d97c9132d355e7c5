//! Debezium's MySQL connector, in standalone Kafka Connect.

use std::fs;
use std::ops::Deref;

use tempfile::TempDir;

use crate::install::install;
use crate::kafka::{Kafka, java};
use crate::mysql::MySql;
use crate::ports::free_port;
use crate::process::Process;
use crate::reaper::scratch;
use crate::wait::{PATIENCE, eventually_within};

pub struct Debezium {
    process: Process,
    _directory: TempDir,
}

impl Debezium {
    /// Returns once it streams. `worker` holds more of Connect's properties, and each connector is
    /// its topics' prefix and more of its own. Messages have no schemas unless those say so.
    pub fn start(
        mysql: &MySql,
        kafka: &Kafka,
        jvm: &[&str],
        worker: &str,
        connectors: &[(&str, &str)],
    ) -> Self {
        let directory = scratch("debezium");
        let mut command = java(&install("debezium"), jvm);
        command
            .current_dir(&directory)
            .arg("-Dorg.slf4j.simpleLogger.log.io.debezium.connector.binlog=info")
            .arg("org.apache.kafka.connect.cli.ConnectStandalone");
        let mut add = |name: &str, properties: String| {
            let file = directory.path().join(format!("{name}.properties"));
            fs::write(&file, properties).unwrap();
            command.arg(file);
        };
        add("worker", worker_properties(kafka) + worker);
        for (index, (prefix, more)) in connectors.iter().enumerate() {
            add(prefix, connector_properties(mysql, prefix, index) + more);
        }
        let process = Process::start("debezium", command, |_| true);
        // Its start takes more CPU than any other service's.
        eventually_within(4 * PATIENCE, "Debezium to stream", || {
            process.assert_running();
            let connected = process.log().matches("Connected to binlog").count();
            (connected >= connectors.len()).then_some(())
        });
        Self {
            process,
            _directory: directory,
        }
    }
}

fn worker_properties(kafka: &Kafka) -> String {
    format!(
        "bootstrap.servers={}
         listeners=http://127.0.0.1:{}
         offset.storage.file.filename=offsets
         default.api.timeout.ms=300000
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.json.JsonConverter
         key.converter.schemas.enable=false
         value.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter.schemas.enable=false
        ",
        kafka.brokers(),
        free_port(),
    )
}

fn connector_properties(mysql: &MySql, prefix: &str, index: usize) -> String {
    format!(
        "name={prefix}
         connector.class=io.debezium.connector.mysql.MySqlConnector
         database.hostname=127.0.0.1
         database.port={}
         database.user={}
         database.password={}
         database.server.id={}
         connect.keep.alive=false
         snapshot.mode=no_data
         snapshot.locking.mode=none
         topic.prefix={prefix}
         topic.creation.default.replication.factor=1
         topic.creation.default.partitions=1
         schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
         schema.history.internal.file.filename={prefix}.history
        ",
        mysql.port(),
        MySql::USER,
        MySql::PASSWORD,
        7 + index,
    )
}

impl Deref for Debezium {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
