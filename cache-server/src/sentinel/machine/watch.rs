//! Watching a group: what is asked and when, what the answers mean, and who is down.

use super::group::{Group, Stage, Who};
use super::message::{Answer, Hello, Millis, Place, Pulse, Report, Request};
use super::own::Own;

const HELLO_PERIOD: Millis = 2000;
/// Long enough to hear from any Sentinel that knows better.
pub const SETTLING_TIME: Millis = 4 * HELLO_PERIOD;
pub const CALM_INFO_PERIOD: Millis = 10_000;
pub const ALERT_INFO_PERIOD: Millis = 1000;
const FAILOVER_INFO_PERIOD: Millis = 100;

impl Group {
    /// Sends whatever is due.
    pub(super) fn poll(&mut self, own: &mut Own) {
        let down_after = self.settings.down_after;
        for who in self.members() {
            self.contact_mut(who).ping(own, down_after);
            if self.contact(who).connected_since.is_none() {
                continue;
            }
            if own.is_due(&mut self.contact_mut(who).greeted_at, HELLO_PERIOD) {
                own.send(&self.contact(who).link, Request::Hello(self.hello(own)));
            }
            if let Some(period) = self.info_period(own, who)
                && own.is_due(&mut self.contact_mut(who).asked_at, period)
            {
                own.send(&self.contact(who).link, Request::Info);
            }
        }
    }

    fn info_period(&self, own: &Own, who: Who) -> Option<Millis> {
        let is_in_place = match who {
            Who::Peer(_) => return None,
            Who::Primary => self.primary.acts_as_primary(),
            Who::Replica(index) => {
                let replica = &self.replicas[index];
                replica.follows(&self.primary) && replica.upstream().is_some_and(|it| it.is_up)
            }
        };
        // Servers tend to start together, and a replica is of no use until it is known.
        let is_new = own.since(self.contact(who).connected_since?) < CALM_INFO_PERIOD;
        Some(match self.stage() {
            Some(Stage::Promoting(_) | Stage::Moving) if !is_in_place => FAILOVER_INFO_PERIOD,
            Some(Stage::Promoting(index)) if who == Who::Replica(index) => FAILOVER_INFO_PERIOD,
            None if is_in_place && !is_new && !self.primary.contact.is_down() => CALM_INFO_PERIOD,
            _ => ALERT_INFO_PERIOD,
        })
    }

    fn hello(&self, own: &Own) -> Hello {
        let port = match own.options.announced_port {
            0 => own.port,
            port => port,
        };
        Hello {
            from: Place::new(&own.options.announced_host, port),
            id: own.id.clone(),
            epoch: own.epoch,
            group: self.name.to_string(),
            primary: own.options.shown(&self.primary.contact.place),
            config_epoch: self.config_epoch,
        }
    }

    pub(super) fn hear(&mut self, own: &mut Own, hello: Hello) {
        let known = self.peers.iter().position(|peer| peer.id == hello.id);
        let sender = match known {
            Some(index) if self.peers[index].contact.place.is(&hello.from) => {
                self.peers[index].heard_at = own.now;
                Some(Who::Peer(index))
            }
            _ => self.add_peer(own, hello.from, hello.id).inspect(|&who| {
                let event = known.map_or("+sentinel", |_| "+sentinel-address-switch");
                self.note(own, event, who);
            }),
        };
        own.reach_epoch(hello.epoch.max(hello.config_epoch));
        if hello.config_epoch > self.config_epoch {
            if let Some(sender) = sender
                && !self.primary.contact.place.is(&hello.primary)
            {
                self.alert(own, "+config-update-from", sender);
            }
            self.switch(own, hello.primary, hello.config_epoch, "observer");
        }
    }

    pub(super) fn take(&mut self, own: &mut Own, who: Who, answer: Answer) {
        match (answer, who) {
            (Answer::Lost, _) => self.contact_mut(who).lose(),
            (Answer::Resolved(ip), _) => self.contact_mut(who).place.ip = Some(ip),
            (Answer::Pulse(pulse), _) => self.take_pulse(own, who, pulse),
            (Answer::Report(report), _) => self.take_report(own, who, report),
            (Answer::Opinion(about, opinion), Who::Peer(index))
                if about.is(&self.primary.contact.place) =>
            {
                let peer = &mut self.peers[index];
                peer.said_down_at = opinion.is_down.then_some(own.now);
                let votes = [peer.vote.take(), opinion.vote].into_iter().flatten();
                peer.vote = votes.max_by_key(|vote| vote.epoch);
            }
            (Answer::Opinion(..), _) => {}
        }
    }

    fn take_pulse(&mut self, own: &mut Own, who: Who, pulse: Pulse) {
        let contact = self.contact_mut(who);
        contact.feel(own.now, pulse);
        if pulse == Pulse::Busy && contact.is_down() {
            own.send(&contact.link, Request::KillScript);
        }
        if let (Pulse::Well, Some(server)) = (pulse, self.server_mut(who)) {
            server.rebooted_at = None;
        }
    }

    fn take_report(&mut self, own: &mut Own, who: Who, mut report: Report) {
        let Some(server) = self.server_mut(who) else {
            return;
        };
        let has_rebooted = server.report.is_some() && server.run_id() != report.run_id;
        if has_rebooted {
            server.rebooted_at = Some(own.now);
        }
        let was = server.upstream();
        let is = report.upstream.as_ref();
        let has_turned = server.report.is_some() && was.is_some() != is.is_some();
        let has_moved = was
            .zip(is)
            .is_some_and(|(was, is)| !was.place.is(&is.place));
        if has_turned || has_moved || server.report.is_none() {
            server.role_since = own.now;
        }
        let is_primary = is.is_none();
        let replicas = std::mem::take(&mut report.replicas);
        server.report = Some(report);
        server.reported_at = own.now;

        if has_rebooted {
            self.note(own, "+reboot", who);
        }
        if has_turned {
            let is_expected = is_primary == (who == Who::Primary);
            let event = ["-role-change", "+role-change"][usize::from(is_expected)];
            let role = if is_primary { "master" } else { "slave" };
            let text = format!("{} new reported role is {role}", self.describe(own, who));
            own.tell(event, text);
        }
        match who {
            Who::Primary if is_primary => self.discover(own, replicas),
            Who::Replica(index) => self.correct(own, index),
            _ => {}
        }
    }

    fn discover(&mut self, own: &mut Own, replicas: Vec<Place>) {
        for place in replicas {
            if own.options.admits(&place)
                && let Some(who) = self.add_replica(own, place)
            {
                self.note(own, "+slave", who);
            }
        }
    }

    /// Points a server at the primary, once it is clear that no newer failover explains its role.
    fn correct(&mut self, own: &mut Own, index: usize) {
        let primary = &self.primary;
        let replica = &mut self.replicas[index];
        let (event, patience) = match replica.acts_as_primary() {
            true => ("+convert-to-slave", SETTLING_TIME),
            // A leader may be moving the replicas a few at a time.
            false => ("+fix-slave-config", self.settings.failover_timeout),
        };
        let is_primary_sound = primary.contact.is_usable()
            && primary.acts_as_primary()
            && own.since(primary.reported_at) < 2 * CALM_INFO_PERIOD;
        let is_astray = !replica.follows(primary)
            // The primary may be known by a second address too.
            && replica.run_id() != primary.run_id()
            && own.since(replica.role_since.max(replica.watched_since)) > patience;
        if is_astray && is_primary_sound && self.failover.is_none() && own.tilted_at.is_none() {
            replica.order(own, Some(&primary.contact.place));
            self.note(own, event, Who::Replica(index));
        }
    }

    /// Decides who is down, in this Sentinel's eyes and then in a quorum's.
    pub(super) fn judge(&mut self, own: &mut Own) {
        for who in self.members() {
            let is_down = self.contact(who).is_silent(own, self.settings.down_after)
                || who == Who::Primary && self.is_primary_unfit(own);
            if let Some(event) = self.contact_mut(who).judge(own.now, is_down) {
                self.alert(own, event, who);
                if let Some(server) = self.server_mut(who) {
                    server.watched_since = own.now;
                }
            }
        }
        let agreeing = 1 + self.peers.iter().filter(|peer| peer.says_down(own)).count();
        let quorum = self.settings.quorum;
        let is_agreed = self.primary.contact.is_down() && agreeing >= quorum;
        match (is_agreed, self.agreed_down_since) {
            (true, None) => {
                self.agreed_down_since = Some(own.now);
                self.hesitate(own);
                let primary = self.describe(own, Who::Primary);
                let text = format!("{primary} #quorum {agreeing}/{quorum}");
                self.alert_that(own, "+odown", text);
            }
            (false, Some(_)) => {
                self.agreed_down_since = None;
                self.alert(own, "-odown", Who::Primary);
            }
            _ => {}
        }
    }

    /// It answers, but has long been a replica or has been loading for too long.
    fn is_primary_unfit(&self, own: &Own) -> bool {
        let primary = &self.primary;
        let allowance = self.settings.loading_allowance;
        let is_demoted = primary.upstream().is_some()
            && own.since(primary.role_since) > self.settings.down_after + 2 * CALM_INFO_PERIOD;
        let is_slow = allowance > 0
            && primary.contact.pulse == Pulse::Loading
            && primary
                .rebooted_at
                .is_some_and(|then| own.since(then) > allowance);
        is_demoted || is_slow
    }
}
