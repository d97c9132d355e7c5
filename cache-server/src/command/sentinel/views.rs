//! What a Sentinel tells clients of the groups that it watches.

use std::time::Instant;

use super::arguments::{NO_SUCH_GROUP, sentinel, text};
use crate::command::fields::Report;
use crate::command::prelude::*;
use crate::sentinel::machine::{Group, Move, Own, Server, Stage, USUAL_PRIORITY, Who};

#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn add(&mut self, name: &'static str, value: impl ToString) {
        self.0.push((name, value.to_string()));
    }

    fn write(self, reply: &mut Reply) {
        for (name, value) in self.0 {
            reply.field(name).text(&value);
        }
    }
}

fn flags(own: &Own, group: &Group, who: Who) -> String {
    let contact = group.contact(who);
    let is_primary = who == Who::Primary;
    let mut is_chosen = false;
    let mut moving = Move::Done;
    let mut says_down = false;
    match who {
        Who::Replica(index) if group.stage() == Some(Stage::Moving) => {
            moving = group.replicas[index].moving;
        }
        Who::Replica(index) => is_chosen = group.stage() == Some(Stage::Promoting(index)),
        Who::Peer(index) => says_down = group.peers[index].says_down(own),
        Who::Primary => {}
    }
    let flags = [
        ("s_down", contact.is_down()),
        ("o_down", is_primary && group.agreed_down_since.is_some()),
        ("master", is_primary),
        ("slave", matches!(who, Who::Replica(_))),
        ("sentinel", matches!(who, Who::Peer(_))),
        ("disconnected", contact.connected_since.is_none()),
        ("master_down", says_down),
        (
            "failover_in_progress",
            is_primary && group.failover.is_some(),
        ),
        ("promoted", is_chosen),
        ("reconf_sent", matches!(moving, Move::OrderedAt(_))),
        ("reconf_inprog", moving == Move::Syncing),
    ];
    let raised = flags.iter().filter(|(_, is_on)| *is_on);
    Vec::from_iter(raised.map(|(name, _)| *name)).join(",")
}

fn server_fields(out: &mut Fields, own: &Own, server: &Server, is_primary: bool) {
    let is_primary = match server.report {
        Some(_) => server.acts_as_primary(),
        None => is_primary,
    };
    out.add("runid", server.run_id());
    out.add("info-refresh", own.since(server.reported_at));
    out.add("role-reported", if is_primary { "master" } else { "slave" });
    out.add("role-reported-time", own.since(server.role_since));
}

fn primary_fields(out: &mut Fields, own: &Own, group: &Group) {
    server_fields(out, own, &group.primary, true);
    let settings = &group.settings;
    out.add("config-epoch", group.config_epoch);
    out.add("num-slaves", group.replicas.len());
    out.add("num-other-sentinels", group.peers.len());
    out.add("quorum", settings.quorum);
    out.add("failover-timeout", settings.failover_timeout);
    out.add("parallel-syncs", settings.parallel_syncs);
    for (name, script) in [
        ("notification-script", &settings.notification_script),
        ("client-reconfig-script", &settings.reconfig_script),
    ] {
        if !script.is_empty() {
            out.add(name, script);
        }
    }
    if let Some(then) = group.agreed_down_since {
        out.add("o-down-time", own.since(then));
    }
    if let Some(stage) = group.stage() {
        let state = match stage {
            Stage::Electing => "wait_start",
            Stage::Choosing => "select_slave",
            Stage::Promoting(_) => "wait_promotion",
            Stage::Moving => "reconf_slaves",
        };
        out.add("failover-state", state);
    }
}

fn replica_fields(out: &mut Fields, own: &Own, replica: &Server) {
    server_fields(out, own, replica, false);
    let link = replica.upstream();
    let is_up = link.is_some_and(|it| it.is_up);
    out.add("master-link-down-time", link.map_or(0, |it| it.down_for));
    out.add("master-link-status", if is_up { "ok" } else { "err" });
    out.add("master-host", link.map_or("?", |it| &it.place.host));
    out.add("master-port", link.map_or(0, |it| it.place.port));
    out.add(
        "slave-priority",
        link.map_or(USUAL_PRIORITY, |it| it.priority),
    );
    out.add("slave-repl-offset", link.map_or(0, |it| it.offset));
    out.add("replica-announced", 1);
}

fn describe(reply: &mut Reply, own: &Own, group: &Group, who: Who) {
    let mut out = Fields::default();
    let contact = group.contact(who);
    let place = own.options.shown(&contact.place);
    out.add("name", group.name_of(own, who));
    out.add("ip", place.host);
    out.add("port", place.port);
    out.add("flags", flags(own, group, who));
    let waited = contact.waiting_since.map_or(0, |then| own.since(then));
    out.add("last-ping-sent", waited);
    out.add("last-ok-ping-reply", own.since(contact.replied_well_at));
    out.add("last-ping-reply", own.since(contact.replied_at));
    if let Some(then) = contact.down_since {
        out.add("s-down-time", own.since(then));
    }
    out.add("down-after-milliseconds", group.settings.down_after);
    match who {
        Who::Primary => primary_fields(&mut out, own, group),
        Who::Replica(index) => replica_fields(&mut out, own, &group.replicas[index]),
        Who::Peer(index) => {
            let peer = &group.peers[index];
            let vote = group.peers[index].vote.as_ref();
            out.add("runid", &peer.id);
            out.add("last-hello-message", own.since(peer.heard_at));
            out.add("voted-leader", vote.map_or("?", |it| &it.leader));
            out.add("voted-leader-epoch", vote.map_or(0, |it| it.epoch));
        }
    }
    reply.map(out.0.len());
    out.write(reply);
}

/// Replies about the group that the next argument names.
fn about(
    cx: &mut Context,
    mut args: Args,
    answer: impl FnOnce(&mut Reply, &Own, &Group) -> Result,
) -> Result {
    let name = text(&mut args)?;
    sentinel(cx).read(|machine| {
        let group = machine.groups.get(name).ok_or(NO_SUCH_GROUP)?;
        answer(cx.reply, &machine.own, group)
    })
}

fn list(cx: &mut Context, args: Args, is_listed: fn(&Group, Who) -> bool) -> Result {
    about(cx, args, |reply, own, group| {
        let listed = Vec::from_iter(group.members().filter(|&who| is_listed(group, who)));
        reply.array(listed.len());
        listed
            .into_iter()
            .for_each(|who| describe(reply, own, group, who));
        Ok(())
    })
}

pub fn master(cx: &mut Context, args: Args) -> Result {
    about(cx, args, |reply, own, group| {
        describe(reply, own, group, Who::Primary);
        Ok(())
    })
}

pub fn replicas(cx: &mut Context, args: Args) -> Result {
    list(cx, args, |group, who| match who {
        Who::Replica(index) => group.replicas[index]
            .upstream()
            .is_none_or(|it| it.is_announced),
        _ => false,
    })
}

pub fn sentinels(cx: &mut Context, args: Args) -> Result {
    list(cx, args, |_, who| matches!(who, Who::Peer(_)))
}

pub fn masters(cx: &mut Context, _: Args) -> Result {
    sentinel(cx).read(|machine| {
        cx.reply.array(machine.groups.len());
        for group in machine.groups.values() {
            describe(cx.reply, &machine.own, group, Who::Primary);
        }
    });
    Ok(())
}

pub fn address(cx: &mut Context, args: Args) -> Result {
    let found = about(cx, args, |reply, own, group| {
        let place = own.options.shown(&group.primary.contact.place);
        reply.bulks([place.host, place.port.to_string()]);
        Ok(())
    });
    found.unwrap_or_else(|_| cx.reply.null_array());
    Ok(())
}

pub fn ckquorum(cx: &mut Context, args: Args) -> Result {
    about(cx, args, |reply, _, group| {
        let usable = group.usable_sentinels();
        let quorum = group.settings.quorum;
        let majority = group.majority();
        let text = format!(
            "{usable} usable Sentinels. The quorum is {quorum}, and a majority is {majority}"
        );
        if usable < quorum.max(majority) {
            return Err(Error::new(format!("NOQUORUM {text}")));
        }
        reply.simple(&format!("OK {text}"));
        Ok(())
    })
}

pub fn myid(cx: &mut Context, _: Args) -> Result {
    sentinel(cx).read(|machine| cx.reply.text(&machine.own.id));
    Ok(())
}

pub fn role(cx: &mut Context, _: Args) -> Result {
    cx.reply.array(2);
    cx.reply.text("sentinel");
    sentinel(cx).read(|machine| {
        cx.reply
            .bulks(machine.groups.keys().map(|it| it.as_bytes()))
    });
    Ok(())
}

pub fn info_cache(cx: &mut Context, mut args: Args) -> Result {
    let names = args.rest();
    let is_named = |group: &&Group| names.is_empty() || names.contains(&group.name.as_bytes());
    sentinel(cx).read(|machine| {
        let groups = Vec::from_iter(machine.groups.values().filter(is_named));
        cx.reply.array(2 * groups.len());
        for group in groups {
            cx.reply.text(&group.name);
            cx.reply.array(1 + group.replicas.len());
            for server in [&group.primary].into_iter().chain(&group.replicas) {
                cx.reply.array(2);
                cx.reply
                    .integer(machine.own.since(server.reported_at) as i64);
                cx.reply
                    .bulk_or_null(server.report.as_ref().map(|it| it.text.as_bytes()));
            }
        }
    });
    Ok(())
}

pub fn pending_scripts(cx: &mut Context, _: Args) -> Result {
    let jobs = sentinel(cx).scripts.jobs();
    let now = Instant::now();
    cx.reply.array(jobs.len());
    for job in jobs {
        let (state, span_name, span) = match job.pid {
            Some(_) => ("running", "run-time", now - job.at),
            None => ("scheduled", "run-delay", job.at - now),
        };
        let mut out = Fields::default();
        out.add("flags", state);
        out.add("pid", job.pid.unwrap_or(0));
        out.add(span_name, span.as_millis());
        out.add("retry-num", job.tries);
        cx.reply.map(1 + out.0.len());
        cx.reply.field("argv").bulks(&job.words);
        out.write(cx.reply);
    }
    Ok(())
}

/// The Sentinel section of INFO.
pub fn info_fields(cx: &Context, out: &mut Report) {
    let sentinel = sentinel(cx);
    let jobs = sentinel.scripts.jobs();
    let running = jobs.iter().filter(|job| job.pid.is_some()).count();
    sentinel.read(|machine| {
        let own = &machine.own;
        let tilted_for = own.tilted_at.map(|then| own.since(then) as i64 / 1000);
        out.field("sentinel_masters", machine.groups.len());
        out.field("sentinel_tilt", u8::from(tilted_for.is_some()));
        out.field("sentinel_tilt_since_seconds", tilted_for.unwrap_or(-1));
        out.field("sentinel_running_scripts", running);
        out.field("sentinel_scripts_queue_length", jobs.len());
        for (index, (name, group)) in machine.groups.iter().enumerate() {
            let status = match (group.agreed_down_since, group.primary.contact.down_since) {
                (Some(_), _) => "odown",
                (_, Some(_)) => "sdown",
                _ => "ok",
            };
            let place = own.options.shown(&group.primary.contact.place);
            let replicas = group.replicas.len();
            let sentinels = group.peers.len() + 1;
            let line = format!(
                "name={name},status={status},address={}:{},slaves={replicas},sentinels={sentinels}",
                place.host, place.port
            );
            out.field(format_args!("master{index}"), line);
        }
    });
}
