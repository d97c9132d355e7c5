//! What one node knows of another, or of itself. Times are in milliseconds.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::slots::Slots;

pub const ID_BYTES: usize = 40;

/// Names a node or a shard, in digits and lower-case letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id([u8; ID_BYTES]);

impl Id {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| random.digit(16) as u8))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_plain = |byte: &u8| byte.is_ascii_digit() || byte.is_ascii_lowercase();
        let id = text.try_into().ok().map(Self);
        id.filter(|_| text.iter().all(is_plain))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(str::from_utf8(&self.0).unwrap_or_default())
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Where a node listens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// Empty while it is not known.
    pub host: Arc<str>,
    /// The clients' port that other nodes use too: that of TLS if the bus has TLS.
    pub port: u16,
    /// The clients' port of the other kind, or 0.
    pub other_port: u16,
    pub bus_port: u16,
}

impl Endpoint {
    /// The clients' plain port, and their TLS port.
    pub fn client_ports(&self, bus_has_tls: bool) -> (u16, u16) {
        order_ports((self.port, self.other_port), bus_has_tls)
    }
}

/// Turns the plain and the TLS port into an endpoint's two, and back.
pub fn order_ports(ports: (u16, u16), bus_has_tls: bool) -> (u16, u16) {
    match bus_has_tls {
        true => (ports.1, ports.0),
        false => ports,
    }
}

/// What a node says of itself beside its address. Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub hostname: Arc<str>,
    pub nickname: Arc<str>,
}

/// A connection of the bus. Each node dials every other, and is answered on the same connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Dialled(u64),
    Accepted(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Well,
    /// It has been silent towards this node for the node timeout.
    Suspected,
    /// A majority suspected it, which this node learnt at this time.
    Failed(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Dialled {
    pub link: Link,
    pub since: i64,
    pub is_up: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: Id,
    pub shard: Id,
    pub endpoint: Endpoint,
    pub names: Names,
    /// Whose replica it is.
    pub primary: Option<Id>,
    pub never_stands: bool,
    /// Of two claims to a slot, that with the higher epoch wins.
    pub config_epoch: u64,
    pub epoch_rose_at: i64,
    pub slots: Slots,
    /// Those of `slots` that it has stopped claiming, and that anyone may take.
    pub disowned: Slots,
    pub offset: u64,

    /// When it was named by address alone. Until it answers, `id` is made up.
    pub handshake_since: Option<i64>,
    pub dialled: Option<Dialled>,
    pub accepted: Option<Link>,
    /// Of the oldest ping that is unanswered.
    pub pinged_at: Option<i64>,
    pub ponged_at: i64,
    /// Of its latest message of any kind. 0 is never.
    pub heard_at: i64,
    pub health: Health,
    /// The primaries that suspect it, and when each last said so.
    pub reports: BTreeMap<Id, i64>,
    /// Which of its replicas this node last voted for, and when.
    pub voted: Option<(Id, i64)>,
    pub has_had_replicas: bool,
    pub orphaned_at: Option<i64>,
}

impl Node {
    pub fn new(id: Id, endpoint: Endpoint) -> Self {
        Self {
            id,
            shard: id,
            endpoint,
            names: Names::default(),
            primary: None,
            never_stands: false,
            config_epoch: 0,
            epoch_rose_at: 0,
            slots: Slots::default(),
            disowned: Slots::default(),
            offset: 0,
            handshake_since: None,
            dialled: None,
            accepted: None,
            pinged_at: None,
            ponged_at: 0,
            heard_at: 0,
            health: Health::Well,
            reports: BTreeMap::new(),
            voted: None,
            has_had_replicas: false,
            orphaned_at: None,
        }
    }

    /// Only a primary that has slots counts towards a majority.
    pub fn is_voter(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn is_well(&self) -> bool {
        matches!(self.health, Health::Well)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed(_))
    }

    pub fn is_member(&self) -> bool {
        self.handshake_since.is_none()
    }

    pub fn link(&self) -> Option<Link> {
        self.dialled.map(|dialled| dialled.link)
    }

    pub fn is_connected(&self) -> bool {
        self.dialled.is_some_and(|dialled| dialled.is_up)
    }
}

/// A slot whose keys are on their way between this node and another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    To(Id),
    From(Id),
}

impl Move {
    pub fn partner(self) -> Id {
        let (Self::To(id) | Self::From(id)) = self;
        id
    }
}

/// All that a node keeps across a restart.
#[derive(Clone, Debug)]
pub struct Roster {
    pub me: Id,
    /// Includes `me`.
    pub nodes: BTreeMap<Id, Node>,
    pub moves: BTreeMap<u16, Move>,
    pub current_epoch: u64,
    pub last_vote_epoch: u64,
}

impl Roster {
    pub fn alone(random: &mut fastrand::Rng) -> Self {
        let mut me = Node::new(Id::random(random), Endpoint::default());
        me.shard = Id::random(random);
        Self {
            me: me.id,
            nodes: [(me.id, me)].into(),
            moves: BTreeMap::new(),
            current_epoch: 0,
            last_vote_epoch: 0,
        }
    }

    pub fn myself(&self) -> &Node {
        &self.nodes[&self.me]
    }

    pub fn member(&self, id: Id) -> Option<&Node> {
        self.nodes.get(&id).filter(|node| node.is_member())
    }

    pub fn others(&self) -> impl Iterator<Item = &Node> {
        self.nodes
            .values()
            .filter(|node| node.id != self.me && node.is_member())
    }

    pub fn primary_of(&self, node: &Node) -> Option<&Node> {
        self.nodes.get(&node.primary?)
    }

    /// The node whose slots and epoch `node` speaks for: its primary, or else itself.
    pub fn head_of<'a>(&'a self, node: &'a Node) -> &'a Node {
        self.primary_of(node).unwrap_or(node)
    }

    pub fn replicas_of(&self, id: Id) -> impl Iterator<Item = &Node> {
        self.nodes
            .values()
            .filter(move |node| node.primary == Some(id))
    }

    pub fn owner_of(&self, slot: u16) -> Option<&Node> {
        self.nodes.values().find(|node| node.slots.contains(slot))
    }

    pub fn voters(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.is_voter())
    }

    pub fn majority(&self) -> usize {
        self.voters().count() / 2 + 1
    }
}
