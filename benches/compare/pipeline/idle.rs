//! CPU time with nothing to do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use unstale_tests::{Process, Redis};

use super::TURNS;
use super::shop::{EXACT_KEY, Shop};
use crate::{Options, report};

const MOST_SHARE: f64 = 0.01;

pub fn measure(options: &Options) {
    let shop = Shop::with_rows(options, 1);
    let cache = Redis::start_included(&options.binary, &[]);
    let deployments = [
        shop.deployment(&cache, EXACT_KEY).with_kafka(&shop.kafka),
        shop.deployment(&cache, EXACT_KEY),
    ];
    let roles = Vec::from_iter(deployments.iter().flat_map(|it| it.start_pipeline()));
    let groups: [(&str, &[&Process]); 3] = [
        ("reader and worker", &[&roles[0], &roles[1]]),
        ("`run`, without a broker", &[&roles[2]]),
        ("cache server", &[&cache]),
    ];
    let cpu_times = || groups.map(|(_, group)| group.iter().map(|it| it.cpu_time()).sum());
    let period = options.scaled_ms(4_000);
    sleep(period);
    let turns = [(); TURNS].map(|()| shares_of_a_core(period, cpu_times));

    report::table("With nothing to do", &["", "Microseconds of CPU a second"]);
    for (index, (name, _)) in groups.into_iter().enumerate() {
        let shares = turns.map(|turn| turn[index]);
        report::row(name, [report::spread(&shares.map(|share| share * 1e6))]);
        let ratios = shares.map(|share| MOST_SHARE / share);
        report::score(&format!("Idle: {name}"), "1% of a core", 1.0, &ratios);
    }
}

fn shares_of_a_core(period: Duration, cpu_times: impl Fn() -> [Duration; 3]) -> [f64; 3] {
    let (started, before) = (Instant::now(), cpu_times());
    sleep(period);
    let (after, time) = (cpu_times(), started.elapsed());
    std::array::from_fn(|index| (after[index] - before[index]).div_duration_f64(time))
}
