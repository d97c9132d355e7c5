//! Measures Unstale beside its peers, on real services, and prints Markdown tables.

mod pipeline;
mod report;
mod server;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Arguments {
    /// What to measure [default: drain latency get-set commands]
    parts: Vec<Part>,
    #[command(flatten)]
    options: Options,
    /// Passed by Cargo.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(clap::Args)]
struct Options {
    /// The build of Unstale to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_unstale"), hide_default_value = true)]
    binary: PathBuf,
    /// Multiplies sizes and durations; 0.05 makes a quick trial whose figures mean little
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Measures only the command families whose name contains this
    #[arg(long, default_value = "", hide_default_value = true)]
    family: String,
}

impl Options {
    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// A backlog through Kafka, and peak memory, beside tuned Debezium
    Drain,
    /// The same with every column, into Kafka only
    WholeRows,
    /// CPU time with nothing to do
    Idle,
    /// From commit to key gone, beside tuned Debezium
    Latency,
    /// GET, SET, MGET and DEL per server CPU-second, beside Redis and Valkey
    GetSet,
    /// Every command family on small and large values, beside Redis and Valkey
    Commands,
    /// Resident bytes for each key and member, beside Redis and Valkey
    Footprint,
    /// The worst pause under growth and mass expiry, beside Redis and Valkey
    Pauses,
    /// Misses and resident memory with five times as much data as fits, beside Redis
    Eviction,
    /// Time to catch up after kill -9 of the reader, the worker or the broker
    Recovery,
    /// Memory for a transaction of 10 million rows
    HugeTransaction,
    /// Memory for a row of 100 MB
    HugeRow,
    /// Memory for a minute's and an hour's backlog or cache outage
    Backlog,
    /// Latency of exact deletions while 5 million keys are swept
    Sweep,
    /// 1,000 wildcard changes a second on a cache of 5 million keys
    Wildcards,
    /// Time and memory of `unstale warm` on 1 and 10 million rows
    Warm,
    /// Stale reads and hit ratio under plain deletion, repeated deletion and the fill guard
    Race,
    /// A Sentinel group's failover time, beside Redis's and Valkey's
    Failover,
    /// What the fill guard costs the server
    Guard,
    /// Saving, loading and replicating 5 million keys, beside Redis and Valkey
    Persistence,
    /// Cluster mode's throughput beside a single node's, and its failover time beside Redis's
    Cluster,
}

fn main() {
    if std::env::args().nth(1).as_deref() == Some(server::floor::ROLE) {
        return server::floor::serve();
    }
    let Arguments { parts, options, .. } = Arguments::parse();
    let usual = [Part::Drain, Part::Latency, Part::GetSet, Part::Commands];
    report::machine();
    for part in if parts.is_empty() { &usual } else { &*parts } {
        eprintln!("Measuring {part:?}...");
        let started = Instant::now();
        let measure = match part {
            Part::Drain => pipeline::drain::compare,
            Part::WholeRows => pipeline::drain::whole_rows,
            Part::Idle => pipeline::idle,
            Part::Latency => pipeline::latency::compare,
            Part::GetSet => server::get_and_set,
            Part::Commands => server::families,
            Part::Footprint => server::footprint::compare,
            Part::Pauses => server::pauses::compare,
            Part::Eviction => server::eviction::compare,
            Part::Recovery => pipeline::recovery,
            Part::HugeTransaction => pipeline::memory::huge_transaction,
            Part::HugeRow => pipeline::memory::huge_row,
            Part::Backlog => pipeline::memory::backlog,
            Part::Sweep => pipeline::patterns::sweep,
            Part::Wildcards => pipeline::patterns::wildcards,
            Part::Warm => pipeline::warm::measure,
            Part::Race => pipeline::race::compare,
            Part::Failover => server::failover::compare,
            Part::Guard => server::guard::cost,
            Part::Persistence => server::persistence::compare,
            Part::Cluster => server::cluster::compare,
        };
        measure(&options);
        eprintln!("{part:?} took {} s", started.elapsed().as_secs());
    }
}
