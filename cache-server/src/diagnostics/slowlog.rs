//! The latest commands that ran for longer than `slowlog-log-slower-than`.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clients::Peer;

const MOST_ARGUMENTS: usize = 32;
const ARGUMENT_BYTES: usize = 128;

pub struct SlowCommand {
    pub id: usize,
    pub unix_secs: i64,
    pub took: Duration,
    pub argv: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: String,
}

#[derive(Default)]
pub struct SlowLog {
    /// The latest first.
    pub entries: VecDeque<SlowCommand>,
    next_id: usize,
}

impl SlowLog {
    pub fn add<'a>(
        &mut self,
        argv: impl ExactSizeIterator<Item = &'a [u8]>,
        peer: &Peer,
        unix_secs: i64,
        took: Duration,
    ) {
        let given = argv.len();
        let mut argv: Vec<_> = argv.take(MOST_ARGUMENTS).map(shortened).collect();
        if given > MOST_ARGUMENTS {
            let more = given - MOST_ARGUMENTS + 1;
            argv[MOST_ARGUMENTS - 1] = format!("... ({more} more arguments)").into();
        }
        self.entries.push_front(SlowCommand {
            id: self.next_id,
            unix_secs,
            took,
            argv,
            address: peer.endpoints.remote.clone(),
            client_name: peer.profile().name.clone(),
        });
        self.next_id += 1;
    }
}

fn shortened(argument: &[u8]) -> Vec<u8> {
    match argument.split_at_checked(ARGUMENT_BYTES) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => argument.to_vec(),
    }
}
