//! What both kinds of log must do alike.

use std::time::Duration;

use tempfile::TempDir;
use unstale_tests::{Kafka, eventually_async, scratch};
use unstale_transport::{Error, Event, KafkaOptions, Log, Topic};

use crate::{CHANGES, append_numbers, expect_numbers, next, number_of, soon, subscribe_at};

/// Each log opened on a place shares nothing in memory with the others, as if in its own process.
enum Place {
    Files(TempDir),
    Kafka(KafkaOptions),
}

impl Place {
    async fn open(&self) -> Log {
        match self {
            Place::Files(dir) => Log::local(&dir.path().join("state")).await.unwrap(),
            Place::Kafka(options) => soon(Log::kafka(options.clone())).await.unwrap(),
        }
    }

    async fn attach(&self) -> Option<Log> {
        match self {
            Place::Files(dir) => Log::attach_local(&dir.path().join("state")).await.unwrap(),
            Place::Kafka(options) => Log::attach_kafka(options.clone()).await.unwrap(),
        }
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn on_files() {
                super::$test(Place::Files(scratch("log"))).await;
            }

            #[tokio::test]
            async fn on_kafka() {
                super::$test(Place::Kafka(crate::kafka::options(Kafka::shared()))).await;
            }
        }
    )*};
}

on_both!(
    a_subscriber_resumes_from_its_commit,
    a_range_can_be_read_again,
    a_stalled_subscriber_misses_nothing,
    writers_share_a_lane,
    the_store_is_shared_and_durable,
    logs_that_start_together_agree_on_an_id,
    the_largest_message_passes_and_no_larger,
);

async fn a_subscriber_resumes_from_its_commit(place: Place) {
    let log = place.open().await;
    for topic in Topic::ALL {
        append_numbers(&log, topic.lane(0), 0..5, 10).await;
    }
    let ends = Topic::ALL.map(|topic| (topic.lane(0), 5));
    assert_eq!(log.flush().await.unwrap(), ends.into());
    assert_eq!(log.committed(CHANGES).await.unwrap(), None);

    let mut subscription = subscribe_at(&log, Topic::Changes, 0).await;
    expect_numbers(&mut subscription, 0..5).await;
    log.append(CHANGES, b"5", b"").await.unwrap();
    expect_numbers(&mut subscription, 5..6).await;
    subscription.commit(0, 2);
    let committed = async || (log.committed(CHANGES).await.unwrap() == Some(2)).then_some(());
    eventually_async("the commit", committed).await;
    subscription.commit(0, 3);
    subscription.commit(7, 4);
    subscription.close().await;

    let log = place.open().await;
    expect_numbers(&mut subscribe_at(&log, Topic::Changes, 3).await, 3..6).await;
    expect_numbers(&mut subscribe_at(&log, Topic::Retry, 0).await, 0..5).await;
}

async fn a_range_can_be_read_again(place: Place) {
    let log = place.open().await;
    append_numbers(&log, CHANGES, 0..200, 100_000).await;
    assert_eq!(log.bounds(CHANGES).await.unwrap(), 0..200);
    for (asked, given) in [
        (70..180, 70..180),
        (198..u64::MAX, 198..200),
        (200..300, 0..0),
    ] {
        let mut cursor = log.read(CHANGES, asked).await.unwrap();
        let mut numbers = Vec::new();
        while let Some(messages) = soon(cursor.next()).await.unwrap() {
            assert!(messages.len() <= 11, "a batch is about 1 MiB");
            assert!(messages.iter().all(|m| m.offset == number_of(m)));
            numbers.extend(messages.iter().map(number_of));
        }
        assert_eq!(numbers, Vec::from_iter(given));
    }
    let beyond = log.read(CHANGES, 201..300).await;
    assert!(matches!(beyond, Err(Error::Gone { offset: 201, .. })));
}

async fn a_stalled_subscriber_misses_nothing(place: Place) {
    let log = place.open().await;
    let mut subscription = subscribe_at(&log, Topic::Changes, 0).await;
    append_numbers(&log, CHANGES, 0..1000, 20_000).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut numbers = Vec::new();
    while numbers.len() < 1000 {
        // Most of these calls are cancelled.
        tokio::select! {
            () = tokio::task::yield_now() => tokio::time::sleep(Duration::from_millis(1)).await,
            event = next(&mut subscription) => match event {
                Event::Messages(0, messages) => numbers.extend(messages.iter().map(number_of)),
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(numbers, Vec::from_iter(0..1000));
}

async fn writers_share_a_lane(place: Place) {
    assert!(place.attach().await.is_none());
    assert!(place.attach().await.is_none(), "attaching made nothing");
    let log = place.open().await;
    let lane = Topic::Control.lane(0);
    let mut subscription = subscribe_at(&log, Topic::Control, 0).await;
    let operator = place.attach().await.unwrap();
    assert_eq!(operator.id(), log.id());
    std::thread::scope(|threads| {
        for (log, numbers) in [(&log, 0..300), (&operator, 300..600)] {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            threads.spawn(move || runtime.block_on(append_numbers(log, lane, numbers, 30_000)));
        }
    });
    append_numbers(&operator, lane, 600..601, 1).await;

    let mut numbers = Vec::new();
    while numbers.len() < 601 {
        let Event::Messages(_, messages) = next(&mut subscription).await else {
            panic!("only messages are expected");
        };
        numbers.extend(messages.iter().map(number_of));
    }
    numbers.sort_by_key(|&number| number >= 300);
    assert_eq!(numbers, Vec::from_iter(0..601));
}

async fn the_store_is_shared_and_durable(place: Place) {
    let (first, second) = (place.open().await, place.open().await);
    let (ours, theirs) = (first.store(), second.store());
    let entries = ["a/1", "a/2", "a/3", "b"].map(|key| (key.to_owned(), key.len()));
    ours.put_many(&entries).await.unwrap();
    assert_eq!(ours.get("b").unwrap(), Some(1));
    theirs.catch_up().await.unwrap();
    assert_eq!(theirs.list("a/").unwrap(), entries[..3]);
    assert!(matches!(
        theirs.get::<String>("b"),
        Err(Error::Value { .. })
    ));

    theirs.remove("a/2").await.unwrap();
    let gone = async || ours.get::<u32>("a/2").unwrap().is_none().then_some(());
    eventually_async("the removal to arrive unasked", gone).await;
    // Enough to make the local store compact itself, more than once.
    for round in 0..12 {
        ours.put("big", &(round, "x".repeat(300_000)))
            .await
            .unwrap();
    }
    theirs.put("b", &7).await.unwrap();
    for log in [second, place.open().await] {
        let store = log.store();
        let keys = store.list::<u32>("a/").unwrap().into_iter().map(|e| e.0);
        assert_eq!(Vec::from_iter(keys), ["a/1", "a/3"]);
        assert_eq!(store.get::<(u32, String)>("big").unwrap().unwrap().0, 11);
        assert_eq!(store.get("b").unwrap(), Some(7));
    }
}

async fn logs_that_start_together_agree_on_an_id(place: Place) {
    let (a, b, c) = tokio::join!(place.open(), place.open(), place.open());
    assert_eq!(a.id().len(), 16);
    assert_eq!([b.id(), c.id(), place.open().await.id()], [a.id(); 3]);
}

async fn the_largest_message_passes_and_no_larger(place: Place) {
    let log = place.open().await;
    let (header, mut body) = (vec![1; 16 << 10], vec![2; log.max_message_bytes()]);
    log.append(CHANGES, &header, &body).await.unwrap();
    let mut subscription = subscribe_at(&log, Topic::Changes, 0).await;
    let Event::Messages(0, messages) = next(&mut subscription).await else {
        panic!("the message is expected");
    };
    assert!(messages[0].header == header && messages[0].body == body);

    body.push(2);
    let refused = log.append(CHANGES, &header, &body).await;
    assert!(matches!(refused, Err(Error::TooLarge { .. })));
    let refused = log.append(Topic::Control.lane(1), b"", b"").await;
    assert!(matches!(refused, Err(Error::NoSuchLane(_))));
}
