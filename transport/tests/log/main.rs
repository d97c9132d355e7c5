//! The log's promises, on local files and on a real Kafka broker.

mod conformance;
mod files;
mod kafka;
mod security;

use std::ops::Range;

use unstale_tests::PATIENCE;
use unstale_transport::{Event, Lane, Log, Message, Subscription, Topic};

const CHANGES: Lane = Lane {
    topic: Topic::Changes,
    partition: 0,
};

async fn soon<T>(work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.expect("it finishes in time")
}

async fn next(subscription: &mut Subscription) -> Event {
    soon(subscription.next()).await.unwrap()
}

/// Appends and flushes messages whose headers are `numbers`, each with a body of `bytes`.
async fn append_numbers(log: &Log, lane: Lane, numbers: Range<u64>, bytes: usize) {
    for number in numbers {
        let (header, body) = (number.to_string(), vec![number as u8; bytes]);
        soon(log.append(lane, header.as_bytes(), &body))
            .await
            .unwrap();
    }
    soon(log.flush()).await.unwrap();
}

fn number_of(message: &Message) -> u64 {
    let number: u64 = str::from_utf8(&message.header).unwrap().parse().unwrap();
    assert_eq!(
        message.body.last().unwrap_or(&(number as u8)),
        &(number as u8)
    );
    number
}

/// The next events must be exactly the messages `numbers`.
async fn expect_numbers(subscription: &mut Subscription, numbers: Range<u64>) {
    let mut received = Vec::new();
    while received.len() < numbers.clone().count() {
        match next(subscription).await {
            Event::Messages(_, messages) => received.extend(messages.iter().map(number_of)),
            other => panic!("{other:?} after {received:?}"),
        }
    }
    assert_eq!(received, Vec::from_iter(numbers));
}

async fn subscribe_at(log: &Log, topic: Topic, start: u64) -> Subscription {
    let mut subscription = log.subscribe(topic).await.unwrap();
    assert_eq!(
        next(&mut subscription).await,
        Event::Assigned(vec![(0, start)])
    );
    subscription
}

fn gap(resumes_at: u64) -> Event {
    Event::Gap {
        partition: 0,
        resumes_at,
    }
}
