//! `unstale dlq`: the work that workers gave up. Replaying is what commits it.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use unstale_schemas::now_ms;
use unstale_schemas::pattern::printable;
use unstale_schemas::record::{self, DeadLetter, Deletions, Header, Kind, Subject};
use unstale_transport::{Event, Lane, Log, Message, Topic};

use super::output::{Output, ago, counted};
use super::pending::{attach, unfinished_messages};
use crate::arguments::DlqCommand;
use crate::settings::Settings;

const LETTERS: Lane = Lane {
    topic: Topic::DeadLetters,
    partition: 0,
};

const LAST_REPLAY: &str = "dlq/replayed";

/// Kafka forgets an idle group's offsets after a week, which would bring old letters back.
#[derive(Default, Serialize, Deserialize)]
struct LastReplay {
    end: u64,
    at_ms: u64,
}

impl LastReplay {
    fn load(log: &Log) -> Result<Self> {
        Ok(log.store().get(LAST_REPLAY)?.unwrap_or_default())
    }

    /// The time tells a new letter from an old one when the topic has been made again.
    fn left_out(&self, message: &Message) -> Option<DeadLetter> {
        Some(letter(message)).filter(|it| message.offset >= self.end || it.at_ms > self.at_ms)
    }
}

pub async fn run(settings: &Settings, command: DlqCommand, output: Output) -> Result<()> {
    let log = attach(settings).await?;
    match command {
        DlqCommand::List => list(&log, output).await,
        DlqCommand::Replay => replay(&log, output).await,
    }
}

fn letter(message: &Message) -> DeadLetter {
    serde_json::from_slice(&message.body).unwrap_or_else(|_| DeadLetter {
        at_ms: now_ms(),
        reason: "Unstale did not write it".to_owned(),
        subject: Subject::Unreadable {
            lane: LETTERS.to_string(),
            offset: message.offset,
            excerpt: printable(&message.body[..message.body.len().min(200)]),
        },
    })
}

/// Visits the letters that have not been replayed, and counts them.
pub async fn each(log: &Log, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<usize> {
    let mut cursor = unfinished_messages(log, LETTERS).await?;
    let (last, mut count) = (LastReplay::load(log)?, 0);
    while let Some(messages) = cursor.next().await? {
        for letter in messages.iter().filter_map(|message| last.left_out(message)) {
            count += 1;
            visit(letter)?;
        }
    }
    Ok(count)
}

async fn list(log: &Log, output: Output) -> Result<()> {
    let count = each(log, |letter| output.give(&letter, || describe(&letter))).await?;
    output.remark(counted(count, "dead letter"))
}

fn describe(letter: &DeadLetter) -> Vec<String> {
    let (when, reason) = (ago(letter.at_ms), &letter.reason);
    match &letter.subject {
        Subject::Deletions(Deletions {
            cache,
            db,
            keys,
            verb,
            arguments,
            ..
        }) => {
            let title = format!("{when}  cache `{cache}` db {db}: {reason}");
            let keys = keys.iter().enumerate().map(|(index, key)| {
                let key = printable(key.as_bytes());
                match arguments.get(index).map(|it| printable(it.as_bytes())) {
                    Some(argument) => format!("  {verb} {key} {argument}").trim_end().to_owned(),
                    None => format!("  {key}"),
                }
            });
            std::iter::once(title).chain(keys).collect()
        }
        Subject::Unreadable {
            lane,
            offset,
            excerpt,
        } => vec![
            format!("{when}  unreadable message {offset} of {lane}: {reason}"),
            format!("  {excerpt}"),
        ],
    }
}

#[derive(Default, Serialize)]
struct Replayed {
    keys: usize,
    unreadable: usize,
}

async fn replay(log: &Log, output: Output) -> Result<()> {
    // What is refused again meanwhile lies past this end, and is left for the next replay.
    let end = log.bounds(LETTERS).await?.end;
    let mut replayed = Replayed::default();
    if log.committed(LETTERS).await?.unwrap_or(0) != end {
        replay_until(log, end, &mut replayed).await?;
        let at_ms = now_ms();
        let last = LastReplay { end, at_ms };
        log.store().put(LAST_REPLAY, &last).await?;
    }
    let queued = format!("{} queued for deletion", counted(replayed.keys, "key"));
    let dismissed = (replayed.unreadable > 0).then(|| {
        let messages = counted(replayed.unreadable, "unreadable message");
        format!("{messages} dismissed; what they may have touched was swept")
    });
    output.give(&replayed, || std::iter::once(queued).chain(dismissed))
}

async fn replay_until(log: &Log, end: u64, replayed: &mut Replayed) -> Result<()> {
    let previous = LastReplay::load(log)?;
    let mut subscription = log.subscribe(Topic::DeadLetters).await?;
    loop {
        let next = match subscription.next().await? {
            // A start past the end is followed by a gap.
            Event::Assigned(starts) if starts.iter().any(|start| start.1 != end) => continue,
            Event::Assigned(_) | Event::Revoked(_) => bail!("another replay is running"),
            Event::Gap { resumes_at, .. } => {
                tracing::warn!(
                    "some dead letters were lost; `unstale sweep --all` makes up for them"
                );
                resumes_at
            }
            Event::Messages(_, messages) => {
                let due = messages.iter().filter(|message| message.offset < end);
                for letter in due.filter_map(|message| previous.left_out(message)) {
                    requeue(log, letter.subject, replayed).await?;
                }
                log.flush().await?;
                messages.last().map_or(end, |last| end.min(last.offset + 1))
            }
        };
        subscription.commit(0, next);
        if next >= end {
            subscription.close().await;
            return Ok(());
        }
    }
}

async fn requeue(log: &Log, subject: Subject, replayed: &mut Replayed) -> Result<()> {
    let Subject::Deletions(deletions) = subject else {
        replayed.unreadable += 1;
        return Ok(());
    };
    replayed.keys += deletions.keys.len();
    let header = record::encode(&Header::new(Kind::Deletions, ""));
    let body = record::encode(&Deletions {
        attempts: 0,
        not_before_ms: 0,
        ..deletions
    });
    Ok(log.append(Topic::Retry.lane(0), &header, &body).await?)
}
