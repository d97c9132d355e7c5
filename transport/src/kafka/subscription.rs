//! The subscriber's end of a group member: events out, commits in.

use std::sync::Arc;
use std::thread::Thread;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::cluster::Cluster;
use super::fetch::Positions;
use super::gaps;
use super::health::TIMEOUT;
use super::member::Member;
use super::threads::spawn;
use crate::{Error, Event, Result, Topic};

pub(crate) struct KafkaSubscription {
    cluster: Arc<Cluster>,
    topic: Topic,
    events: mpsc::Receiver<Event>,
    commits: Arc<Mutex<Positions>>,
    /// How far the subscriber has been given each partition that it knows to be its own.
    delivered: Positions,
    /// Where each gap ends that the subscriber has been told of and has not committed past.
    open_gaps: Mutex<Positions>,
    clearing: TaskTracker,
    runtime: Handle,
    thread: Thread,
    left: oneshot::Receiver<()>,
}

impl KafkaSubscription {
    pub(super) fn start(cluster: &Arc<Cluster>, topic: Topic) -> Result<KafkaSubscription> {
        let (sender, events) = mpsc::channel(2);
        let (leaving, left) = oneshot::channel();
        let member = Member {
            cluster: cluster.clone(),
            topic,
            events: sender,
            commits: Arc::default(),
            runtime: Handle::current(),
        };
        Ok(KafkaSubscription {
            cluster: cluster.clone(),
            topic,
            events,
            commits: member.commits.clone(),
            delivered: Positions::new(),
            open_gaps: Mutex::default(),
            clearing: TaskTracker::new(),
            runtime: Handle::current(),
            left,
            thread: spawn("kafka-member", move || {
                member.run();
                drop(leaving);
            })?,
        })
    }

    pub(crate) async fn next(&mut self) -> Result<Event> {
        let health = &self.cluster.producer.health;
        let Some(event) = health.unless_failed(self.events.recv()).await? else {
            health.check()?;
            return Err(Error::Kafka("the consumer has stopped".to_owned()));
        };
        self.thread.unpark();
        match &event {
            Event::Assigned(starts) => self.delivered.extend(starts.iter().copied()),
            Event::Revoked(_) => {
                self.delivered.clear();
                self.open_gaps.get_mut().clear();
            }
            Event::Messages(partition, messages) => {
                let next = messages.last().map(|last| (*partition, last.offset + 1));
                self.delivered.extend(next);
            }
            &Event::Gap {
                partition,
                resumes_at,
            } => {
                self.delivered.insert(partition, resumes_at);
                self.open_gaps.get_mut().insert(partition, resumes_at);
            }
        }
        Ok(event)
    }

    pub(crate) fn commit(&self, partition: u32, next: u64) {
        let Some(&delivered) = self.delivered.get(&partition) else {
            return;
        };
        self.commits.lock().insert(partition, next.min(delivered));

        let mut open_gaps = self.open_gaps.lock();
        if open_gaps.get(&partition).is_some_and(|&end| next >= end) {
            open_gaps.remove(&partition);
            let cluster = self.cluster.clone();
            let lane = self.topic.lane(partition);
            // A failure here has failed the log, which the next call reports.
            let clear = async move { drop(gaps::clear(&cluster.store, lane).await) };
            self.clearing.spawn_on(clear, &self.runtime);
        }
    }

    pub(crate) async fn close(mut self) {
        self.events.close();
        self.clearing.close();
        self.thread.unpark();
        let done = async { tokio::join!(self.clearing.wait(), self.left) };
        if tokio::time::timeout(TIMEOUT, done).await.is_err() {
            warn!(
                topic = self.topic.name(),
                "Kafka did not confirm the last offsets; the next worker will repeat some work"
            );
        }
    }
}
