//! Makes a server that is starting a node: the one that its nodes file describes, or a new one.

use std::io::ErrorKind;
use std::path::PathBuf;

use unstale_schemas::slot::SLOT_COUNT;

use super::duties::{address_of, empty_slots, now, settings};
use crate::cluster::{Cluster, Machine, Roster, listing, order_ports};
use crate::config::Config;
use crate::engine::{Context, Shared};
use crate::standing::Condition;
use crate::{listen, persistence, tls};

const BUS_PORT_OFFSET: u16 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}")]
    Settings(&'static str),
    #[error("{}: {problem}. The file is left as it is", file.display())]
    NodesFile { file: PathBuf, problem: String },
    #[error(transparent)]
    Files(#[from] persistence::Error),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error("the cluster bus: {0}")]
    Listen(#[from] listen::ListenError),
}

fn bus_port(config: &Config) -> Result<u16, OpenError> {
    let clients = order_ports((config.port, config.tls_port), config.cluster.tls).0;
    match config.cluster.port {
        0 if !config.any_port => clients.checked_add(BUS_PORT_OFFSET),
        port => Some(port),
    }
    .ok_or(OpenError::Settings(
        "the cluster bus would be on the port plus 10000, which is too high: set cluster-port",
    ))
}

/// Does nothing unless cluster mode is on. The server must be listening, and have loaded nothing.
pub fn open(server: &Shared) -> Result<(), OpenError> {
    let config = server.config();
    if !config.cluster.enabled {
        return Ok(());
    }
    let follows = "replicaof has no place in cluster mode: use CLUSTER REPLICATE";
    if let Some(conflict) = config
        .cluster_conflict()
        .or(config.replicaof.as_ref().and(Some(follows)))
    {
        return Err(OpenError::Settings(conflict));
    } else if config.cluster.tls {
        super::link::acceptor(&config)?;
    }
    let file = config.dir.join(&config.cluster.config_file);
    let faulty = |problem: String| OpenError::NodesFile {
        file: file.clone(),
        problem,
    };
    server.persistence.claims.claim(&file)?;
    let text = match std::fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| faulty(error.to_string()))?,
    };
    let roster = match text.is_empty() {
        true => Roster::alone(&mut fastrand::Rng::new()),
        false => listing::from_file(&text, config.cluster.tls).map_err(faulty)?,
    };
    tracing::info!("this is the cluster node {}", roster.me);
    let listeners = listen::bind_all(&config, bus_port(&config)?)?;
    let bound = listeners.first().and_then(|first| first.local_addr().ok());
    let settings = settings(server, &config, bound.map_or(0, |address| address.port()));
    let machine = Machine::new(roster, settings, now(), fastrand::u64(..));
    let duty = machine.duty();
    let cluster = Cluster::new(machine, file.clone(), listeners);
    cluster
        .save(config.cluster.tls, true)
        .map_err(|error| faulty(error.to_string()))?;
    cluster.take_on(&duty);
    server.set_config(Config {
        replicaof: duty.primary.as_ref().map(address_of),
        ..Config::clone(&config)
    });
    server.cluster.get_or_init(|| cluster);
    server.standing.set(Condition::CLUSTERED, true);
    Ok(())
}

/// A primary's files may be older than its slots. It drops the keys of slots that have gone to
/// others since, and takes the slots that have keys here and no owner. Needs exclusive mode.
pub fn check_loaded_keys(cx: &mut Context) {
    let Some(cluster) = cx.cluster().filter(|_| cx.config.replicaof.is_none()) else {
        return;
    };
    let mut machine = cluster.machine.lock();
    let roster = &machine.roster;
    let is_stray = |slot: &u16| {
        let is_expected = roster.myself().slots.contains(*slot) || roster.moves.contains_key(slot);
        !is_expected && cx.db.count_in_slot(*slot) > 0
    };
    let strays = (0..SLOT_COUNT as u16).filter(is_stray);
    let (gone, free): (Vec<_>, Vec<_>) = strays.partition(|it| roster.owner_of(*it).is_some());
    if !free.is_empty() && machine.add_slots(&free.iter().copied().collect()).is_ok() {
        tracing::info!(
            "taking {} slots that have keys here and no owner",
            free.len()
        );
    }
    drop(machine);
    if !gone.is_empty() {
        tracing::info!("dropping the keys of {} slots of other nodes", gone.len());
        empty_slots(cx, gone);
    }
}
