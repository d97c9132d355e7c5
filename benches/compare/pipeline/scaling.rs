//! One worker against two, on cores that the reader, MySQL, Kafka and the cache use too.

use unstale_tests::Redis;

use super::TURNS;
use super::backlog::{Backlog, Shape, add_tables};
use super::shop::Shop;
use super::tables::NARROW;
use crate::{Options, report};

const SHAPE: Shape = Shape::bulk(&NARROW, 600_000);
const NAME: &str = "Two workers, rows a second";

pub fn compare(options: &Options) {
    if !options.wants(NAME) {
        return;
    }
    let shop = Shop::with_rows(options, 1);
    add_tables(&shop, &[&SHAPE]);
    let backlog = Backlog::write(&shop, &SHAPE);
    let drain = |workers| {
        let cache = Redis::start_included(&options.binary, &[]);
        backlog.drain(cache, workers).rows_per_second
    };
    // Warms the broker.
    drain(1);
    let turns = [(); TURNS].map(|()| [1, 2].map(drain));
    let [one, two] = [0, 1].map(|index| turns.map(|turn| turn[index]));

    let columns = ["", "One worker", "Two workers", "Ratio"];
    report::table("A bulk backlog through Kafka, to its own server", &columns);
    let ratios = report::quotients(&two, &one);
    let cells = [
        report::spread(&one),
        report::spread(&two),
        report::ratios(&ratios),
    ];
    report::row(NAME, cells);
    report::score(NAME, "One worker", None, &ratios);
}
