//! The pipeline, from a commit in MySQL to a deleted key.

mod debezium;
pub mod drain;
pub mod latency;
pub mod memory;
pub mod patterns;
pub mod race;
mod shop;
pub mod warm;

use std::thread::sleep;
use std::time::Duration;

use unstale_tests::{Process, Redis, Victim, recover_from_crash};

use self::shop::{EXACT_KEY, Shop};

use crate::{Options, report};

pub fn idle(options: &Options) {
    let shop = Shop::with_rows(options, 1);
    let cache = Redis::start_included(&options.binary, &[]);
    let deployments = [
        shop.deployment(&cache, EXACT_KEY).with_kafka(&shop.kafka),
        shop.deployment(&cache, EXACT_KEY),
    ];
    let roles = Vec::from_iter(deployments.iter().flat_map(|it| it.start_pipeline()));
    let processes: [&Process; 4] = [&roles[0], &roles[1], &roles[2], &cache];
    let period = Duration::from_millis(options.scaled(10_000) as u64);
    sleep(period / 2);
    let before = processes.map(Process::cpu_time);
    sleep(period);
    report::table("With nothing to do", &["", "Share of a core"]);
    let names = ["Reader", "Worker", "`run`, no broker", "Cache server"];
    for ((name, process), before) in names.into_iter().zip(processes).zip(before) {
        let share = (process.cpu_time() - before).div_duration_f64(period);
        report::row(name, [format!("{:.2}%", share * 100.0)]);
    }
}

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
