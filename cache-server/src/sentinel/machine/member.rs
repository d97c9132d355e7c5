//! What is known of one server or one other Sentinel.

use std::sync::Arc;

use super::message::{Millis, Place, Pulse, Report, Request, Upstream, Vote};
use super::own::{Link, Own};

const LONGEST_PING_PERIOD: Millis = 1000;
/// How long another Sentinel's word that the primary is down counts.
const OPINION_LIFE: Millis = 5000;

/// Whether something answers.
pub struct Contact {
    pub link: Link,
    pub place: Place,
    pub connected_since: Option<Millis>,
    /// When the oldest ping without a good reply was sent.
    pub waiting_since: Option<Millis>,
    pub replied_at: Millis,
    pub replied_well_at: Millis,
    pub pulse: Pulse,
    /// Down in the eyes of this Sentinel: subjectively.
    pub down_since: Option<Millis>,
    pub greeted_at: Option<Millis>,
    /// When it was last asked for a report or an opinion.
    pub asked_at: Option<Millis>,
    pinged_at: Option<Millis>,
}

impl Contact {
    fn new(own: &mut Own, group: &Arc<str>, place: Place) -> Self {
        Self {
            link: own.new_link(group),
            place,
            connected_since: None,
            waiting_since: None,
            replied_at: own.now,
            replied_well_at: own.now,
            pulse: Pulse::Well,
            down_since: None,
            greeted_at: None,
            asked_at: None,
            pinged_at: None,
        }
    }

    pub fn ping(&mut self, own: &mut Own, down_after: Millis) {
        let period = (down_after / 4).clamp(1, LONGEST_PING_PERIOD);
        if own.is_due(&mut self.pinged_at, period) {
            self.waiting_since.get_or_insert(own.now);
            own.send(&self.link, Request::Ping);
        }
    }

    pub fn feel(&mut self, now: Millis, pulse: Pulse) {
        if self.connected_since.is_none() {
            // It may have restarted, or changed its role and dropped its clients.
            self.connected_since = Some(now);
            self.asked_at = None;
        }
        self.pulse = pulse;
        self.replied_at = now;
        if matches!(pulse, Pulse::Well | Pulse::Loading) {
            self.waiting_since = None;
            self.replied_well_at = now;
        }
    }

    /// A connection that has just broken is tried again at once, which starts the wait.
    pub fn lose(&mut self) {
        if self.connected_since.take().is_some() {
            self.pinged_at = None;
        }
    }

    pub fn is_silent(&self, own: &Own, down_after: Millis) -> bool {
        self.waiting_since
            .is_some_and(|then| own.since(then) > down_after)
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn is_usable(&self) -> bool {
        self.connected_since.is_some() && !self.is_down()
    }

    /// Returns the event, if this is news.
    pub fn judge(&mut self, now: Millis, is_down: bool) -> Option<&'static str> {
        (is_down != self.is_down()).then(|| {
            self.down_since = is_down.then_some(now);
            if is_down { "+sdown" } else { "-sdown" }
        })
    }
}

/// How far a replica has been moved to the primary that this Sentinel promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    DueAt(Millis),
    OrderedAt(Millis),
    Syncing,
    Done,
}

pub struct Server {
    pub contact: Contact,
    pub report: Option<Report>,
    pub reported_at: Millis,
    /// Since when it has named the same primary, or none.
    pub role_since: Millis,
    /// Since when this Sentinel has had every chance to hear why its role is what it is.
    pub watched_since: Millis,
    /// When it was found to have restarted, until it has loaded.
    pub rebooted_at: Option<Millis>,
    pub moving: Move,
}

impl Server {
    pub fn new(own: &mut Own, group: &Arc<str>, place: Place) -> Self {
        Self {
            contact: Contact::new(own, group, place),
            report: None,
            reported_at: own.now,
            role_since: own.now,
            watched_since: own.now,
            rebooted_at: None,
            moving: Move::Done,
        }
    }

    pub fn run_id(&self) -> &str {
        self.report.as_ref().map_or("", |report| &report.run_id)
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        self.report.as_ref()?.upstream.as_ref()
    }

    pub fn acts_as_primary(&self) -> bool {
        self.report.is_some() && self.upstream().is_none()
    }

    pub fn follows(&self, other: &Self) -> bool {
        self.upstream()
            .is_some_and(|upstream| upstream.place.is(&other.contact.place))
    }

    pub fn order(&mut self, own: &mut Own, primary: Option<&Place>) {
        let primary = primary.map(|place| own.options.shown(place));
        own.send(&self.contact.link, Request::Follow(primary));
        self.watched_since = own.now;
        self.contact.asked_at = None;
    }
}

/// Another Sentinel.
pub struct Peer {
    pub contact: Contact,
    pub id: String,
    pub heard_at: Millis,
    pub said_down_at: Option<Millis>,
    pub vote: Option<Vote>,
}

impl Peer {
    pub fn new(own: &mut Own, group: &Arc<str>, place: Place, id: String) -> Self {
        Self {
            contact: Contact::new(own, group, place),
            id,
            heard_at: own.now,
            said_down_at: None,
            vote: None,
        }
    }

    pub fn says_down(&self, own: &Own) -> bool {
        self.said_down_at
            .is_some_and(|then| own.since(then) <= OPINION_LIFE)
    }
}
