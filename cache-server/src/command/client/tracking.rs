//! The commands that set up client-side caching.

use std::collections::BTreeSet;

use crate::clients::{Marks, Tracking, TrackingMode};
use crate::command::prelude::*;

#[derive(Default)]
struct Options<'a> {
    redirect: Option<u64>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
    prefixes: Vec<&'a [u8]>,
}

impl<'a> Options<'a> {
    fn parse(cx: &Context, mut args: Args<'a>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = args.keyword() {
            match &*word {
                "redirect" if options.redirect.is_some() && !args.is_empty() => {
                    let error = "ERR A client can only redirect to a single other client";
                    return Err(Error::fixed(error));
                }
                "redirect" => {
                    let missing = "ERR The client ID you want redirect to does not exist";
                    let target = cx.server.clients.get(args.integer()? as u64);
                    options.redirect = Some(target.ok_or(Error::fixed(missing))?.id);
                }
                "bcast" => options.broadcast = true,
                "optin" => options.opt_in = true,
                "optout" => options.opt_out = true,
                "noloop" => options.no_loop = true,
                "prefix" => options.prefixes.push(args.bytes()?),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn mode(&self, old: Option<TrackingMode>) -> Result<TrackingMode> {
        use TrackingMode::{Broadcast, OptIn, OptOut, Reads};
        let error = if !self.broadcast && !self.prefixes.is_empty() {
            "ERR PREFIX option requires BCAST mode to be enabled"
        } else if old.is_some_and(|old| (old == Broadcast) != self.broadcast) {
            "ERR You can't switch BCAST mode on/off before disabling tracking for this client, \
             and then re-enabling it with a different mode."
        } else if self.broadcast && (self.opt_in || self.opt_out) {
            "ERR OPTIN and OPTOUT are not compatible with BCAST"
        } else if self.opt_in && self.opt_out {
            "ERR You can't specify both OPTIN mode and OPTOUT mode"
        } else if self.opt_in && old == Some(OptOut) || self.opt_out && old == Some(OptIn) {
            "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, \
             and then re-enabling it with a different mode."
        } else {
            let modes = [
                (self.broadcast, Broadcast),
                (self.opt_in, OptIn),
                (self.opt_out, OptOut),
            ];
            return Ok(modes.iter().find(|(on, _)| *on).map_or(Reads, |own| own.1));
        };
        Err(Error::fixed(error))
    }
}

/// No key may fit two of one client's prefixes, or it would be announced twice.
fn check_overlap(new: &[&[u8]], old: &BTreeSet<Vec<u8>>) -> Result {
    for (index, &prefix) in new.iter().enumerate() {
        let existing = old.iter().map(|other| (&other[..], "an existing"));
        let provided = new[index + 1..]
            .iter()
            .map(|&other| (other, "another provided"));
        let overlaps = |other: &[u8]| other.starts_with(prefix) || prefix.starts_with(other);
        if let Some((other, which)) = existing.chain(provided).find(|own| overlaps(own.0)) {
            let prefix = lossy(prefix);
            let other = lossy(other);
            return Err(Error::new(format!(
                "ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. Prefixes for a \
                 single client must not overlap."
            )));
        }
    }
    Ok(())
}

fn turned_on(options: Options, old: Option<Tracking>) -> Result<Tracking> {
    let mode = options.mode(old.as_ref().map(|old| old.mode))?;
    let mut prefixes = old.map(|old| old.prefixes).unwrap_or_default();
    check_overlap(&options.prefixes, &prefixes)?;
    prefixes.extend(options.prefixes.iter().map(|prefix| prefix.to_vec()));
    if options.broadcast && options.prefixes.is_empty() {
        prefixes.insert(Vec::new());
    }
    Ok(Tracking {
        mode,
        redirect: options.redirect,
        skips_own_changes: options.no_loop,
        prefixes,
    })
}

fn current(cx: &Context) -> Option<Tracking> {
    cx.client.peer.profile().tracking.clone()
}

pub fn tracking(cx: &mut Context, mut args: Args) -> Result {
    let switch = Keyword::of(args.bytes()?);
    let options = Options::parse(cx, args)?;
    let tracking = match &*switch {
        "on" => Some(turned_on(options, current(cx))?),
        "off" => None,
        _ => return Err(Error::SYNTAX),
    };
    cx.server.clients.set_tracking(&cx.client.peer, tracking);
    cx.reply.ok();
    Ok(())
}

pub fn caching(cx: &mut Context, mut args: Args) -> Result {
    let mode = current(cx).map(|tracking| tracking.mode);
    let error = match (&*Keyword::of(args.bytes()?), mode) {
        (_, None) => {
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN \
             or OPTOUT mode enabled"
        }
        ("yes", Some(TrackingMode::OptIn)) | ("no", Some(TrackingMode::OptOut)) => {
            cx.client.caching_commands = 2;
            cx.reply.ok();
            return Ok(());
        }
        ("yes", _) => {
            "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."
        }
        ("no", _) => "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
        _ => return Err(Error::SYNTAX),
    };
    Err(Error::fixed(error))
}

/// -1 when tracking is off, and 0 when it is not redirected.
pub fn redirect_id(tracking: Option<&Tracking>) -> i64 {
    tracking.map_or(-1, |tracking| tracking.redirect.unwrap_or(0) as i64)
}

pub fn getredir(cx: &mut Context, _: Args) -> Result {
    cx.reply.integer(redirect_id(current(cx).as_ref()));
    Ok(())
}

pub fn trackinginfo(cx: &mut Context, _: Args) -> Result {
    let tracking = current(cx);
    let is = |mode| tracking.as_ref().is_some_and(|own| own.mode == mode);
    let opted = cx.client.caching_commands > 0;
    let flags = [
        ("on", tracking.is_some()),
        ("off", tracking.is_none()),
        ("bcast", is(TrackingMode::Broadcast)),
        ("optin", is(TrackingMode::OptIn)),
        ("caching-yes", is(TrackingMode::OptIn) && opted),
        ("optout", is(TrackingMode::OptOut)),
        ("caching-no", is(TrackingMode::OptOut) && opted),
        (
            "noloop",
            tracking.as_ref().is_some_and(|own| own.skips_own_changes),
        ),
        (
            "broken_redirect",
            cx.client.peer.has(Marks::BROKEN_REDIRECT),
        ),
    ];
    let raised = || flags.iter().filter(|(_, on)| *on);
    cx.reply.map(3);
    cx.reply.field("flags").set(raised().count());
    raised().for_each(|(name, _)| cx.reply.text(name));
    cx.reply
        .field("redirect")
        .integer(redirect_id(tracking.as_ref()));
    cx.reply.text("prefixes");
    cx.reply
        .bulks(tracking.map(|own| own.prefixes).unwrap_or_default());
    Ok(())
}
