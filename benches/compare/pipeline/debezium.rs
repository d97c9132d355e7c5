//! Debezium in standalone Kafka Connect, tuned, and publishing only the key column as we do.

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use unstale_tests::{Debezium as Connect, PATIENCE};

use super::shop::Shop;

const TOPIC: &str = "debezium.shop.items";
const CONNECTOR: &str = "table.include.list=shop.items
                         column.include.list=shop.items.id
                         include.schema.changes=false";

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
    pub process: Connect,
    consumer: BaseConsumer,
}

impl Debezium {
    /// Returns once it streams, with nothing published yet.
    pub fn start(shop: &Shop, tuning: &Tuning) -> Self {
        let jvm = ["-Xms256m", "-Xmx2g", "-XX:+UseParallelGC"];
        let connector = format!("{CONNECTOR}\n{}", tuning.connector);
        let connectors = [("debezium", &*connector)];
        let process = Connect::start(&shop.mysql, &shop.kafka, &jvm, tuning.worker, &connectors);
        let mut consumer = ClientConfig::new();
        consumer.set("bootstrap.servers", shop.kafka.brokers());
        consumer.set("group.id", "benchmark");
        consumer.set("enable.auto.commit", "false");
        Self {
            process,
            consumer: consumer.create().unwrap(),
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
