//! A server under comparison: a connection for commands, and one that listens to its keyspace.

use super::comparison::Comparison;
use super::script::Step;
use crate::wire::{Frame, Wire, Word, words};

pub struct Subject {
    pub wire: Wire,
    listener: Wire,
}

impl Subject {
    pub fn connect(port: u16) -> Self {
        let (mut wire, mut listener) = (Wire::connect(port), Wire::connect(port));
        let enabled = wire.call(&words("CONFIG SET notify-keyspace-events EA"));
        assert_eq!(enabled.text(), b"OK");
        listener.call(&words("PSUBSCRIBE *"));
        Self { wire, listener }
    }

    pub fn run(&mut self, steps: &[Step]) -> Vec<Frame> {
        self.wire.run(steps.iter().map(|step| &step.command))
    }

    /// The channel and key of each event since the last call.
    pub fn events(&mut self) -> Vec<Vec<Frame>> {
        self.wire.call(&words("PUBLISH end end"));
        let messages =
            std::iter::repeat_with(|| self.listener.receive().unwrap().items()[2..].to_vec());
        messages
            .take_while(|message| message[0].text() != b"end")
            .collect()
    }

    pub fn keys(&mut self) -> Vec<Word> {
        let keys = self.wire.call(&words("KEYS *"));
        keys.items().iter().map(|key| key.text().to_vec()).collect()
    }
}

/// Commands that read all there is in these keys, whatever their types. `*` stands for the key.
pub fn contents(keys: &[Word], stream_read: &str) -> Vec<Step> {
    let reads = [
        ("GET *", Comparison::Exact),
        ("LRANGE * 0 -1", Comparison::Exact),
        ("ZRANGE * 0 -1 WITHSCORES", Comparison::Exact),
        ("SMEMBERS *", Comparison::Unordered),
        ("HGETALL *", Comparison::Pairs),
        ("PTTL *", Comparison::Clock),
        (stream_read, Comparison::Ages),
    ];
    let mut steps = vec![Step::exact("DBSIZE")];
    for key in keys {
        steps.extend(reads.map(|(text, comparison)| {
            let mut command = words(text);
            command
                .iter_mut()
                .filter(|word| *word == b"*")
                .for_each(|word| word.clone_from(key));
            Step {
                command,
                comparison,
            }
        }));
    }
    steps
}
