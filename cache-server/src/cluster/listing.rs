//! A roster as text, in the format that CLUSTER NODES and Redis's `nodes.conf` share.

use std::collections::BTreeMap;
use std::fmt::Write;

use unstale_schemas::slot::SLOT_COUNT;

use super::node::{Endpoint, Health, Id, Move, Node, Roster, order_ports};
use super::slots::Slots;
use crate::config::is_host;

/// `address` is the second field.
fn line(roster: &Roster, node: &Node, address: &str) -> String {
    let is_me = node.id == roster.me;
    let flags = [
        (is_me, "myself"),
        (node.is_member() && node.primary.is_none(), "master"),
        (node.primary.is_some(), "slave"),
        (node.health == Health::Suspected, "fail?"),
        (node.has_failed(), "fail"),
        (!node.is_member(), "handshake"),
        (!is_me && node.endpoint.host.is_empty(), "noaddr"),
        (node.never_stands, "nofailover"),
    ];
    let flags = Vec::from_iter(flags.iter().filter(|it| it.0).map(|it| it.1)).join(",");
    let primary = node.primary.map_or("-".into(), |id| id.to_string());
    let pinged = node.pinged_at.unwrap_or(0);
    let ponged = node.ponged_at;
    let id = node.id;
    let epoch = roster.head_of(node).config_epoch;
    let link = match is_me || node.is_connected() {
        true => "connected",
        false => "disconnected",
    };
    let mut line = format!("{id} {address} {flags} {primary} {pinged} {ponged} {epoch} {link}");
    for range in node.slots.ranges() {
        let _ = match range.into_inner() {
            (first, last) if first == last => write!(line, " {first}"),
            (first, last) => write!(line, " {first}-{last}"),
        };
    }
    for (slot, way) in roster.moves.iter().filter(|_| is_me) {
        let _ = match way {
            Move::To(id) => write!(line, " [{slot}->-{id}]"),
            Move::From(id) => write!(line, " [{slot}-<-{id}]"),
        };
    }
    line
}

/// A node's line for a client that would reach it on `port`.
pub fn describe(roster: &Roster, node: &Node, port: u16) -> String {
    let Endpoint { host, bus_port, .. } = &node.endpoint;
    let address = format!("{host}:{port}@{bus_port},{}", node.names.hostname);
    line(roster, node, address.trim_end_matches(','))
}

pub fn to_file(roster: &Roster, bus_has_tls: bool) -> Vec<String> {
    let stored = |node: &Node| {
        let endpoint = &node.endpoint;
        let names = &node.names;
        let (port, tls_port) = endpoint.client_ports(bus_has_tls);
        let host = &endpoint.host;
        let bus_port = endpoint.bus_port;
        let mut address = format!("{host}:{port}@{bus_port},{}", names.hostname);
        if !names.nickname.is_empty() {
            let _ = write!(address, ",nodename={}", names.nickname);
        }
        let shard = roster.head_of(node).shard;
        let _ = write!(address, ",tls-port={tls_port},shard-id={shard}");
        line(roster, node, &address)
    };
    let current = roster.current_epoch;
    let voted = roster.last_vote_epoch;
    let members = roster.nodes.values().filter(|node| node.is_member());
    let epochs = format!("vars currentEpoch {current} lastVoteEpoch {voted}");
    members.map(stored).chain([epochs]).collect()
}

type Parsed<T> = Result<T, String>;

fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.parse()
        .ok()
        .ok_or_else(|| format!("{text:?} is not a number that fits there"))
}

fn id(text: &str) -> Parsed<Id> {
    Id::parse(text.as_bytes()).ok_or_else(|| format!("{text:?} is not a node's id"))
}

fn slot(text: &str) -> Parsed<u16> {
    let slot = Some(number::<u16>(text)?).filter(|slot| usize::from(*slot) < SLOT_COUNT);
    slot.ok_or_else(|| format!("there is no slot {text}"))
}

fn name(text: &str) -> Parsed<std::sync::Arc<str>> {
    let name = (text.is_empty() || is_host(text)).then(|| text.into());
    name.ok_or_else(|| format!("{text:?} is not a host's name"))
}

fn read_address(node: &mut Node, text: &str, bus_has_tls: bool) -> Parsed<()> {
    let mut parts = text.split(',');
    let fields = parts
        .next()
        .and_then(|first| first.split_once('@'))
        .and_then(|(client, bus)| Some((client.rsplit_once(':')?, bus)));
    let ((host, port), bus_port) = fields.ok_or("the address is not HOST:PORT@PORT")?;
    node.names.hostname = name(parts.next().unwrap_or_default())?;
    let mut tls_port = 0;
    for part in parts {
        match part.split_once('=') {
            Some(("tls-port", port)) => tls_port = number(port)?,
            Some(("shard-id", shard)) => node.shard = id(shard)?,
            Some(("nodename", text)) => node.names.nickname = name(text).unwrap_or_default(),
            _ => {}
        }
    }
    let (port, other_port) = order_ports((number(port)?, tls_port), bus_has_tls);
    node.endpoint = Endpoint {
        host: name(host)?,
        port,
        other_port,
        bus_port: number(bus_port)?,
    };
    Ok(())
}

fn read_slots(words: &[&str], moves: &mut BTreeMap<u16, Move>) -> Parsed<Slots> {
    let mut ranges = Vec::new();
    for word in words {
        let word = word.trim_matches(['[', ']']);
        if let Some((number, to)) = word.split_once("->-") {
            moves.insert(slot(number)?, Move::To(id(to)?));
        } else if let Some((number, from)) = word.split_once("-<-") {
            moves.insert(slot(number)?, Move::From(id(from)?));
        } else {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            ranges.push(slot(first)?..=slot(last)?);
        }
    }
    Ok(ranges.into_iter().flatten().collect())
}

#[derive(Default)]
struct Draft {
    me: Option<Id>,
    nodes: BTreeMap<Id, Node>,
    moves: BTreeMap<u16, Move>,
    taken: Slots,
    epochs: Option<(u64, u64)>,
}

impl Draft {
    fn read(&mut self, words: &[&str], bus_has_tls: bool) -> Parsed<()> {
        let (own, address, flags, primary, epoch, slots) = match *words {
            [] => return Ok(()),
            ["vars", "currentEpoch", current, "lastVoteEpoch", voted, ..] => {
                self.epochs = Some((number(current)?, number(voted)?));
                return Ok(());
            }
            [own, address, flags, primary, _, _, epoch, _, ref slots @ ..] => {
                (id(own)?, address, flags, primary, epoch, slots)
            }
            _ => return Err("fields are missing".into()),
        };
        let has = |flag| flags.split(',').any(|own| own == flag);
        let mut node = Node::new(own, Endpoint::default());
        read_address(&mut node, address, bus_has_tls)?;
        node.never_stands = has("nofailover");
        match primary {
            "-" => node.config_epoch = number(epoch)?,
            primary => node.primary = Some(id(primary)?),
        }
        node.slots = read_slots(slots, &mut self.moves)?;
        if !node.slots.and(&self.taken).is_empty() {
            return Err("a slot has two owners".into());
        } else if node.primary.is_some() && (node.is_voter() || node.primary == Some(own)) {
            return Err("a node is both a primary and a replica".into());
        } else if has("myself") && self.me.replace(own).is_some() {
            return Err("two nodes are marked myself".into());
        }
        self.taken = self.taken.or(&node.slots);
        match self.nodes.insert(own, node) {
            Some(_) => Err("a node is listed twice".into()),
            None => Ok(()),
        }
    }
}

pub fn from_file(text: &str, bus_has_tls: bool) -> Parsed<Roster> {
    let mut draft = Draft::default();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let words: Vec<_> = line.split_whitespace().collect();
        draft
            .read(&words, bus_has_tls)
            .map_err(|problem| format!("line {number}: {problem}"))?;
    }
    let (current_epoch, last_vote_epoch) = draft.epochs.ok_or("its last line, vars, is missing")?;
    let epochs = draft.nodes.values().map(|node| node.config_epoch);
    draft
        .moves
        .retain(|_, way| draft.nodes.contains_key(&way.partner()));
    let roster = Roster {
        me: draft.me.ok_or("no node is marked myself")?,
        current_epoch: epochs.fold(current_epoch, u64::max),
        last_vote_epoch,
        nodes: draft.nodes,
        moves: draft.moves,
    };
    match (roster.myself().primary, roster.primary_of(roster.myself())) {
        (Some(id), None) => Err(format!("this node's primary, {id}, is not listed")),
        _ => Ok(roster),
    }
}
