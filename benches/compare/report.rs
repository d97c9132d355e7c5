//! Figures as Markdown tables, printed a row at a time.

use std::time::Duration;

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
    println!("\n## {title}\n\n| {} |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}

/// With thousands set apart.
pub fn count(value: f64) -> String {
    match value.round() as u64 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count((large / 1000) as f64), large % 1000),
    }
}

/// The median, and half the range as a share of it.
pub fn spread(values: &[f64]) -> String {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|at| percentile(values, at));
    format!("{} ±{:.0}%", count(median), (most - least) / median * 50.0)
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

/// `fraction` 0.5 gives the median.
pub fn percentile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}
