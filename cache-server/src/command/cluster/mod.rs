//! CLUSTER, and the commands with which a client steers its own routing.

mod arguments;
mod change;
mod inspect;

use super::prelude::*;
use arguments::cluster;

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
