//! In cluster mode, lets a command run only on the node that has its keys.

use unstale_schemas::slot::slot_of;

use super::context::Context;
use super::spec::{Command, Flags, INVALIDATES, PUBSUB, RUNS_QUEUE, WRITE};
use crate::cluster::{Cluster, Move, Node, Roster, Tenure};
use crate::config::{Config, EndpointType};
use crate::error::{Error, Result};
use crate::keyspace::StripeSet;
use crate::standing::Condition;

const CROSS_SLOT: Error = Error::fixed("CROSSSLOT Keys in request don't hash to the same slot");
const UNSERVED: Error = Error::fixed("CLUSTERDOWN Hash slot not served");
const DOWN: Error = Error::fixed("CLUSTERDOWN The cluster is down");
const ONLY_READS: Error =
    Error::fixed("CLUSTERDOWN The cluster is down and only accepts read commands");
const SPLIT: Error = Error::fixed("TRYAGAIN Multiple keys request during rehashing of slot");
const CHANGING_ROLE: Error = Error::fixed("TRYAGAIN This node is changing its role");

/// The port on which a client reaches `node`, if it came to this one at the address `local`.
pub fn port_for(config: &Config, local: &str, node: &Node) -> u16 {
    let (plain, tls) = node.endpoint.client_ports(config.cluster.tls);
    let came_by = local.rsplit(':').next().and_then(|port| port.parse().ok());
    match config.tls_port != 0 && came_by == Some(config.tls_port) {
        true => tls,
        false => plain,
    }
}

/// `None` tells a client to use the host that it has asked.
pub fn host_for<'n>(config: &Config, node: &'n Node) -> Option<&'n str> {
    match config.cluster.preferred_endpoint_type {
        EndpointType::Ip => Some(&node.endpoint.host),
        EndpointType::Hostname if node.names.hostname.is_empty() => Some("?"),
        EndpointType::Hostname => Some(&node.names.hostname),
        EndpointType::Unknown => None,
    }
}

fn redirection(code: &str, slot: u16, to: Option<&Node>, config: &Config, local: &str) -> Error {
    to.map_or(UNSERVED, |node| {
        let host = host_for(config, node);
        let port = port_for(config, local, node);
        Error::new(format!("{code} {slot} {}:{port}", host.unwrap_or_default()))
    })
}

pub fn moved(roster: &Roster, slot: u16, config: &Config, local: &str) -> Error {
    redirection("MOVED", slot, roster.owner_of(slot), config, local)
}

/// Clients act on these even when they answer EXEC.
pub(super) fn is_about_routing(error: &Error) -> bool {
    ["MOVED", "ASK", "TRYAGAIN", "CROSSSLOT", "CLUSTERDOWN"].contains(&error.code())
}

/// Shard channels count as keys.
#[inline]
fn for_each_name(command: &Command, argv: &[&[u8]], visit: &mut impl FnMut(&[u8])) {
    if !command.flags.contains(PUBSUB) {
        command.for_each_key_position(argv, |index| visit(argv[index]));
    } else if !command.key_specs.is_empty() {
        let end = if command.arity > 0 { 2 } else { argv.len() };
        argv[1..end].iter().for_each(|channel| visit(channel));
    }
}

/// A request, as far as routing cares.
struct Errand<'a> {
    command: &'a Command,
    argv: &'a [&'a [u8]],
    /// With those of a transaction's commands.
    flags: Flags,
    stripes: StripeSet,
    /// A script's own keys, which stay this node's even if it deletes them.
    admitted: &'a [&'a [u8]],
}

/// What becomes of a command on a slot that is not simply this node's.
enum Verdict {
    Serve,
    /// Unless its keys have gone to the node that this error names.
    Leaving(Error),
    /// If all of its keys have come.
    Arriving,
}

impl<'a> Context<'a> {
    pub fn cluster(&self) -> Option<&'a Cluster> {
        self.server.cluster.get()
    }

    pub fn refuse_in_cluster(&self, refusal: &'static str) -> Result {
        self.cluster()
            .map_or(Ok(()), |_| Err(Error::fixed(refusal)))
    }

    /// [`Self::check_standing`] for a client's request. Slots change hands in exclusive mode, so
    /// the command's locks keep the answer true.
    #[inline]
    pub(super) fn check_request(
        &mut self,
        command: &Command,
        argv: &[&[u8]],
        flags: Flags,
        stripes: StripeSet,
    ) -> Result {
        let standing = self.server.standing.get();
        if standing.is_empty() && self.config.min_replicas_to_write == 0 {
            return Ok(());
        }
        if let Some(cluster) = self
            .cluster()
            .filter(|_| !standing.contains(Condition::STARTING))
        {
            let errand = Errand {
                command,
                argv,
                flags,
                stripes,
                admitted: &[],
            };
            self.route_request(cluster, &errand)?;
            if standing == Condition::CLUSTERED && self.config.min_replicas_to_write == 0 {
                return Ok(());
            }
        }
        self.check_standing(flags)
    }

    fn route_request(&mut self, cluster: &Cluster, errand: &Errand) -> Result {
        let routing = &mut self.client.routing;
        routing.is_asking = routing.will_ask;
        if routing.will_ask {
            routing.will_ask = match errand.command.name {
                "exec" | "discard" => false,
                name => name == "multi" || self.client.transaction.is_some(),
            };
        }
        match self.slot_of_errand(errand)? {
            Some(slot) => self.route(cluster, slot, errand, cluster.is_up(self.db.now())),
            None => Ok(()),
        }
    }

    #[inline]
    fn for_each_name(&self, errand: &Errand, mut visit: impl FnMut(&[u8])) {
        match &self.client.transaction {
            Some(queue) if errand.flags.contains(RUNS_QUEUE) => {
                queue.for_each(|command, argv| for_each_name(command, argv, &mut visit));
            }
            _ => for_each_name(errand.command, errand.argv, &mut visit),
        }
    }

    #[inline]
    fn slot_of_errand(&self, errand: &Errand) -> Result<Option<u16>> {
        let mut slot = None;
        let mut crosses = false;
        self.for_each_name(errand, |name| {
            let own = slot_of(name);
            crosses |= *slot.get_or_insert(own) != own;
        });
        if crosses { Err(CROSS_SLOT) } else { Ok(slot) }
    }

    #[inline]
    fn route(&mut self, cluster: &Cluster, slot: u16, errand: &Errand, is_up: bool) -> Result {
        match is_up && cluster.holds(slot, Tenure::Owned) {
            true => Ok(()),
            false => self.route_with_care(cluster, slot, errand, is_up),
        }
    }

    #[inline(never)]
    fn route_with_care(
        &mut self,
        cluster: &Cluster,
        slot: u16,
        errand: &Errand,
        is_up: bool,
    ) -> Result {
        let flags = errand.flags;
        let settings = &self.config.cluster;
        if flags.contains(INVALIDATES) && !self.server.standing.has(Condition::REPLICA) {
            return Ok(());
        }
        let is_channel = flags.contains(PUBSUB);
        let writes = flags.contains(WRITE);
        let refusal = match is_channel {
            _ if is_up => None,
            true => (!settings.allow_pubsubshard_when_down).then_some(DOWN),
            false if settings.allow_reads_when_down => writes.then_some(ONLY_READS),
            false => Some(DOWN),
        };
        if let Some(refusal) = refusal {
            let is_served = cluster.machine.lock().roster.owner_of(slot).is_some();
            return Err(if is_served { refusal } else { UNSERVED });
        }
        if cluster.holds(slot, Tenure::Owned) {
            return Ok(());
        }
        let takes_copy = is_channel || (self.client.routing.reads_replicas && !writes);
        if takes_copy && cluster.holds(slot, Tenure::Copied) {
            return Ok(());
        }
        let verdict = self.judge_slot(cluster, slot, errand.command.name)?;
        if is_channel || matches!(verdict, Verdict::Serve) {
            return Ok(());
        }
        let mut keys: Vec<Box<[u8]>> = Vec::new();
        self.for_each_name(errand, |key| keys.push(key.into()));
        keys.sort_unstable();
        keys.dedup();
        self.lock(errand.stripes)?;
        // A late fill must come to the node that knows it for one.
        let is_leaving = matches!(verdict, Verdict::Leaving(_));
        let is_here = |key: &[u8]| {
            self.db.peek(key).is_some()
                || errand.admitted.contains(&key)
                || (is_leaving && self.db.is_in_custody(key))
        };
        let here = keys.iter().filter(|key| is_here(key)).count();
        match verdict {
            _ if here == keys.len() => Ok(()),
            Verdict::Leaving(ask) if here == 0 => {
                // If an invalidation comes before this reader's fill, the fill will come here.
                if !writes {
                    keys.iter().for_each(|key| self.db.expect_fill(key));
                }
                Err(ask)
            }
            Verdict::Arriving if keys.len() == 1 => Ok(()),
            _ => Err(SPLIT),
        }
    }

    fn judge_slot(&self, cluster: &Cluster, slot: u16, command: &str) -> Result<Verdict> {
        let roster = &cluster.machine.lock().roster;
        let local = &self.client.peer.endpoints.local;
        let is_asking = self.client.routing.is_asking || command == "restore-asking";
        match roster.moves.get(&slot) {
            Some(_) if command == "migrate" => Ok(Verdict::Serve),
            Some(Move::To(id)) => {
                let ask = redirection("ASK", slot, roster.member(*id), self.config, local);
                Ok(Verdict::Leaving(ask))
            }
            Some(Move::From(_)) if is_asking => Ok(Verdict::Arriving),
            _ if !roster.myself().slots.contains(slot) => {
                Err(moved(roster, slot, self.config, local))
            }
            _ if self.server.standing.has(Condition::REPLICA) => Err(CHANGING_ROLE),
            _ => Ok(Verdict::Serve),
        }
    }

    /// An invalidation is applied on any primary that gets it. This then names the node that must
    /// have it too: the key's owner, or the one that its slot is moving to.
    pub fn pass_invalidation_on(&self, key: &[u8]) -> Result {
        let Some(cluster) = self.cluster() else {
            return Ok(());
        };
        let slot = slot_of(key);
        match cluster.holds(slot, Tenure::Owned) {
            true => Ok(()),
            false => match self.judge_slot(cluster, slot, "")? {
                Verdict::Leaving(ask) => Err(ask),
                Verdict::Serve | Verdict::Arriving => Ok(()),
            },
        }
    }

    /// For a script's command. Returns the slot of its keys. A script that `has_written` is not
    /// stopped halfway because the cluster has gone down.
    pub fn route_in_script(
        &mut self,
        command: &Command,
        argv: &[&[u8]],
        admitted: &[&[u8]],
        has_written: bool,
    ) -> Result<Option<u16>> {
        let Some(cluster) = self.cluster() else {
            return Ok(None);
        };
        let errand = Errand {
            command,
            argv,
            flags: command.flags,
            stripes: StripeSet::NONE,
            admitted,
        };
        let slot = self.slot_of_errand(&errand).and_then(|slot| {
            let is_up = has_written || cluster.is_up(self.db.now());
            slot.map_or(Ok(()), |slot| self.route(cluster, slot, &errand, is_up))?;
            Ok(slot)
        });
        slot.map_err(|error| {
            Error::fixed(match error.code() {
                "CROSSSLOT" => "ERR Command's keys in a script don't hash to the same slot",
                "CLUSTERDOWN" => "ERR Script attempted to access a key while the cluster is down",
                _ => "ERR Script attempted to access a non local key in a cluster node",
            })
        })
    }
}
