//! Servers that tests take in turn, for those that change global settings or read the whole binlog.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use crate::mysql::{MySql, MySqlVersion};

const FLAGS: &[&str] = &[
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--max-allowed-packet=1G",
    "--secure-file-priv=",
];

/// Runs `test` on each version side by side, on a thread named after the version.
pub fn on_exclusive_servers(versions: &[MySqlVersion], test: impl Fn(&MySql) + Sync) {
    static SERVERS: [OnceLock<Mutex<MySql>>; 4] = [const { OnceLock::new() }; 4];

    let run = |version: MySqlVersion| {
        let start = || Mutex::new(MySql::start(version, FLAGS));
        let server = SERVERS[version as usize].get_or_init(start).lock();
        let server = server.unwrap_or_else(PoisonError::into_inner);
        server.execute(
            "SET GLOBAL binlog_row_metadata = DEFAULT /*M!, GLOBAL log_bin_compress = DEFAULT,
             GLOBAL mysql56_temporal_format = DEFAULT */",
        );
        test(&server);
    };
    thread::scope(|scope| {
        for &version in versions {
            let thread = thread::Builder::new().name(format!("{version:?}"));
            thread.spawn_scoped(scope, move || run(version)).unwrap();
        }
    });
}
