//! `unstale sentinel`, alone and beside Redis's.

mod commands;
mod failover;
mod pipeline;

use std::collections::HashMap;

use unstale_tests::{Redis, SentinelGroup};

const SERVICE: &str = SentinelGroup::SERVICE;

type Fields = HashMap<String, String>;

fn view(sentinel: &Redis) -> Fields {
    sentinel.query(&["SENTINEL", "MASTER", SERVICE])
}
