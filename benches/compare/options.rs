//! The options that every part follows.

use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// The build of Unstale to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_unstale"), hide_default_value = true)]
    pub binary: PathBuf,
    /// Multiplies sizes and durations; 0.05 makes a quick trial whose figures mean little
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,
    /// Measures only the loads whose name has these phrases, such as 'GET, depth 16'. May be repeated
    #[arg(long, value_name = "PHRASES")]
    only: Vec<String>,
    /// Runs only the contenders whose name has these phrases, such as 'Unstale, Kafka', and keeps
    /// no scores. May be repeated
    #[arg(long, value_name = "PHRASES")]
    contender: Vec<String>,
}

impl Options {
    pub fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    pub fn scaled_ms(&self, milliseconds: usize) -> Duration {
        Duration::from_millis(self.scaled(milliseconds) as u64)
    }

    /// Whether `--only` lets this load or shape be measured.
    pub fn wants(&self, load: &str) -> bool {
        selects(&self.only, load)
    }

    /// Whether `--contender` lets this one run.
    pub fn admits(&self, contender: &str) -> bool {
        selects(&self.contender, contender)
    }

    pub fn wants_all(&self) -> bool {
        self.only.is_empty()
    }

    pub fn admits_all(&self) -> bool {
        self.contender.is_empty()
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok();
    let number = number.filter(|it: &f64| it.is_finite() && *it > 0.0);
    number.ok_or("it must be a number above 0")
}

/// Phrases match whole words in any letter case, so `depth 1` does not select `depth 16`.
fn selects(choices: &[String], name: &str) -> bool {
    let padded = |text: &str| {
        let words = text.split([' ', ',', ':']).filter(|it| !it.is_empty());
        format!(" {} ", Vec::from_iter(words).join(" ")).to_lowercase()
    };
    let name = padded(name);
    let fits = |choice: &String| choice.split(',').all(|it| name.contains(&padded(it)));
    choices.is_empty() || choices.iter().any(fits)
}
