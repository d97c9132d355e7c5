//! Debezium in standalone Kafka Connect, tuned, and publishing only the key column as we do.

use std::fs;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tempfile::TempDir;
use unstale_tests::{PATIENCE, Process, free_port, install, java, scratch};

use super::shop::Shop;

const TOPIC: &str = "debezium.shop.items";

pub struct Tuning {
    connector: &'static str,
    worker: &'static str,
}

pub const THROUGHPUT: Tuning = Tuning {
    connector: "max.batch.size=8192\nmax.queue.size=32768\npoll.interval.ms=5",
    worker: "producer.batch.size=1048576\nproducer.linger.ms=20\nproducer.compression.type=lz4",
};

/// Names every column, which overrides the key alone.
pub const WHOLE_ROWS: Tuning = Tuning {
    connector: "max.batch.size=8192\nmax.queue.size=32768\npoll.interval.ms=5
                column.include.list=shop.items.*",
    ..THROUGHPUT
};

pub const LATENCY: Tuning = Tuning {
    connector: "poll.interval.ms=1",
    worker: "producer.linger.ms=0",
};

pub struct Debezium {
    pub process: Process,
    consumer: BaseConsumer,
    _directory: TempDir,
}

impl Debezium {
    /// Returns once it streams, with nothing published yet.
    pub fn start(shop: &Shop, tuning: &Tuning) -> Self {
        shop.mysql.execute(
            "CREATE USER debezium IDENTIFIED BY 'debezium';
             GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT
               ON *.* TO debezium",
        );
        let directory = scratch("debezium");
        write_properties(directory.path(), shop, tuning);
        let jvm = ["-Xms256m", "-Xmx2g", "-XX:+UseParallelGC"];
        let mut command = java(&install("debezium"), &jvm);
        command
            .current_dir(&directory)
            .arg("-Dorg.slf4j.simpleLogger.log.io.debezium.connector.binlog=info")
            .arg("org.apache.kafka.connect.cli.ConnectStandalone")
            .args(["worker.properties", "connector.properties"]);
        let is_streaming = |process: &Process| process.log().contains("Connected to binlog");
        let mut consumer = ClientConfig::new();
        consumer.set("bootstrap.servers", shop.kafka.brokers());
        consumer.set("group.id", "benchmark");
        consumer.set("enable.auto.commit", "false");
        Self {
            process: Process::start("debezium", command, is_streaming),
            consumer: consumer.create().unwrap(),
            _directory: directory,
        }
    }

    /// How many rows Kafka holds. Its topic is created with the first.
    pub fn published(&self) -> usize {
        let offsets = self.consumer.fetch_watermarks(TOPIC, 0, PATIENCE);
        offsets.map_or(0, |(_, end)| end as usize)
    }

    /// A consumer of the rows that it publishes from now on.
    pub fn follow(&self) -> &BaseConsumer {
        let mut partitions = TopicPartitionList::new();
        let end = Offset::Offset(self.published() as i64);
        partitions.add_partition_offset(TOPIC, 0, end).unwrap();
        self.consumer.assign(&partitions).unwrap();
        &self.consumer
    }
}

fn write_properties(directory: &Path, shop: &Shop, tuning: &Tuning) {
    let worker = format!(
        "bootstrap.servers={}
         listeners=http://127.0.0.1:{}
         offset.storage.file.filename=offsets
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.json.JsonConverter
         key.converter.schemas.enable=false
         value.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter.schemas.enable=false
         {}",
        shop.kafka.brokers(),
        free_port(),
        tuning.worker
    );
    let connector = format!(
        "name=shop
         connector.class=io.debezium.connector.mysql.MySqlConnector
         database.hostname=127.0.0.1
         database.port={}
         database.user=debezium
         database.password=debezium
         database.server.id=7
         connect.keep.alive=false
         snapshot.mode=no_data
         topic.prefix=debezium
         topic.creation.default.replication.factor=1
         topic.creation.default.partitions=1
         table.include.list=shop.items
         column.include.list=shop.items.id
         include.schema.changes=false
         schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
         schema.history.internal.file.filename=history
         {}",
        shop.mysql.port(),
        tuning.connector
    );
    fs::write(directory.join("worker.properties"), worker).unwrap();
    fs::write(directory.join("connector.properties"), connector).unwrap();
}
