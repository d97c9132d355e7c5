//! Every command family at depth 16, on small values and on large ones.

use std::io::{self, Write};
use std::net::TcpStream;

use unstale_tests::Redis;

use super::contest::{self, BETTER_PEER, COLUMNS};
use super::families::{FAMILIES, LARGE, SMALL};
use super::load::{Load, Size};
use super::pinning::with_servers;
use crate::{Options, report};

const SIZES: [(&str, Size); 2] = [("small", SMALL), ("large", LARGE)];
/// The families that have a target.
const TARGETED: [&str; 6] = ["hash", "list", "set", "sorted set", "stream", "script"];

/// One load's ratios to the better peer.
struct Outcome {
    family: &'static str,
    values: &'static str,
    ratios: Vec<f64>,
}

pub fn compare(options: &Options) {
    let mut outcomes = Vec::new();
    with_servers(options, |servers| {
        servers.iter().for_each(subscribe);
        for (values, size) in SIZES {
            outcomes.extend(measure(options, servers, values, size));
        }
    });
    if options.wants_all() && options.admits_all() {
        print_means(&outcomes);
        score(&outcomes);
    }
}

fn measure(
    options: &Options,
    servers: &[Redis; 3],
    values: &'static str,
    size: Size,
) -> Vec<Outcome> {
    let title = format!("Commands per server CPU-second, {values} values, depth 16");
    report::table(&title, &COLUMNS);
    let mut outcomes = Vec::new();
    for family in FAMILIES {
        let (size, mut prepared) = ((family.size)(size), None);
        for (command, template) in family.commands {
            let name = format!("{}: {command}", family.name);
            if !options.wants(&format!("{name}, {values}")) {
                continue;
            }
            let prepare =
                || contest::prepare(contest::admitted(options, servers), family.setup, size);
            let servers = *prepared.get_or_insert_with(prepare);
            let load = Load::new(template, size, 16);
            outcomes.push(Outcome {
                family: family.name,
                values,
                ratios: contest::compare(&name, servers, &load, options.scaled_ms(50)),
            });
        }
    }
    outcomes
}

/// Gives PUBLISH a listener, for as long as the server lives.
fn subscribe(server: &Redis) {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.write_all(b"SUBSCRIBE news\r\n").unwrap();
    std::thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
}

fn ratios(outcomes: &[Outcome], counts: impl Fn(&Outcome) -> bool) -> Vec<&Vec<f64>> {
    let counted = outcomes.iter().filter(|outcome| counts(outcome));
    counted.map(|outcome| &outcome.ratios).collect()
}

fn print_means(outcomes: &[Outcome]) {
    report::table("Geometric means of those ratios", &["", "Small", "Large"]);
    for family in FAMILIES {
        let cells = SIZES.map(|(values, _)| {
            let loads = ratios(outcomes, |it| {
                it.family == family.name && it.values == values
            });
            report::ratios(&contest::geometric_mean(loads))
        });
        if cells.iter().any(|cell| !cell.is_empty()) {
            report::row(family.name, cells);
        }
    }
}

fn score(outcomes: &[Outcome]) {
    let groups = [
        ("Collections and scripts", true),
        ("Other command families", false),
    ];
    for (name, is_targeted) in groups {
        let loads = ratios(outcomes, |it| TARGETED.contains(&it.family) == is_targeted);
        let figures = [
            (
                "geometric mean",
                2.0,
                contest::geometric_mean(loads.clone()),
            ),
            ("the worst load", 1.0, contest::lowest(loads)),
        ];
        for (figure, target, ratios) in figures {
            let (work, target) = (format!("{name}, {figure}"), is_targeted.then_some(target));
            report::score(&work, BETTER_PEER, target, &ratios);
        }
    }
}
