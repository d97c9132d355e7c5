//! Which connected node owns which places, at one moment.

use std::sync::Arc;

use unstale_schemas::slot::slot_of;

use super::error::Failure;
use super::node::Node;
use super::places::{PLACE_COUNT, Places};

/// Keys that start with this are the worker's own, and no sweep touches them.
pub const OWN_KEY_PREFIX: &str = "unstale:marker:";

#[derive(Clone)]
pub struct Member {
    pub node: Arc<Node>,
    pub places: Places,
    /// The hash in which this deployment keeps its markers on this node.
    pub marker_key: String,
}

impl Member {
    pub(super) fn new(node: Arc<Node>, places: Places, deployment: &str) -> Self {
        let mut marker_key = format!("{OWN_KEY_PREFIX}{deployment}");
        if node.facts.is_cluster && !places.is_empty() {
            // The first tag that the node owns, which a replica promoted in its place finds again.
            let mut tags = (0u32..).map(|number| format!(":{{{number}}}"));
            marker_key.extend(tags.find(|tag| places.contains(slot_of(tag.as_bytes()))));
        }
        Self {
            node,
            places,
            marker_key,
        }
    }

    /// A key on this node that is never set, to try commands on.
    pub(super) fn absent_key(&self) -> String {
        format!("{}:absent", self.marker_key)
    }

    pub fn is_live(&self) -> bool {
        self.node.failure().is_none()
    }
}

pub struct Layout {
    pub members: Vec<Member>,
    /// The places that no member owns.
    pub orphans: Places,
    /// For each place, an index into `members` or one past them. Empty when one member owns all.
    owners: Vec<u16>,
}

impl Layout {
    pub(super) fn new(members: Vec<Member>, all: &Places) -> Self {
        let mut orphans = all.clone();
        members
            .iter()
            .for_each(|member| orphans.remove(&member.places));
        let mut owners = Vec::new();
        if members.len() != 1 || !orphans.is_empty() {
            owners = vec![members.len() as u16; PLACE_COUNT];
            for (member, index) in members.iter().zip(0..) {
                member
                    .places
                    .iter()
                    .for_each(|place| owners[usize::from(place)] = index);
            }
        }
        Self {
            members,
            orphans,
            owners,
        }
    }

    /// The index of the member that owns a place, or `members.len()`. With a single member, the
    /// place is never worked out.
    pub(super) fn owner(&self, place: impl FnOnce() -> u16) -> usize {
        match self.owners.as_slice() {
            [] => 0,
            owners => owners[usize::from(place())].into(),
        }
    }

    pub(super) fn member_for(&self, place: impl FnOnce() -> u16) -> Result<&Member, Failure> {
        self.members
            .get(self.owner(place))
            .ok_or_else(Failure::unreached)
    }

    pub fn live_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_live())
    }

    /// Differs once any node may have gone back in time.
    pub fn identities(&self) -> Vec<String> {
        let mut identities =
            Vec::from_iter(self.live_members().map(|it| it.node.identity().into()));
        identities.sort_unstable();
        identities
    }

    pub fn guarded_members(&self) -> impl Iterator<Item = &Member> {
        self.live_members().filter(|member| member.node.has_guard())
    }

    pub fn live_places(&self) -> Places {
        let mut live = Places::default();
        self.live_members()
            .for_each(|member| live.add(&member.places));
        live
    }
}
