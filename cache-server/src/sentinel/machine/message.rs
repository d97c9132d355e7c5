//! What a Sentinel says to servers and to other Sentinels, and what it hears from them.

use std::fmt;
use std::net::IpAddr;

use crate::config::is_host;

/// A time on a steady clock, or a span of it.
pub type Millis = u64;
/// Orders elections, and the choices of primary that come of them.
pub type Epoch = u64;

/// Epochs travel as signed integers.
pub const LAST_EPOCH: Epoch = i64::MAX as Epoch;
pub const USUAL_PRIORITY: u32 = 100;

pub fn parse_epoch(text: &str) -> Option<Epoch> {
    text.parse().ok().filter(|&epoch| epoch <= LAST_EPOCH)
}

pub fn is_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Where a server or a Sentinel listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub host: String,
    /// What `host` last resolved to.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Place {
    pub fn parse(host: &str, port: &str) -> Option<Self> {
        let port = port.parse().ok().filter(|&port| port != 0)?;
        is_host(host).then(|| Self::new(host, port))
    }

    pub fn new(host: &str, port: u16) -> Self {
        let (host, ip) = (host.to_owned(), host.parse().ok());
        Self { host, ip, port }
    }

    pub fn is_named(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    /// Two names are never one place, because containers inherit the addresses of dead ones.
    pub fn is(&self, other: &Self) -> bool {
        let shares_ip = self.ip.is_some() && self.ip == other.ip;
        self.port == other.port
            && (self.host.eq_ignore_ascii_case(&other.host)
                || shares_ip && !(self.is_named() && other.is_named()))
    }
}

/// As in events: the host, a space and the port.
impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.host, self.port)
    }
}

/// By this Sentinels find each other, and learn of a newer primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// An empty host stands for the local address of the connection that carries the message.
    pub from: Place,
    pub id: String,
    pub epoch: Epoch,
    pub group: String,
    pub primary: Place,
    pub config_epoch: Epoch,
}

impl Hello {
    pub const CHANNEL: &str = "__sentinel__:hello";

    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.splitn(9, ',').collect();
        let [host, port, id, epoch, group, at, at_port, config_epoch] = fields[..] else {
            return None;
        };
        Some(Self {
            from: Place::parse(host, port)?,
            id: is_id(id).then(|| id.to_owned())?,
            epoch: parse_epoch(epoch)?,
            group: group.to_owned(),
            primary: Place::parse(at, at_port)?,
            config_epoch: parse_epoch(config_epoch)?,
        })
    }
}

impl fmt::Display for Hello {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let from = &self.from;
        let at = &self.primary;
        write!(formatter, "{},{},{},", from.host, from.port, self.id)?;
        write!(formatter, "{},{},", self.epoch, self.group)?;
        write!(formatter, "{},{},{}", at.host, at.port, self.config_epoch)
    }
}

/// Asks whether a primary is down, and with a `candidate` asks for a vote too.
#[derive(Clone, Debug)]
pub struct Question {
    pub primary: Place,
    pub epoch: Epoch,
    pub candidate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    pub leader: String,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, Default)]
pub struct Opinion {
    pub is_down: bool,
    pub vote: Option<Vote>,
}

/// Any of these may be lost, repeated or late.
#[derive(Clone, Debug)]
pub enum Request {
    Ping,
    Info,
    Hello(Hello),
    Ask(Question),
    /// Become a replica of this place, or with `None` a primary, and drop all clients.
    Follow(Option<Place>),
    KillScript,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulse {
    Well,
    Loading,
    Busy,
    /// Any other error, such as a demand for a password.
    Refusing,
}

/// What comes of a link.
#[derive(Clone, Debug)]
pub enum Answer {
    Pulse(Pulse),
    Report(Report),
    /// On the primary at this place.
    Opinion(Place, Opinion),
    Resolved(IpAddr),
    Lost,
}

/// What a server says of itself in INFO.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub run_id: String,
    /// `None` for a primary.
    pub upstream: Option<Upstream>,
    pub replicas: Vec<Place>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Upstream {
    pub place: Place,
    pub is_up: bool,
    pub down_for: Millis,
    pub offset: u64,
    pub priority: u32,
    pub is_announced: bool,
}

impl Report {
    pub fn parse(text: &str) -> Option<Self> {
        let fields = || text.lines().filter_map(|line| line.split_once(':'));
        let field = |wanted| fields().find_map(|(name, value)| (name == wanted).then_some(value));
        let number = |name| field(name).and_then(|value| value.parse::<u64>().ok());
        let upstream = match field("role")? {
            "master" => None,
            _ => Some(Upstream {
                place: Place::parse(field("master_host")?, field("master_port")?)?,
                is_up: field("master_link_status") == Some("up"),
                down_for: number("master_link_down_since_seconds")
                    .map_or(0, |secs| secs.saturating_mul(1000)),
                offset: number("slave_repl_offset").unwrap_or(0),
                priority: number("slave_priority").map_or(USUAL_PRIORITY, |value| value as u32),
                is_announced: number("replica_announced") != Some(0),
            }),
        };
        let replica = |(name, value): (&str, &str)| {
            name.strip_prefix("slave")?.parse::<u32>().ok()?;
            let part = |prefix| value.split(',').find_map(|part| part.strip_prefix(prefix));
            Place::parse(part("ip=")?, part("port=")?)
        };
        Some(Self {
            run_id: field("run_id").filter(|id| is_id(id))?.to_owned(),
            upstream,
            replicas: fields().filter_map(replica).collect(),
            text: text.to_owned(),
        })
    }

    pub fn places(&mut self) -> impl Iterator<Item = &mut Place> {
        let upstream = self.upstream.iter_mut().map(|upstream| &mut upstream.place);
        upstream.chain(&mut self.replicas)
    }
}
