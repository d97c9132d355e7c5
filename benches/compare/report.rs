//! Figures as Markdown tables, printed a row at a time, and the scores that go into the summary.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

static FINDINGS: LazyLock<Mutex<Findings>> = LazyLock::new(Mutex::default);
/// The next table's heading, which waits for its first row, since every load may be left out.
static HEADING: Mutex<String> = Mutex::new(String::new());
static HAS_ROWS: AtomicBool = AtomicBool::new(false);

/// What one part adds to the summary.
#[derive(Default, Deserialize, Serialize)]
pub struct Findings {
    pub scores: Vec<Score>,
    pub peaks: Peaks,
}

#[derive(Deserialize, Serialize)]
pub struct Score {
    pub work: String,
    pub peer: String,
    pub target: Option<f64>,
    pub ratios: Vec<f64>,
    /// The `--scale` of its run.
    pub scale: f64,
}

impl Score {
    pub fn new(work: &str, peer: &str, target: impl Into<Option<f64>>, ratios: &[f64]) -> Self {
        Self {
            work: work.to_owned(),
            peer: peer.to_owned(),
            target: target.into(),
            // JSON has no infinity.
            ratios: ratios.iter().map(|ratio| ratio.min(1e6)).collect(),
            scale: 1.0,
        }
    }

    pub fn ratio(&self) -> f64 {
        median(&self.ratios)
    }

    pub fn is_missed(&self) -> bool {
        self.target.is_some_and(|target| self.ratio() < target)
    }
}

/// The most resident memory of reader plus worker, and of Debezium.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Peaks {
    pub ours_bytes: u64,
    pub debezium_bytes: u64,
}

impl Peaks {
    pub fn max_each(self, other: Self) -> Self {
        Self {
            ours_bytes: self.ours_bytes.max(other.ours_bytes),
            debezium_bytes: self.debezium_bytes.max(other.debezium_bytes),
        }
    }
}

/// Adds a row to the summary and the chart. `work` names it, uniquely and in up to 60 characters.
///
/// `ratios` has one figure for each turn. Like `target`, each is above 1 where Unstale does better
/// than `peer`: half the memory is 2, and 10% fewer misses is 1 / 0.9.
pub fn score(work: &str, peer: &str, target: impl Into<Option<f64>>, ratios: &[f64]) {
    if !ratios.is_empty() {
        let score = Score::new(work, peer, target, ratios);
        FINDINGS.lock().unwrap().scores.push(score);
    }
}

/// Counts towards the summary's one row for the pipeline's memory.
pub fn note_peaks(peaks: Peaks) {
    let mut findings = FINDINGS.lock().unwrap();
    findings.peaks = findings.peaks.max_each(peaks);
}

/// Everything that was scored or noted since the last call.
pub fn take_findings() -> Findings {
    std::mem::take(&mut FINDINGS.lock().unwrap())
}

pub fn machine() {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors
        .lines()
        .find(|line| line.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    let cores = std::thread::available_parallelism().unwrap();
    println!("{cores} cores of {}", model.unzip().1.unwrap_or("unknown"));
}

pub fn table(title: &str, columns: &[&str]) {
    let (names, rule) = (columns.join(" | "), "---|".repeat(columns.len()));
    *HEADING.lock().unwrap() = format!("\n## {title}\n\n| {names} |\n|{rule}\n");
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    let cells = Vec::from_iter(cells).join(" | ");
    let heading = std::mem::take(&mut *HEADING.lock().unwrap());
    println!("{heading}| {name} | {cells} |");
    HAS_ROWS.store(true, Relaxed);
}

pub fn has_rows() -> bool {
    HAS_ROWS.load(Relaxed)
}

/// With thousands set apart.
pub fn count(value: f64) -> String {
    match value.round() as u64 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count((large / 1000) as f64), large % 1000),
    }
}

/// The median, and half the range as a share of it. What was not measured gives an empty cell.
pub fn spread(values: &[f64]) -> String {
    summarise(values, count)
}

/// [`spread`] for ratios.
pub fn ratios(values: &[f64]) -> String {
    summarise(values, |median| ratio(median, 1.0))
}

fn summarise(values: &[f64], text: impl Fn(f64) -> String) -> String {
    match values {
        [] => String::new(),
        [only] => text(*only),
        _ => {
            let [least, median, most] = [0.0, 0.5, 1.0].map(|at| percentile(values, at));
            format!("{} ±{:.0}%", text(median), (most - least) / median * 50.0)
        }
    }
}

/// The ratio in each turn, or none if either side did not run.
pub fn quotients(numerators: &[f64], denominators: &[f64]) -> Vec<f64> {
    let turns = numerators.iter().zip(denominators);
    turns.map(|(above, below)| above / below).collect()
}

pub fn target(ratio: f64) -> String {
    format!("{}x", (ratio * 100.0).round() / 100.0)
}

pub fn ratio(numerator: f64, denominator: f64) -> String {
    format!("{:.2}x", numerator / denominator)
}

pub fn megabytes(bytes: u64) -> String {
    count(bytes as f64 / 1e6)
}

pub fn seconds(duration: Duration) -> String {
    format!("{:.1}", duration.as_secs_f64())
}

pub fn median(values: &[f64]) -> f64 {
    percentile(values, 0.5)
}

/// `fraction` 0.5 gives the median.
pub fn percentile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}
