//! Looks at which foreign topics there are, and at what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::seat::Seat;
use super::topics::ForeignTopics;
use crate::Result;
use crate::kafka::describe::describe_topics;
use crate::kafka::health::{Health, TIMEOUT};

const INTERVAL: Duration = Duration::from_secs(1);
/// On a large cluster, the surveyor rests this many times as long as it works.
const REST: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(10);

pub(super) struct Survey {
    /// Whatever was written before this moment lies within `held`.
    pub at: Instant,
    /// Every topic that the account can see.
    pub existing: BTreeSet<String>,
    pub chosen: BTreeMap<String, Found>,
}

pub(super) struct Found {
    pub id: String,
    /// By partition.
    pub held: Vec<Range<u64>>,
}

/// A topic and a partition.
pub(super) type Place = (String, usize);

#[derive(Clone)]
pub(super) struct Surveyor {
    pub topics: ForeignTopics,
    pub client: Arc<BaseConsumer<Seat>>,
}

impl Surveyor {
    pub fn health(&self) -> &Health {
        &self.client.context().health
    }

    pub async fn survey(&self) -> Result<Survey> {
        let this = self.clone();
        let what = "look up the topics of kafka.read";
        self.health().retry(what, move || this.try_survey()).await
    }

    pub async fn run(self, surveys: mpsc::Sender<Survey>) {
        let mut rest = INTERVAL;
        loop {
            tokio::time::sleep(rest).await;
            let survey = match self.survey().await {
                Ok(survey) => survey,
                Err(error) => return self.health().fail_with(error),
            };
            rest = (survey.at.elapsed() * REST).clamp(INTERVAL, LONGEST_REST);
            if surveys.send(survey).await.is_err() {
                return;
            }
        }
    }

    fn try_survey(&self) -> KafkaResult<Survey> {
        let at = Instant::now();
        let metadata = self.client.fetch_metadata(None, TIMEOUT)?;
        let existing = metadata.topics().iter().map(|it| it.name().to_owned());
        let existing = existing.collect();
        let names = self.topics.choose(&existing);
        let mut chosen = BTreeMap::new();
        if !names.is_empty() {
            let descriptions = describe_topics(self.client.client(), &names)?;
            for (name, description) in names.into_iter().zip(descriptions) {
                chosen.extend(description.map(|it| {
                    let held = vec![0..0; it.partitions as usize];
                    (name, Found { id: it.id, held })
                }));
            }
        }
        let mut bound = |at: Offset, set: fn(&mut Range<u64>, u64)| {
            let places = chosen.iter().flat_map(|(name, found): (_, &Found)| {
                (0..found.held.len()).map(move |partition| (name, partition, at))
            });
            let list = offset_list(places)?;
            if list.count() == 0 {
                return Ok(());
            }
            for ((name, partition), offset) in
                offsets(&self.client.offsets_for_times(list, TIMEOUT)?)?
            {
                let offset = offset.ok_or(KafkaError::MetadataFetch(Code::OffsetNotAvailable))?;
                let held = chosen
                    .get_mut(&name)
                    .and_then(|it| it.held.get_mut(partition));
                held.into_iter().for_each(|held| set(held, offset));
            }
            KafkaResult::Ok(())
        };
        bound(Offset::Beginning, |held, offset| held.start = offset)?;
        bound(Offset::End, |held, offset| {
            held.end = offset.max(held.start)
        })?;
        Ok(Survey {
            at,
            existing,
            chosen,
        })
    }

    /// What the group has committed for those of these places that have an offset.
    pub async fn committed(&self, places: Vec<Place>) -> Result<BTreeMap<Place, u64>> {
        let client = self.client.clone();
        let request = move || {
            let list = offset_list(places.iter().map(|it| (&it.0, it.1, Offset::Invalid)))?;
            let answers = offsets(&client.committed_offsets(list, TIMEOUT)?)?.into_iter();
            Ok(answers.filter_map(|it| Some((it.0, it.1?))).collect())
        };
        let what = format!("read the offsets of {}", self.topics.kafka.foreign_group());
        self.health().retry(&what, request).await
    }
}

pub(super) fn offset_list<'a>(
    places: impl Iterator<Item = (&'a String, usize, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in places {
        // Adding the two together would search the list each time.
        list.add_partition(topic, partition as i32)
            .set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn offsets(list: &TopicPartitionList) -> KafkaResult<Vec<(Place, Option<u64>)>> {
    let mut offsets = Vec::new();
    for entry in list.elements() {
        entry.error()?;
        let offset = entry.offset().to_raw().and_then(|it| it.try_into().ok());
        offsets.push(((entry.topic().into(), entry.partition() as usize), offset));
    }
    Ok(offsets)
}
