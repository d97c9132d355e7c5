//! What the subcommands of CLUSTER act on.

use unstale_schemas::slot::SLOT_COUNT;

use crate::cluster::{Cluster, Id};
use crate::command::prelude::*;
use crate::number::parse_i64;

pub fn cluster<'a>(cx: &Context<'a>) -> Result<&'a Cluster> {
    let off = Error::fixed("ERR This instance has cluster support disabled");
    cx.cluster().ok_or(off)
}

pub fn slot(args: &mut Args) -> Result<u16> {
    let slot = parse_i64(args.bytes()?).filter(|slot| (0..SLOT_COUNT as i64).contains(slot));
    slot.map(|slot| slot as u16)
        .ok_or(Error::fixed("ERR Invalid or out of range slot"))
}

pub fn node_id(args: &mut Args) -> Result<Id> {
    let text = args.bytes()?;
    let shown = &text[..text.len().min(128)];
    Id::parse(text).ok_or_else(|| Error::new(format!("ERR Unknown node {}", lossy(shown))))
}
