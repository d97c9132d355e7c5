//! A client that follows redirections, and writers that remember what was acknowledged.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use redis::{Cmd, Connection, FromRedisValue};
use unstale_schemas::slot::slot_of;
use unstale_tests::eventually;

pub struct Router {
    entry: String,
    owners: HashMap<u16, String>,
    connections: HashMap<String, Connection>,
}

impl Router {
    pub fn new(entry: String) -> Self {
        Self {
            entry,
            owners: HashMap::new(),
            connections: HashMap::new(),
        }
    }

    /// Runs a command whose second word is its key. A refusal that shows it was not run is retried.
    pub fn call<T: FromRedisValue>(&mut self, words: &[&str]) -> T {
        let (slot, mut asked) = (slot_of(words[1].as_bytes()), None::<String>);
        let mut command = Cmd::new();
        command.arg(words);
        eventually("a node to take the command", || {
            let is_asking = asked.is_some();
            let owner = self.owners.get(&slot).unwrap_or(&self.entry);
            let address = asked.take().unwrap_or(owner.clone());
            let connection = self.connections.entry(address).or_insert_with_key(|it| {
                let client = redis::Client::open(format!("redis://{it}")).unwrap();
                client.get_connection().unwrap()
            });
            if is_asking {
                redis::cmd("ASKING").exec(connection).unwrap();
            }
            let error = match command.query(connection) {
                Ok(reply) => return Some(reply),
                Err(error) => error,
            };
            match (error.code(), error.redirect_node()) {
                (Some("ASK"), Some((address, _))) => asked = Some(address.into()),
                (_, Some((address, _))) => _ = self.owners.insert(slot, address.into()),
                (Some("TRYAGAIN" | "CLUSTERDOWN"), _) => {}
                _ => panic!("{words:?}: {error}"),
            }
            None
        })
    }
}

/// Threads that increment counters of their own, and check each reply against the last.
pub struct Writers {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<HashMap<String, u64>>>,
}

impl Writers {
    /// Each writes to keys with these hash tags in turn.
    pub fn start(entry: &str, tags: &[String]) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let start = |writer: u64| {
            let (mut router, tags) = (Router::new(entry.into()), tags.to_vec());
            let (stop, mut random) = (stop.clone(), fastrand::Rng::with_seed(writer));
            std::thread::spawn(move || {
                let mut counts = HashMap::<String, u64>::new();
                for tag in tags.iter().cycle().take_while(|_| !stop.load(Relaxed)) {
                    let key = format!("{{{tag}}}:{writer}:{}", random.u8(..12));
                    let count = counts.entry(key.clone()).or_default();
                    *count += 1;
                    assert_eq!(router.call::<u64>(&["INCR", &key]), *count, "{key}");
                }
                counts
            })
        };
        let threads = (0..2).map(start).collect();
        Self { stop, threads }
    }

    /// Stops them, and checks that every acknowledged write is there.
    pub fn verify(mut self, entry: &str) {
        self.stop.store(true, Relaxed);
        let (mut router, mut writes) = (Router::new(entry.into()), 0);
        for (key, count) in self.threads.drain(..).flat_map(|it| it.join().unwrap()) {
            assert_eq!(router.call::<u64>(&["GET", &key]), count, "{key}");
            writes += count;
        }
        println!("{writes} writes were acknowledged, and none was lost");
        assert!(writes > 100);
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

/// A hash tag for each of these slots.
pub fn tags_in(slots: impl IntoIterator<Item = u16>) -> Vec<String> {
    let mut wanted = std::collections::HashSet::<u16>::from_iter(slots);
    let count = wanted.len();
    let tags = (0u32..).map(|number| number.to_string());
    let tags = tags.filter(|tag| wanted.remove(&slot_of(tag.as_bytes())));
    tags.take(count).collect()
}
