//! The `sentinel` lines of the file, which hold both settings and state.

use super::Machine;
use super::group::Group;
use super::message::{Epoch, Place, is_id, parse_epoch};
use super::own::Own;
use super::settings::{Options, Refusal, Settings};

const UNKNOWN: &str = "unknown directive, or wrong number of arguments";

fn explain(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Unknown => UNKNOWN,
        Refusal::Invalid(problem) => problem,
    }
}

fn epoch(text: &str) -> Result<Epoch, &'static str> {
    parse_epoch(text).ok_or("expected an epoch")
}

fn id(text: &str) -> Result<String, &'static str> {
    let id = is_id(text).then(|| text.to_owned());
    id.ok_or("expected an id of 40 letters and digits")
}

impl Machine {
    /// Takes the words after `sentinel`, in any order of lines. An error gives the line's index.
    pub fn load(&mut self, lines: &[Vec<String>]) -> Result<(), (usize, &'static str)> {
        let mut lines: Vec<_> = lines.iter().enumerate().collect();
        lines.sort_by_key(|(_, words)| match &words[..] {
            [] | [_] | [_, _] => 0,
            [name, ..] if name.eq_ignore_ascii_case("monitor") => 1,
            _ => 2,
        });
        for (index, words) in lines {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let (name, values) = words.split_first().ok_or((index, UNKNOWN))?;
            self.apply(&name.to_ascii_lowercase(), values)
                .map_err(|problem| (index, problem))?;
        }
        let groups = self.groups.values();
        let epochs = groups.map(|group| group.config_epoch.max(group.voted_in));
        self.own.epoch = epochs.fold(self.own.epoch, Epoch::max);
        Ok(())
    }

    fn apply(&mut self, name: &str, values: &[&str]) -> Result<(), &'static str> {
        let own = &mut self.own;
        match (name, values) {
            ("myid", [value]) => own.id = id(value)?,
            ("current-epoch", [value]) => own.epoch = epoch(value)?,
            (_, [value]) => own.options.set(name, value).map_err(explain)?,
            ("monitor", _) => self.monitor(values.try_into().or(Err(UNKNOWN))?)?,
            (_, [group, values @ ..]) => {
                let group = self.groups.get_mut(*group);
                let group = group.ok_or("no `sentinel monitor` line has this name")?;
                apply_to_group(group, own, name, values)?;
            }
            (_, []) => return Err(UNKNOWN),
        }
        Ok(())
    }

    /// What [`Self::load`] needs to carry on from here.
    pub fn lines(&self) -> Vec<Vec<String>> {
        let own = &self.own;
        let pair = |(name, value): (&str, String)| vec![name.to_owned(), value];
        let mut lines = vec![
            pair(("myid", own.id.clone())),
            pair(("current-epoch", own.epoch.to_string())),
        ];
        lines.extend(unusual(own.options.all(), Options::default().all()).map(pair));
        self.groups
            .values()
            .for_each(|group| lines.extend(group_lines(group, own)));
        lines
    }
}

fn apply_to_group(
    group: &mut Group,
    own: &mut Own,
    name: &str,
    values: &[&str],
) -> Result<(), &'static str> {
    let place = |host, port| Place::parse(host, port).ok_or("expected a host and a port");
    match (name, values) {
        ("config-epoch", [value]) => group.config_epoch = epoch(value)?,
        ("leader-epoch", [value]) => group.voted_in = epoch(value)?,
        ("known-replica" | "known-slave", [host, port]) => {
            group.add_replica(own, place(host, port)?);
        }
        // Redis writes port 0 for one whose address another has taken.
        ("known-sentinel", [_, "0", _]) => {}
        ("known-sentinel", [host, port, peer]) => {
            group.add_peer(own, place(host, port)?, id(peer)?);
        }
        _ => group.settings.set(name, values).map_err(explain)?,
    }
    Ok(())
}

fn unusual<T: PartialEq, const N: usize>(own: [T; N], usual: [T; N]) -> impl Iterator<Item = T> {
    let pairs = own.into_iter().zip(usual);
    pairs.filter_map(|(own, usual)| (own != usual).then_some(own))
}

fn group_lines(group: &Group, own: &Own) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    let mut add = |name: &str, place: Option<&Place>, values: &[&str]| {
        let mut line = vec![name.to_owned(), group.name.to_string()];
        if let Some(place) = place.map(|place| own.options.shown(place)) {
            line.extend([place.host, place.port.to_string()]);
        }
        line.extend(values.iter().map(|&value| value.to_owned()));
        lines.push(line);
    };
    let settings = &group.settings;
    let primary = &group.primary.contact.place;
    add("monitor", Some(primary), &[&settings.quorum.to_string()]);
    for (name, value) in unusual(settings.all(), Settings::new(1).all()) {
        add(name, None, &[&value]);
    }
    for (usual, renamed) in &settings.renamed {
        add("rename-command", None, &[usual, renamed]);
    }
    add("config-epoch", None, &[&group.config_epoch.to_string()]);
    add("leader-epoch", None, &[&group.voted_in.to_string()]);
    for replica in &group.replicas {
        add("known-replica", Some(&replica.contact.place), &[]);
    }
    for peer in &group.peers {
        add("known-sentinel", Some(&peer.contact.place), &[&peer.id]);
    }
    lines
}
