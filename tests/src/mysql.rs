//! MySQL and MariaDB servers, and their replicas.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use mysql_async::{Opts, OptsBuilder};
use tempfile::TempDir;

use crate::install::{copy_directory, debian_command, install, output_of, prepared};
use crate::ports::free_port;
use crate::process::Process;
use crate::reaper::scratch;
use crate::sql::Session;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MySqlVersion {
    V8_0,
    V8_4,
    V9,
    MariaDb,
}

impl MySqlVersion {
    pub const ALL: [Self; 4] = [Self::V8_0, Self::V8_4, Self::V9, Self::MariaDb];

    fn name(self) -> &'static str {
        match self {
            Self::V8_0 => "mysql-8.0",
            Self::V8_4 => "mysql-8.4",
            Self::V9 => "mysql-9",
            Self::MariaDb => "mariadb-10.11",
        }
    }

    /// The server with stock behaviour, and a small footprint.
    fn server(self, prefix: &Path, data: &Path) -> Command {
        let (mut command, flags): (_, &[&str]) = if self == Self::MariaDb {
            let flags = &[
                "--log-bin=binlog",
                "--binlog-format=ROW",
                "--innodb-log-file-size=16M",
            ];
            (debian_command(prefix, "usr/sbin/mariadbd"), flags)
        } else {
            let flags = &[
                "--loose-mysqlx=OFF",
                "--character-set-server=utf8mb4",
                "--innodb-redo-log-capacity=16M",
                // Its threads spin, which starves a small machine.
                "--innodb-log-writer-threads=OFF",
            ];
            (Command::new(prefix.join("bin/mysqld")), flags)
        };
        command.args(self.place(prefix, data)).args(flags);
        command.args(["--performance-schema=OFF", "--innodb-use-native-aio=OFF"]);
        command
    }

    fn place(self, prefix: &Path, data: &Path) -> Vec<String> {
        let mut flags = vec!["--no-defaults".to_owned()];
        flags.push(format!("--datadir={}", data.display()));
        if self == Self::MariaDb {
            flags.push(format!("--basedir={}/usr", prefix.display()));
        }
        if fs::metadata(data).unwrap().uid() == 0 {
            flags.push("--user=root".into());
        }
        flags
    }

    fn initialize(self, prefix: &Path, data: &Path) {
        if self == Self::MariaDb {
            let mut command = debian_command(prefix, "usr/bin/mariadb-install-db");
            output_of(command.args(self.place(prefix, data)).args([
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--innodb-log-file-size=16M",
            ]));
        } else {
            output_of(self.server(prefix, data).arg("--initialize-insecure"));
            // Each copy must make its own server UUID.
            fs::remove_file(data.join("auto.cnf")).unwrap();
        }
    }
}

/// A server with a row-format binlog, `root` without a password, and a least-privileged account.
pub struct MySql {
    process: Process,
    version: MySqlVersion,
    port: u16,
    directory: TempDir,
}

impl MySql {
    /// The account that has only REPLICATION SLAVE, REPLICATION CLIENT and SELECT.
    pub const USER: &str = "unstale";
    pub const PASSWORD: &str = "binlog-secret";

    /// Flags that turn GTIDs on in MySQL 8.
    pub const GTIDS: &[&str] = &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

    /// A stock server for all tests of this process. Give each test its own database.
    pub fn shared(version: MySqlVersion) -> &'static Self {
        static SERVERS: [OnceLock<MySql>; 4] = [const { OnceLock::new() }; 4];
        SERVERS[version as usize].get_or_init(|| Self::start(version, &[]))
    }

    /// A private server. `flags` come last on its command line, so they win.
    pub fn start(version: MySqlVersion, flags: &[&str]) -> Self {
        let prefix = install(version.name());
        let empty = prepared(&prefix, "empty", |data| version.initialize(&prefix, data));
        let (directory, port) = (scratch(version.name()), free_port());
        let data = directory.path().join("data");
        copy_directory(&empty, &data);

        let socket = directory.path().join("socket");
        let mut command = version.server(&prefix, &data);
        command
            .args(["--bind-address=127.0.0.1", "--relay-log=relay"])
            .arg(format!("--port={port}"))
            .arg(format!("--server-id={port}"))
            .arg(format!("--socket={}", socket.display()))
            .arg(format!("--tmpdir={}", directory.path().display()))
            .args(flags);
        let is_ready = move |_: &Process| Session::connect(over_socket(&socket)).is_ok();
        let server = Self {
            process: Process::start(version.name(), command, is_ready),
            version,
            port,
            directory,
        };
        server.execute(&format!(
            "SET sql_log_bin = 0;
             CREATE USER {user} IDENTIFIED BY '{password}';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO {user}",
            user = Self::USER,
            password = Self::PASSWORD,
        ));
        server
    }

    /// A server that replays this one's binlog from its start, and logs it again.
    /// It is given this server's GTID mode.
    pub fn replica(&self, flags: &[&str]) -> Self {
        let inherited = match self.version {
            MySqlVersion::MariaDb => &["--log-slave-updates"],
            _ if self.has_mysql_gtids() => Self::GTIDS,
            _ => &["--gtid-mode=OFF"],
        };
        let replica = Self::start(self.version, &[inherited, flags].concat());
        replica.follow(self);
        replica
    }

    /// Makes this server a replica of `source`.
    pub fn follow(&self, source: &Self) {
        let port = source.port;
        let change = if self.version == MySqlVersion::MariaDb {
            format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port},
                 MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = current_pos"
            )
        } else {
            format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port},
                 SOURCE_USER = 'root', SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400,
                 SOURCE_AUTO_POSITION = {}",
                u8::from(self.has_mysql_gtids())
            )
        };
        self.execute(&format!("STOP REPLICA; {change}; START REPLICA"));
    }

    pub fn version(&self) -> MySqlVersion {
        self.version
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// The URL of [`USER`](Self::USER), with its password.
    pub fn url(&self) -> String {
        let (user, password) = (Self::USER, Self::PASSWORD);
        format!("mysql://{user}:{password}@127.0.0.1:{}", self.port)
    }

    /// How `root` connects, for a test that wants its own `mysql_async::Conn`.
    pub fn root(&self) -> Opts {
        over_socket(&self.directory.path().join("socket"))
    }

    /// A new connection as `root`.
    pub fn session(&self) -> Session {
        Session::connect(self.root()).expect("the server accepts root")
    }

    /// Runs statements as `root` on a connection of their own.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    /// The first column of the first row.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.session().value(sql)
    }

    fn has_mysql_gtids(&self) -> bool {
        self.value("SELECT @@gtid_mode") == "ON"
    }
}

/// The socket works whatever the server demands of TCP clients.
fn over_socket(socket: &Path) -> Opts {
    OptsBuilder::default()
        .user(Some("root"))
        .socket(socket.to_str())
        .max_allowed_packet(Some(1 << 30))
        .into()
}

impl Deref for MySql {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
