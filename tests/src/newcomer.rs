//! Somebody who has a database and a cache, and no settings yet.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::deployment::Outcome;
use crate::mysql::MySql;
use crate::process::Process;
use crate::reaper::scratch;

/// An empty directory to run commands in, with MySQL's password in the environment.
pub struct Newcomer {
    binary: PathBuf,
    directory: TempDir,
}

impl Newcomer {
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self {
            binary: binary.as_ref().to_owned(),
            directory: scratch("newcomer"),
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).current_dir(self.directory.path());
        command.env("MYSQL_PASSWORD", MySql::PASSWORD);
        command.env_remove("REDIS_PASSWORD");
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        let output = self.command(arguments).output().expect("the binary runs");
        Outcome {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs `init` on one database, and returns the rules that it wrote.
    #[track_caller]
    pub fn init(&self, mysql: &MySql, database: &str, cache_url: &str) -> String {
        let source = format!("{}/{database}", mysql.url());
        let outcome = self.run(&["init", "--source", &source, "--cache", cache_url]);
        assert!(outcome.status.success(), "{outcome:#?}");
        self.read("schemas/draft.toml")
    }

    /// Starts `unstale run`, and waits until it is ready.
    pub fn start(&self) -> Process {
        let is_ready = |it: &Process| it.log().lines().any(|line| line.ends_with(" ready"));
        Process::start("unstale run", self.command(&["run"]), is_ready)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}
