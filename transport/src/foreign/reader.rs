//! Reads every partition of the foreign topics, as they come and go.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::fetcher::{Fetcher, ForeignMessage, offset};
use super::group::ForeignGroup;
use super::survey::{Place, Survey, Surveyor, offset_list, offsets};
use crate::blocking::blocking;
use crate::kafka::fetch::POLL_TIME;
use crate::kafka::health::{RETRY_DELAY, bad_settings, refuse_if_final};
use crate::{Result, Store};

/// There once the first offsets are committed. A topic that is found after that is read whole.
const BEGUN_KEY: &str = "transport/foreign/begun";
const ID_PREFIX: &str = "transport/foreign/topic/";
/// A broker that has just started can deny a topic that exists.
const LOOKS_BEFORE_MISSING: u32 = 10;
/// Brokers forget an offset that is not committed again, after a week by default.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct ForeignBatch {
    pub messages: Vec<ForeignMessage>,
    /// Messages have been lost. That is reported again by the next reader, until a commit.
    pub has_gap: bool,
}

#[derive(Default)]
struct Followed {
    id: String,
    looks_missing: u32,
    /// By partition: the next offset, and the one that this reader last committed.
    offsets: Vec<(u64, Option<u64>)>,
}

pub struct ForeignReader {
    surveyor: Surveyor,
    is_member: bool,
    store: Store,
    topics: BTreeMap<String, Followed>,
    /// Topics whose ids in the store are out of date.
    unsaved: BTreeMap<String, Option<String>>,
    fetcher: Fetcher,
    has_gap: bool,
    surveys: mpsc::Receiver<Survey>,
    surveyed: Instant,
    /// The oldest survey whose ends have not been reached, and the newest.
    ahead: VecDeque<Survey>,
    recommitted: Instant,
    _surveying: AbortOnDropHandle<()>,
}

impl ForeignGroup {
    /// Whether everything that is written from now on is sure to be read.
    pub fn has_begun(store: &Store) -> Result<bool> {
        Ok(store.get::<bool>(BEGUN_KEY)?.is_some())
    }

    /// The chosen topics, each with the last message of one of its partitions if there is any.
    /// Only the first `samples` topics are read.
    pub async fn sample(&self, samples: usize) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let mut topics = Vec::new();
        for (name, found) in self.surveyor.survey().await?.chosen {
            let mut held = found.held.iter().enumerate();
            let last = held.find(|(_, held)| !held.is_empty() && topics.len() < samples);
            let mut body = None;
            if let Some((partition, held)) = last {
                // The very last may be a tombstone, or a transaction's marker.
                let start = held.end.saturating_sub(3).max(held.start);
                let fetcher = Fetcher::at(&self.surveyor, [(&name, partition, start)].into_iter())?;
                let (messages, _) = fetcher.fetch(8 * POLL_TIME).await?;
                body = messages
                    .into_iter()
                    .map(|it| it.body)
                    .rfind(|it| !it.is_empty());
            }
            topics.push((name, body));
        }
        Ok(topics)
    }

    /// Resumes from what the group has committed. The very first reader starts at the ends.
    pub async fn read(&self, store: &Store) -> Result<ForeignReader> {
        store.catch_up().await?;
        let is_first = !Self::has_begun(store)?;
        let known = |(key, id): (String, String)| {
            let followed = Followed {
                id,
                ..Followed::default()
            };
            (key[ID_PREFIX.len()..].to_owned(), followed)
        };
        let (sender, surveys) = mpsc::channel(1);
        let mut reader = ForeignReader {
            surveyor: self.surveyor.clone(),
            is_member: self.is_member,
            store: store.clone(),
            topics: store.list(ID_PREFIX)?.into_iter().map(known).collect(),
            unsaved: BTreeMap::new(),
            fetcher: Fetcher(None),
            has_gap: false,
            surveys,
            surveyed: Instant::now(),
            ahead: VecDeque::new(),
            recommitted: Instant::now(),
            _surveying: AbortOnDropHandle::new(tokio::spawn(self.surveyor.clone().run(sender))),
        };
        let survey = self.surveyor.survey().await?;
        if survey.chosen.is_empty() {
            let read = &self.surveyor.topics;
            warn!(?read, "no topic matches kafka.read yet");
        }
        reader.adopt(survey, is_first).await?;
        Ok(reader)
    }
}

impl ForeignReader {
    /// What is waiting, or after a moment nothing. It counts as read from then on.
    pub async fn next(&mut self) -> Result<ForeignBatch> {
        self.surveyor.health().check()?;
        if let Some(survey) = self
            .surveys
            .try_recv()
            .ok()
            .filter(|it| it.at > self.surveyed)
        {
            self.adopt(survey, false).await?;
        }
        let (messages, is_lost) = self.fetcher.fetch(POLL_TIME).await?;
        for message in &messages {
            self.advance(
                &message.topic,
                message.partition as usize,
                message.offset + 1,
            );
        }
        if is_lost {
            self.find_place().await?;
        }
        let has_gap = std::mem::take(&mut self.has_gap);
        Ok(ForeignBatch { messages, has_gap })
    }

    fn advance(&mut self, topic: &str, partition: usize, offset: u64) {
        let followed = self.topics.get_mut(topic);
        if let Some((next, _)) = followed.and_then(|it| it.offsets.get_mut(partition)) {
            *next = offset.max(*next);
        }
    }

    /// A broker no longer has an offset, and its error does not say which.
    async fn find_place(&mut self) -> Result<()> {
        let survey = self.surveyor.survey().await?;
        for (name, followed) in &mut self.topics {
            let held = survey.chosen.get(name).map_or(&[][..], |it| &it.held);
            for ((next, _), held) in followed.offsets.iter_mut().zip(held) {
                *next = (*next).clamp(held.start, held.end);
            }
        }
        self.has_gap = true;
        self.fetcher = Fetcher(None);
        self.adopt(survey, false).await
    }

    async fn adopt(&mut self, survey: Survey, starts_at_ends: bool) -> Result<()> {
        self.forget_deleted(&survey);
        let (mut new, mut resumed): (Vec<Place>, Vec<Place>) = Default::default();
        for (name, found) in &survey.chosen {
            let followed = self.topics.entry(name.clone()).or_default();
            let is_remade = followed.id != found.id && !followed.id.is_empty();
            if followed.id != found.id {
                info!(topic = name, "reading another tool's topic");
                followed.id = found.id.clone();
                followed.offsets = Vec::new();
                self.unsaved.insert(name.clone(), Some(found.id.clone()));
            }
            self.has_gap |= is_remade;
            let places = (followed.offsets.len()..found.held.len()).map(|it| (name.clone(), it));
            resumed.extend(places.clone().filter(|_| self.is_member && !is_remade));
            new.extend(places);
        }
        let committed = match resumed.is_empty() {
            true => BTreeMap::new(),
            false => self.surveyor.committed(resumed).await?,
        };
        for place in &new {
            let held = &survey.chosen[&place.0].held[place.1];
            let first = if starts_at_ends { held.end } else { 0 };
            let start = committed.get(place).copied().unwrap_or(first);
            self.has_gap |= start < held.start;
            let followed = self.topics.entry(place.0.clone()).or_default();
            followed.offsets.push((start.max(held.start), None));
        }
        if !new.is_empty() || self.fetcher.0.is_none() {
            let places = self.places().map(|(name, at, (next, _))| (name, at, next));
            self.fetcher = Fetcher::at(&self.surveyor, places)?;
        }
        self.surveyed = survey.at;
        self.ahead.truncate(1);
        self.ahead.push_back(survey);
        Ok(())
    }

    fn forget_deleted(&mut self, survey: &Survey) {
        let is_deleted = |name: &String, followed: &mut Followed| {
            let is_missing = !survey.existing.contains(name);
            followed.looks_missing = if is_missing {
                followed.looks_missing + 1
            } else {
                0
            };
            followed.looks_missing >= LOOKS_BEFORE_MISSING
        };
        for (name, _) in self.topics.extract_if(.., is_deleted) {
            self.unsaved.insert(name, None);
            self.has_gap = true;
            self.fetcher = Fetcher(None);
        }
    }

    fn places(&self) -> impl Iterator<Item = (&String, usize, (u64, Option<u64>))> {
        self.topics.iter().flat_map(|(name, followed)| {
            let offsets = followed.offsets.iter().enumerate();
            offsets.map(move |(partition, offsets)| (name, partition, *offsets))
        })
    }

    /// A moment before which everything that was written has been read, if there is a new one.
    pub fn caught_up_to(&mut self) -> Option<Instant> {
        // Only the consumer knows of the offsets that transactions' markers take up.
        let positions = self.fetcher.0.as_ref().and_then(|it| it.position().ok());
        let positions = positions.and_then(|list| offsets(&list).ok());
        for ((topic, partition), offset) in positions.unwrap_or_default() {
            self.advance(&topic, partition, offset.unwrap_or(0));
        }
        let is_reached = |survey: &mut Survey| {
            survey.chosen.iter().all(|(name, found)| {
                let followed = self.topics.get(name).filter(|it| it.id == found.id);
                let offsets = followed.iter().flat_map(|it| &it.offsets);
                offsets
                    .zip(&found.held)
                    .all(|((next, _), held)| *next >= held.end)
            })
        };
        let reached = std::iter::from_fn(|| self.ahead.pop_front_if(is_reached));
        reached.last().map(|survey| survey.at)
    }

    /// For how long it has been known that there is more to read.
    pub fn lag(&self) -> Duration {
        self.ahead
            .front()
            .map_or(Duration::ZERO, |it| it.at.elapsed())
    }

    /// Records that all that has been read, and any gap, is dealt with. An outage of the group's
    /// broker leaves that to a later call, unless no reader has begun yet.
    pub async fn commit(&mut self) -> Result<()> {
        if self.has_gap {
            return Ok(());
        }
        let has_begun = ForeignGroup::has_begun(&self.store)?;
        while !self.commit_offsets().await? {
            if has_begun {
                return Ok(());
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
        let ids = std::mem::take(&mut self.unsaved).into_iter();
        let ids: Vec<_> = ids
            .map(|(name, id)| (format!("{ID_PREFIX}{name}"), id))
            .collect();
        self.store.put_many(&ids).await?;
        if !has_begun {
            self.store.put(BEGUN_KEY, &true).await?;
        }
        Ok(())
    }

    async fn commit_offsets(&mut self) -> Result<bool> {
        let is_due = self.recommitted.elapsed() > RECOMMIT_INTERVAL;
        let moved = self
            .places()
            .filter(|(.., (next, last))| is_due || *last != Some(*next));
        // Kafka refuses a whole commit for the sake of one topic that is gone.
        let moved = moved.filter(|(name, ..)| self.topics[*name].looks_missing == 0);
        let list = offset_list(moved.map(|(name, at, (next, _))| (name, at, offset(next))));
        let list = list.map_err(bad_settings)?;
        let client = self.surveyor.client.clone();
        if self.is_member
            && list.count() > 0
            && let Err(error) = blocking(move || client.commit(&list, CommitMode::Sync)).await
        {
            let group = self.surveyor.topics.kafka.foreign_group();
            return refuse_if_final(&format!("commit to {group}"), &error).map(|()| false);
        }
        for (next, last) in self.topics.values_mut().flat_map(|it| &mut it.offsets) {
            *last = Some(*next);
        }
        if is_due {
            self.recommitted = Instant::now();
        }
        Ok(true)
    }
}
