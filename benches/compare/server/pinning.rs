//! Keeps servers on one core and their client on another.

use std::process::Command;

use unstale_tests::{Make, Redis, RedisVersion, output_of};

use crate::Options;

pub const SERVER_CORE: &str = "0";
pub const CLIENT_CORE: &str = "1";

/// Unstale, Redis and Valkey.
pub fn makes(options: &Options) -> [Make; 3] {
    [
        Make::Included(options.binary.clone()),
        Make::Stock(RedisVersion::V8_8),
        Make::Stock(RedisVersion::Valkey),
    ]
}

/// Runs `measure` on the client's core, with a new server of each of [`makes`].
pub fn with_servers(options: &Options, measure: impl FnOnce(&[Redis; 3]) + Send) {
    let servers = makes(options).map(|make| pinned(&make, SERVER_CORE));
    on_core(CLIENT_CORE, || measure(&servers));
}

/// A server with default settings, which stays on `core` when it is restarted.
pub fn pinned(make: &Make, core: &str) -> Redis {
    let mut command = Command::new("taskset");
    command.args(["-c", core]);
    match make {
        Make::Included(binary) => command.arg(binary).arg("cache"),
        Make::Stock(version) => command.arg(version.program("server")),
    };
    Redis::start_program(command, &[])
}

/// The threads and processes that `work` starts stay on `core` too.
pub fn on_core<T: Send>(core: &str, work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let thread = std::fs::read_link("/proc/thread-self").unwrap();
            let id = thread.file_name().unwrap();
            output_of(Command::new("taskset").args(["-pc", core]).arg(id));
            work()
        });
        worker.join().unwrap()
    })
}
