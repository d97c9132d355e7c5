//! Runs the user's notification and reconfiguration scripts.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{sleep_until, timeout};

const MOST_PENDING: usize = 256;
const MOST_RUNNING: usize = 16;
const MOST_TRIES: u32 = 10;
const LONGEST_RUN: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(30);

/// Says why a script could not be run. An empty path is no script.
pub fn check(dir: &Path, script: &str) -> Result<(), &'static str> {
    let file = dir.join(script).metadata();
    let can_run = file.is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let outcome = (script.is_empty() || can_run).then_some(());
    outcome.ok_or("the script does not exist or is not executable")
}

/// A script that has yet to succeed or be given up.
#[derive(Clone)]
pub struct Job {
    /// The script, and then its arguments.
    pub words: Vec<String>,
    pub tries: u32,
    /// While it runs.
    pub pid: Option<u32>,
    /// When it began to run, or else when it is due.
    pub at: Instant,
}

pub struct Scripts {
    dir: PathBuf,
    jobs: Mutex<BTreeMap<u64, Job>>,
    turns: Semaphore,
}

impl Scripts {
    pub fn new(dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            dir,
            jobs: Mutex::default(),
            turns: Semaphore::new(MOST_RUNNING),
        })
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.jobs.lock().values().cloned().collect()
    }

    pub fn start(self: &Arc<Self>, script: String, arguments: Vec<String>) {
        let mut jobs = self.jobs.lock();
        if jobs.len() >= MOST_PENDING {
            tracing::warn!("gave up the script {script:?}: {MOST_PENDING} others are waiting");
            return;
        }
        let number = jobs.last_key_value().map_or(0, |(last, _)| last + 1);
        let job = Job {
            words: [vec![script.clone()], arguments].concat(),
            tries: 0,
            pid: None,
            at: Instant::now(),
        };
        jobs.insert(number, job.clone());
        let scripts = self.clone();
        tokio::spawn(async move {
            if let Err(problem) = scripts.run(number, job).await {
                tracing::warn!("gave up the script {script:?}: {problem}");
            }
            scripts.jobs.lock().remove(&number);
        });
    }

    /// A script asks for another try by exiting with 1. One that is killed gets another too.
    async fn run(&self, number: u64, mut job: Job) -> Result<(), String> {
        let mut command = Command::new(self.dir.join(&job.words[0]));
        command.args(&job.words[1..]).current_dir(&self.dir);
        command.stdin(Stdio::null()).kill_on_drop(true);
        while job.tries < MOST_TRIES {
            sleep_until(job.at.into()).await;
            let _turn = self.turns.acquire().await;
            let mut child = command.spawn().map_err(|error| error.to_string())?;
            job.tries += 1;
            job.pid = child.id();
            job.at = Instant::now();
            self.jobs.lock().insert(number, job.clone());
            if let Ok(status) = timeout(LONGEST_RUN, child.wait()).await {
                match status.map_err(|error| error.to_string())?.code() {
                    Some(0) => return Ok(()),
                    Some(1) | None => {}
                    Some(code) => return Err(format!("it exited with {code}")),
                }
            }
            let pause = FIRST_RETRY * (1 << (job.tries - 1));
            job.pid = None;
            job.at = Instant::now() + pause;
            self.jobs.lock().insert(number, job.clone());
        }
        Err(format!("it was tried {MOST_TRIES} times"))
    }
}
