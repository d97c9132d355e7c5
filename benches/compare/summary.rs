//! Every part's latest scores, kept in a file each, so that parts can be run on their own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::options::Options;
use crate::report::{self, Findings, Peaks, Score};

const MEMORY_TARGET: f64 = 20.0;

fn file(directory: &Path, part: &str) -> PathBuf {
    directory.join(format!("{part}.json"))
}

/// A file that another version of the benchmark wrote counts as none.
fn load(directory: &Path, part: &str) -> Option<Findings> {
    serde_json::from_slice(&fs::read(file(directory, part)).ok()?).ok()
}

/// A whole run replaces the part's findings, and a run of some loads only their scores.
pub fn store(directory: &Path, part: &str, options: &Options, mut new: Findings) {
    if new.scores.is_empty() || !options.admits_all() {
        return;
    }
    for score in &mut new.scores {
        score.scale = options.scale;
    }
    if let Some(mut old) = load(directory, part).filter(|_| !options.wants_all()) {
        for score in new.scores {
            match old.scores.iter_mut().find(|it| it.work == score.work) {
                Some(known) => *known = score,
                None => old.scores.push(score),
            }
        }
        new.scores = old.scores;
        new.peaks = new.peaks.max_each(old.peaks);
    }
    fs::create_dir_all(directory).unwrap();
    let text = serde_json::to_vec_pretty(&new).unwrap();
    fs::write(file(directory, part), text).unwrap();
}

/// The scores of `parts` in their order. One for memory follows the parts that found peaks.
pub fn gather(directory: &Path, parts: &[String]) -> Vec<Score> {
    let (mut scores, mut peaks, mut memory_row) = (Vec::new(), Peaks::default(), None);
    let mut lacking = Vec::new();
    for part in parts {
        let Some(findings) = load(directory, part) else {
            lacking.push(part.as_str());
            continue;
        };
        scores.extend(findings.scores);
        if findings.peaks.ours_bytes > 0 {
            peaks = peaks.max_each(findings.peaks);
            memory_row = Some(scores.len());
        }
    }
    if !lacking.is_empty() {
        eprintln!(
            "The summary lacks parts that have not run: {}",
            lacking.join(", ")
        );
    }
    if let Some(row) = memory_row {
        let work = "Peak memory of reader and worker";
        let saving = peaks.debezium_bytes as f64 / peaks.ours_bytes as f64;
        let mut memory = Score::new(work, "Debezium", MEMORY_TARGET, &[saving]);
        memory.scale = scores[..row].iter().map(|it| it.scale).fold(1.0, f64::min);
        scores.insert(row, memory);
    }
    scores
}

pub fn print(scores: &[Score]) {
    let columns = ["Work", "Peer", "Target", "Measured", ""];
    report::table("Summary: a ratio above 1 favours Unstale", &columns);
    for score in scores {
        let mut measured = report::ratios(&score.ratios);
        if score.scale != 1.0 {
            measured += &format!(", at scale {}", score.scale);
        }
        let (target, verdict) = match score.target {
            Some(target) if score.is_missed() => (report::target(target), "missed"),
            Some(target) => (report::target(target), "met"),
            None => ("none".to_owned(), ""),
        };
        let cells = [score.peer.clone(), target, measured, verdict.to_owned()];
        report::row(&score.work, cells);
    }
}
