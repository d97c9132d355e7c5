//! Feeds the bus's parser, and a machine behind it, with real messages that have been damaged.
//! `UNSTALE_TEST_SCALE` multiplies the number of rounds.

use bytes::Bytes;
use fastrand::Rng;

use super::message::{Beat, Gossip, Header, Rumour};
use super::node::Names;
use super::{
    Body, Endpoint, Id, Link, Machine, Message, Output, Roster, Settings, Slots, Via, listing, wire,
};

/// Where the slots of a header lie. Damage there is the least interesting.
const BITMAP: std::ops::Range<usize> = 80..2128;

fn rounds(usual: u64) -> u64 {
    usual * std::env::var("UNSTALE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

fn endpoint(random: &mut Rng) -> Endpoint {
    Endpoint {
        host: ["", "127.0.0.1", "::1"][random.usize(..3)].into(),
        port: random.u16(..),
        other_port: random.u16(..),
        bus_port: random.u16(..),
    }
}

fn slots(random: &mut Rng) -> Slots {
    let first = random.u16(..8) * 2000;
    (first..first + random.u16(..3) * 40).collect()
}

fn gossip(random: &mut Rng, ids: &[Id]) -> Gossip {
    let rumour = |random: &mut Rng| Rumour {
        id: ids[random.usize(..ids.len())],
        endpoint: endpoint(random),
        is_replica: random.bool(),
        is_suspected: random.bool(),
        has_failed: random.bool(),
        pinged_secs: random.u32(..),
        ponged_secs: random.u32(..),
    };
    let ban = (ids[random.usize(..ids.len())], random.u64(..));
    Gossip {
        rumours: (0..random.usize(..4)).map(|_| rumour(random)).collect(),
        names: Names {
            hostname: "h".repeat(random.usize(..10)).into(),
            nickname: "n".repeat(random.usize(..10)).into(),
        },
        shard: random.bool().then(|| Id::random(random)),
        banned: Vec::from_iter((random.u8(..20) == 0).then_some(ban)),
    }
}

fn message(random: &mut Rng, ids: &[Id]) -> Message {
    let [sender, primary, third] = [(); 3].map(|()| ids[random.usize(..ids.len())]);
    let body = match random.u8(..12) {
        0 => Body::Fail(third),
        1 => Body::VoteRequest,
        2 => Body::Vote,
        3 => Body::PauseRequest,
        4 => Body::Unknown(random.u16(11..)),
        5 => Body::Publish {
            is_sharded: random.bool(),
            channel: vec![b'c'; random.usize(..9)].into(),
            payload: vec![b'p'; random.usize(..99)].into(),
        },
        6 => Body::Update {
            owner: third,
            config_epoch: random.u64(..50),
            slots: slots(random),
        },
        7 | 8 => Body::Heartbeat(Beat::Meet, gossip(random, ids)),
        9 => Body::Heartbeat(Beat::Ping, gossip(random, ids)),
        _ => Body::Heartbeat(Beat::Pong, gossip(random, ids)),
    };
    let header = Header {
        sender,
        endpoint: endpoint(random),
        primary: random.bool().then_some(primary),
        current_epoch: random.u64(..50),
        config_epoch: random.u64(..50),
        slots: slots(random),
        offset: random.u64(..),
        never_stands: random.bool(),
        is_down: random.bool(),
        is_paused: random.bool(),
        is_forced: random.bool(),
    };
    Message { header, body }
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng, spared: std::ops::Range<usize>) {
    for _ in 0..random.usize(..4) {
        let Some(room) = bytes.len().checked_sub(spared.len() + 1) else {
            return;
        };
        let at = random.usize(..=room);
        let at = at + if at < spared.start { 0 } else { spared.len() };
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            2 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            3 => bytes[at] = b" \n,:-0"[random.usize(..6)],
            _ => bytes[at] = random.u8(..),
        }
    }
}

/// Reads as a link does, but for trusting the bytes to be all of one message.
fn read(bytes: Vec<u8>) -> Option<Message> {
    wire::length(bytes.first_chunk()?, 1 << 20).ok()?;
    wire::decode(Bytes::from(bytes)).ok()
}

#[test]
fn a_message_reads_back_as_it_was_written() {
    let mut random = Rng::with_seed(1);
    let ids = [(); 5].map(|()| Id::random(&mut random));
    for _ in 0..rounds(500) {
        let message = message(&mut random, &ids);
        let bytes = wire::encode(&message);
        let length = wire::length(bytes.first_chunk().unwrap(), 0);
        assert_eq!(length, Ok(bytes.len()));
        assert_eq!(wire::decode(bytes), Ok(message));
    }
}

#[test]
fn no_message_makes_a_node_panic_or_write_a_file_that_it_cannot_read() {
    let mut understood = 0;
    let mut refused = 0;
    for seed in 0..rounds(40) {
        let mut random = Rng::with_seed(seed);
        let roster = Roster::alone(&mut random);
        let mut ids = vec![roster.me];
        ids.extend([(); 5].map(|()| Id::random(&mut random)));
        let mut machine = Machine::new(roster, Settings::default(), 1, seed);
        machine.add_slots(&slots(&mut random)).unwrap();
        let mut links = vec![Link::Accepted(1), Link::Accepted(2)];
        for step in 1..150 {
            let mut bytes = wire::encode(&message(&mut random, &ids)).to_vec();
            damage(&mut bytes, &mut random, BITMAP);
            let Some(message) = read(bytes) else {
                refused += 1;
                continue;
            };
            understood += 1;
            let via = Via {
                link: links[random.usize(links.len().saturating_sub(6)..links.len())],
                remote: "127.0.0.2".into(),
                local: "127.0.0.1".into(),
            };
            machine.advance(step * 400);
            machine.receive(&via, &message);
            machine.tick();
            for output in machine.take_outputs() {
                match output {
                    Output::Dial(link, _) => links.extend([link, Link::Accepted(step as u64)]),
                    Output::Send(_, sent) => assert!(read(wire::encode(&sent).into()).is_some()),
                    Output::Close(link) => machine.link_closed(link),
                }
            }
            let file = listing::to_file(&machine.roster, false).join("\n");
            if let Err(problem) = listing::from_file(&file, false) {
                panic!("seed {seed}, {problem}:\n{file}\nafter {message:?}");
            }
            let mut file = file.into_bytes();
            damage(&mut file, &mut random, 0..0);
            let _ = listing::from_file(&String::from_utf8_lossy(&file), false);
        }
    }
    assert!(understood > refused / 4 && refused > understood / 10);
}
