//! The pipeline, from a commit in MySQL to a deleted key.

mod debezium;
pub mod drain;
pub mod latency;
pub mod memory;
pub mod patterns;
pub mod race;
mod shop;

use unstale_tests::{Victim, recover_from_crash};

use crate::{Options, report};

pub fn recovery(options: &Options) {
    let title = "Catching up after kill -9 under writes";
    report::table(title, &["Killed", "Seconds from its return"]);
    for victim in [
        Victim::Reader,
        Victim::Worker,
        Victim::Broker,
        Victim::Standalone,
    ] {
        let time = recover_from_crash(&options.binary, victim);
        report::row(&format!("{victim:?}"), [report::seconds(time)]);
    }
}
