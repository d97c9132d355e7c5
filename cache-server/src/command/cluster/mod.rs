//! CLUSTER, and the commands with which a client steers its own routing.

mod change;
mod inspect;

use unstale_schemas::slot::SLOT_COUNT;

use super::prelude::*;
use crate::cluster::{Cluster, Id};
use crate::number::parse_i64;

fn cluster<'a>(cx: &Context<'a>) -> Result<&'a Cluster> {
    let off = Error::fixed("ERR This instance has cluster support disabled");
    cx.cluster().ok_or(off)
}

fn slot(args: &mut Args) -> Result<u16> {
    let slot = parse_i64(args.bytes()?).filter(|slot| (0..SLOT_COUNT as i64).contains(slot));
    (slot.map(|slot| slot as u16)).ok_or(Error::fixed("ERR Invalid or out of range slot"))
}

fn node_id(args: &mut Args) -> Result<Id> {
    let text = args.bytes()?;
    let shown = &text[..text.len().min(128)];
    Id::parse(text).ok_or_else(|| Error::new(format!("ERR Unknown node {}", lossy(shown))))
}

fn asking(cx: &mut Context, _: Args) -> Result {
    cluster(cx)?;
    cx.client.routing.will_ask = true;
    cx.reply.ok();
    Ok(())
}

fn read_replicas(cx: &mut Context, reads_replicas: bool) -> Result {
    cluster(cx)?;
    cx.client.routing.reads_replicas = reads_replicas;
    cx.reply.ok();
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let any_time = FAST | LOADING | STALE;
    let steering = [
        Command::new("asking", 1, FAST, asking),
        Command::new("readonly", 1, any_time, |cx, _| read_replicas(cx, true)),
        Command::new("readwrite", 1, any_time, |cx, _| read_replicas(cx, false)),
    ];
    let subcommands = inspect::commands().into_iter().chain(change::commands());
    let mut rows = family(Category::CONNECTION, steering);
    rows.push(Command::container("cluster", subcommands));
    rows
}
