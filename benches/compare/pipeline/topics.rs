//! Counts what Kafka holds, without reading any of it.

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use unstale_tests::{Kafka, PATIENCE, eventually};

pub struct Topics {
    consumer: BaseConsumer,
    ends: TopicPartitionList,
}

impl Topics {
    /// Creates those that are missing.
    pub fn open(kafka: &Kafka, names: &[String], partitions: i32) -> Self {
        create(kafka, names, partitions);
        let mut ends = TopicPartitionList::new();
        for name in names {
            ends.add_partition_range(name, 0, partitions - 1);
        }
        ends.set_all_offsets(Offset::End).unwrap();
        Self {
            consumer: client(kafka).create().unwrap(),
            ends,
        }
    }

    /// Takes one request, however many topics there are.
    pub fn messages(&self) -> usize {
        eventually("the topics' offsets", || {
            let ends = self.consumer.offsets_for_times(self.ends.clone(), PATIENCE);
            let ends = ends.ok()?;
            let partitions = ends.elements().into_iter();
            partitions
                .map(|partition| usize::try_from(partition.offset().to_raw()?).ok())
                .sum()
        })
    }
}

pub fn client(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.brokers());
    config
}

#[tokio::main(flavor = "current_thread")]
async fn create(kafka: &Kafka, names: &[String], partitions: i32) {
    let admin: AdminClient<_> = client(kafka).create().unwrap();
    let topic = |name| NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topics = Vec::from_iter(names.iter().map(String::as_str).map(topic));
    let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
    admin.create_topics(&topics, &options).await.unwrap();
}
