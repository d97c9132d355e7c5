//! Catching up after `kill -9` under writes.

use unstale_tests::{Victim, recover_from_crash};

use crate::{Options, report};

const VICTIMS: [Victim; 4] = [
    Victim::Reader,
    Victim::Worker,
    Victim::Broker,
    Victim::Standalone,
];

pub fn measure(options: &Options) {
    let title = "Catching up after kill -9 under writes";
    report::table(title, &["Killed", "Seconds from its return"]);
    for victim in VICTIMS {
        let name = format!("{victim:?}");
        if options.wants(&name) {
            let time = recover_from_crash(&options.binary, victim);
            report::row(&name, [report::seconds(time)]);
        }
    }
}
