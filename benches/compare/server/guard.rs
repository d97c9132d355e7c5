//! What the fill guard costs the server, with 100 templates registered.

use std::time::Duration;

use unstale_schemas::guard::{GuardedRule, GuardedTemplate, Protection, Registration};
use unstale_schemas::pattern::{Part, Pattern};
use unstale_schemas::record::encode;
use unstale_tests::Redis;

use super::load::{self, Load, Size};
use super::{on_client_core, pinned};
use crate::{Options, report};

const TURNS: usize = 9;

fn registration() -> Registration {
    let rule = |prefix: String| GuardedRule {
        name: prefix.clone(),
        source: "main".into(),
        db: 0,
        keep: Vec::new(),
        protection: Protection {
            guard: true,
            ttl_jitter: None,
            max_ttl_ms: None,
            grace_ms: None,
            max_staleness_ms: None,
        },
        templates: vec![GuardedTemplate {
            pattern: Pattern::from_iter([
                Part::Literal(prefix.into()),
                Part::optional(b'-'),
                Part::digits(1, 20),
            ]),
            has_wildcard: false,
            folds_case: false,
        }],
    };
    let prefixes = (1..100)
        .map(|number| format!("key{number}:"))
        .chain(["key:".into()]);
    Registration {
        rules: prefixes.map(rule).collect(),
        lanes: Vec::new(),
    }
}

pub fn cost(options: &Options) {
    let size = Size {
        keys: options.scaled(1_000_000),
        members: 1,
        value_bytes: 64,
    };
    let servers: [Redis; 2] = std::array::from_fn(|_| pinned(options.binary.clone(), &["cache"]));
    let guarded = &servers[1];
    guarded.query::<()>(&[
        "UNSTALE",
        "REGISTER",
        "bench",
        str::from_utf8(&encode(&registration())).unwrap(),
    ]);
    on_client_core(|| {
        servers
            .iter()
            .for_each(|server| load::populate(server, "SET key:{k} {v}", size).unwrap());
        report::table(
            "Commands per server CPU-second at depth 16, every key under a rule",
            &["", "No rules", "100 templates", "Extra cost"],
        );
        let turn = Duration::from_millis(options.scaled(200) as u64);
        for (name, template) in [
            ("Hits", "GET key:{k}"),
            ("Misses", "GET key:1{k}"),
            ("Writes", "SET key:{k} {v}"),
        ] {
            // Recent invalidations make every write look for its own.
            let recent: Vec<String> = (0..10_000).map(|id| format!("key1:{id}")).collect();
            let words = ["UNSTALE", "INVALIDATE", "bench"]
                .into_iter()
                .chain(recent.iter().map(String::as_str));
            guarded.query::<()>(&Vec::from_iter(words));
            let load = Load::new(template, size, 16);
            let turns: [_; TURNS] =
                std::array::from_fn(|_| servers.each_ref().map(|it| load.run(it, turn).unwrap()));
            let rates = [0, 1].map(|server| {
                report::count(report::percentile(&turns.map(|turn| turn[server]), 0.5))
            });
            let extra =
                report::percentile(&turns.map(|[plain, guarded]| plain / guarded - 1.0), 0.5);
            report::row(
                name,
                rates.into_iter().chain([format!("{:.1}%", 100.0 * extra)]),
            );
        }
    });
}
