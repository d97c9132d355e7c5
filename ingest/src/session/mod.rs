//! One attempt to read a source, from connecting until a connection fails or the reader stops.
//!
//! Every session starts from the store, so a reconnection, a restart and a standby's takeover are
//! the same thing.

mod chores;
mod keeper;
mod pump;

use std::sync::Arc;

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use unstale_schemas::mapping::Mappings;

use self::{chores::Chores, pump::Pump};
use crate::{
    catalog::{Catalog, Reason},
    context::Context,
    error::{Error, Result},
    mysql::{Connection, Dump, Endpoint, ReaderLock},
    position::Position,
    publish::{Checkpoint, Publisher},
    resume::{first_position, resume},
    stream::Translator,
};

/// A binlog that fails this often at one place is given up, and not taken for a bad connection.
const STRIKES: u32 = 3;

/// What a reader remembers from one session to the next.
#[derive(Default)]
pub(crate) struct History {
    pub has_been_ready: bool,
    /// Where the last session ended.
    furthest: Option<Position>,
    /// Why the binlog could not be read there, and how many times running.
    failure: Option<(String, u32)>,
    /// Sessions running that ended in silence. Each doubles the time allowed, since one huge event
    /// can take longer to arrive than a dead connection should be waited for.
    silences: u32,
}

impl History {
    fn record(&mut self, position: &Position, outcome: &Result<()>) {
        let is_stuck = self.furthest.as_ref() == Some(position);
        let strikes = self
            .failure
            .take()
            .filter(|_| is_stuck)
            .map_or(0, |it| it.1);
        if let Err(Error::Binlog(cause)) = outcome {
            self.failure = Some((cause.clone(), strikes + 1));
        }
        if !is_stuck {
            self.silences = 0;
        }
        self.furthest = Some(position.clone());
    }
}

pub(crate) async fn run(
    context: &Arc<Context>,
    mappings: watch::Receiver<Arc<Mappings>>,
    history: &mut History,
    stop: &CancellationToken,
) -> Result<()> {
    let opening = Box::pin(open(context, mappings, history));
    let Some(pump) = stop.run_until_cancelled(opening).await else {
        return Ok(());
    };
    let mut pump = pump?;
    let outcome = pump.run(history, stop).await;
    history.record(pump.translator.position(), &outcome);
    match outcome {
        Err(error) if error.is_final() => Err(error),
        outcome => pump.close().await.and(outcome),
    }
}

async fn open(
    context: &Arc<Context>,
    mut mappings: watch::Receiver<Arc<Mappings>>,
    history: &mut History,
) -> Result<Pump> {
    let (store, source) = (context.log.store(), context.source());
    let connection = Endpoint::connect_to_primary(&context.options).await?;
    let endpoint = connection.endpoint();
    let mut tasks = JoinSet::new();
    tasks.spawn(keeper::watch_for_new_primary(
        Arc::clone(context),
        endpoint.clone(),
    ));
    let mut lock = ReaderLock::new(connection, context.log.id(), source).await?;
    keeper::stand_by(context, &mut lock, &mut tasks, &mut history.has_been_ready).await?;
    let (lease, (probe_sender, probes)) = (lock.lease(), mpsc::channel(keeper::MOST_PROBES));
    tasks.spawn(keeper::keep(lock, probe_sender));

    store.catch_up().await?;
    let mut connection = endpoint.connect().await?;
    let stored = Checkpoint::load(store, source)?;
    let is_first = stored.is_none();
    let (from, gap) = starting_point(context, &mut connection, stored, history).await?;
    let entries = if is_first {
        Vec::new()
    } else {
        Checkpoint::load_entries(store, source)?
    };
    let mut catalog = Catalog::new(Arc::clone(context), endpoint.clone(), entries);
    let rules = Arc::clone(&mappings.borrow_and_update());
    catalog.adopt(rules, &from.position).await?;
    if gap {
        catalog.start_over(Reason::Gap, &from.position).await?;
    }

    let publisher = Publisher::start(context, endpoint.clone(), &from, &mut tasks);
    let mut checkpointer = publisher.checkpointer(lease);
    let mut translator =
        Translator::new(Arc::clone(context), &connection, from, catalog, publisher);
    if is_first || gap {
        translator.publish().await?;
        let is_stored = match translator.candidate(None) {
            Some(first) => checkpointer.begin(first).await?,
            None => false,
        };
        if !is_stored {
            return Err(connection.lost("the starting position could not be stored"));
        }
        history.furthest = None;
        history.failure = None;
    }
    tracing::info!(
        source,
        server = %connection.server,
        version = connection.version,
        position = %translator.position(),
        gtids = translator.position().portable,
        tables = translator.catalog.mapped_count(),
        "{}",
        if is_first { "reading the binlog for the first time" } else { "resuming the binlog" },
    );
    let id = context.options.server_id;
    let dump = Dump::open(connection, translator.position(), id).await?;
    let (candidates, receiver) = mpsc::channel(2);
    Ok(Pump {
        context: Arc::clone(context),
        dump,
        translator,
        mappings,
        chores: Chores::new(Arc::clone(context), endpoint, probes, candidates),
        checkpointer: AbortOnDropHandle::new(tokio::spawn(checkpointer.run(receiver))),
        tasks,
    })
}

/// Where to read from, and whether changes before that place have been missed.
async fn starting_point(
    context: &Context,
    server: &mut Connection,
    stored: Option<Checkpoint>,
    history: &History,
) -> Result<(Checkpoint, bool)> {
    let Some(mut checkpoint) = stored else {
        let position = first_position(server, &context.options.start).await?;
        let checkpoint = Checkpoint {
            position,
            ..Checkpoint::default()
        };
        return Ok((checkpoint, false));
    };
    let verdict = match &history.failure {
        Some((cause, STRIKES..)) => Err(cause.clone()),
        _ => resume(server, &checkpoint.position, history.furthest.as_ref()).await?,
    };
    let is_gap = verdict.is_err();
    match verdict {
        Ok(position) => checkpoint.position = position,
        Err(cause) => {
            tracing::error!(
                source = context.source(),
                position = %checkpoint.position,
                "cannot resume the binlog: {cause}. Changes may have been missed, so reading goes \
                 on from its end and every mapped table is swept. To avoid this, use GTIDs, and \
                 keep binlogs for longer than the reader can be down"
            );
            checkpoint.position = server.binlog_end().await?;
            checkpoint.prepared.clear();
        }
    }
    Ok((checkpoint, is_gap))
}
