//! Draining a backlog to deleted keys, beside Debezium and beside reading the binlog alone.
//!
//! In each turn a new deployment starts at the backlog, with every key in a new cache. It is timed
//! from its reader's first row to the last key gone. Debezium is timed only as far as Kafka.

use std::time::Instant;

use futures_util::StreamExt;
use mysql_async::{BinlogStreamRequest, Conn, OptsBuilder};
use unstale_tests::{Redis, RedisVersion};

use super::TURNS;
use super::backlog::{Backlog, Drained, Shape, add_tables};
use super::debezium::{self, Debezium, THROUGHPUT, WARMING_ROWS};
use super::figures::{print_peaks, print_rates};
use super::shop::Shop;
use super::tables::{MANY, NARROW, WIDE};
use crate::Options;
use crate::report::{self, Peaks};

const SHAPES: &[Shape] = &[
    Shape::bulk(&NARROW, 1_000_000),
    Shape::one_row(&NARROW, 200_000),
    Shape::bulk(&WIDE, 150_000),
    Shape::one_row(&WIDE, 80_000),
    Shape::bulk(&MANY, 400_000),
    Shape::one_row(&MANY, 150_000),
];

const DRIVER: &str = "The driver reading the binlog, and nothing else";

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Local,
    KafkaToIncluded,
    KafkaToRedis,
}

impl Route {
    const ALL: [Self; 3] = [Self::Local, Self::KafkaToIncluded, Self::KafkaToRedis];

    fn name(self) -> &'static str {
        match self {
            Self::Local => "Unstale without a broker, to its own server",
            Self::KafkaToIncluded => "Unstale through Kafka, to its own server",
            Self::KafkaToRedis => "Unstale through Kafka, to Redis 8.8",
        }
    }

    fn drain(self, backlog: &Backlog) -> Drained {
        let cache = match self {
            Self::KafkaToRedis => Redis::start(RedisVersion::V8_8, &[]),
            _ => Redis::start_included(&backlog.shop.options.binary, &[]),
        };
        backlog.drain(cache, usize::from(self != Self::Local))
    }
}

/// Rows a second in each turn.
#[derive(Default)]
struct Rates {
    debezium: Vec<f64>,
    routes: [Vec<f64>; 3],
    driver: Vec<f64>,
}

/// Each route's peak memory.
#[derive(Default)]
struct Memory {
    peak_bytes: [u64; 3],
    /// The latest pipeline on Redis, which repeats its deletions while the next backlog is written.
    repeating: Option<Drained>,
}

impl Memory {
    fn note(&mut self, route: Route, bytes: u64) {
        let peak = &mut self.peak_bytes[route as usize];
        *peak = bytes.max(*peak);
    }

    fn await_repeats(&mut self) {
        if let Some(drained) = self.repeating.take() {
            self.note(Route::KafkaToRedis, drained.final_peak_bytes());
        }
    }
}

pub fn compare(options: &Options) {
    let shapes = Vec::from_iter(SHAPES.iter().filter(|it| options.wants(&it.name())));
    if shapes.is_empty() {
        return;
    }
    let shop = Shop::with_rows(options, options.scaled(WARMING_ROWS));
    let debezium = Debezium::start(&shop, &THROUGHPUT, &add_tables(&shop, &shapes));
    let mut memory = Memory::default();
    for shape in shapes {
        let backlog = Backlog::write(&shop, shape);
        memory.await_repeats();
        let mut rates = Rates::default();
        if let Some(debezium) = &debezium {
            rates.debezium = debezium.publish(backlog.tables, backlog.rows);
        }
        take_turns(&backlog, &mut rates, &mut memory);
        print(shape, backlog.rows, &rates);
    }
    memory.await_repeats();
    let debezium_bytes = debezium.map_or(0, |it| it.peak_resident_bytes());
    let routes = Route::ALL.map(|route| (route.name(), memory.peak_bytes[route as usize]));
    print_peaks(debezium_bytes, &routes);
    let [_, to_included, to_redis] = memory.peak_bytes;
    report::note_peaks(Peaks {
        ours_bytes: to_included.max(to_redis),
        debezium_bytes,
    });
}

fn take_turns(backlog: &Backlog, rates: &mut Rates, memory: &mut Memory) {
    let options = backlog.shop.options;
    for turn in 1..=TURNS {
        if options.admits(DRIVER) {
            rates.driver.push(read_alone(backlog));
        }
        for route in Route::ALL
            .into_iter()
            .filter(|it| options.admits(it.name()))
        {
            let drained = route.drain(backlog);
            rates.routes[route as usize].push(drained.rows_per_second);
            memory.note(route, drained.peak_resident_bytes());
            if turn == TURNS && route == Route::KafkaToRedis {
                memory.repeating = Some(drained);
            }
        }
    }
}

fn print(shape: &Shape, rows: usize, rates: &Rates) {
    let (name, rows) = (shape.name(), report::count(rows as f64));
    let routes = Route::ALL.map(|route| (route.name(), &*rates.routes[route as usize]));
    let contenders = [&routes[..], &[(DRIVER, &*rates.driver)]].concat();
    let title = format!("Draining {rows} rows: {name}");
    print_rates(&title, &rates.debezium, &contenders);

    let [local, _, to_redis] = &rates.routes;
    let target = match shape.rows_per_transaction {
        1 => 7.0,
        _ => 10.0,
    };
    let ratios = report::quotients(to_redis, &rates.debezium);
    report::score(&format!("Drain: {name}"), debezium::NAME, target, &ratios);
    let work = format!("Drain without Kafka: {name}");
    let ratios = report::quotients(local, &rates.driver);
    report::score(&work, "Only reading the binlog", 0.5, &ratios);
}

#[tokio::main(flavor = "current_thread")]
async fn read_alone(backlog: &Backlog) -> f64 {
    let request = BinlogStreamRequest::new(1).with_filename(backlog.file.as_bytes());
    let options = OptsBuilder::from_opts(backlog.shop.mysql.url().as_str()).prefer_socket(false);
    let connection = Conn::new(options).await.unwrap();
    let stream = connection.get_binlog_stream(request.with_non_blocking());
    let mut stream = stream.await.unwrap();
    let started = Instant::now();
    while stream.next().await.transpose().unwrap().is_some() {}
    backlog.rows as f64 / started.elapsed().as_secs_f64()
}
