//! `unstale check`: tries everything that start-up would, and shows what the rules claim.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use unstale_ingest::inspect;
use unstale_schemas::mapping::{Inventory, Mappings, Mode, Rule};
use unstale_schemas::plan::{Planner, Reach, Sink};
use unstale_transport::Log;

use super::output::{counted, is_closed_pipe, say};
use crate::mapping_files::{self, Problems};
use crate::settings::Settings;
use crate::verify::writable;

const FEW_TABLES: usize = 10;

/// Goes on after a failure, so that one run shows them all.
#[derive(Default)]
struct Report {
    failures: Vec<String>,
}

impl Report {
    fn add(&mut self, subject: &str, outcome: Result<String, impl Display>) -> Result<()> {
        match outcome {
            Ok(finding) => line(format!("ok      {subject}: {finding}")),
            Err(error) => {
                let cause = error.to_string();
                let cause = cause
                    .strip_prefix(&format!("{subject}: "))
                    .unwrap_or(&cause);
                self.failures.push(format!("{subject}: {cause}"));
                line(format!("FAILED  {subject}: {cause}"))
            }
        }
    }
}

/// The exit status is the verdict, even if nobody reads to the end.
fn line(text: String) -> Result<()> {
    say(text).or_else(|error| {
        if is_closed_pipe(&error) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

pub async fn run(settings: &Settings, lists_all: bool) -> Result<()> {
    let mappings = mapping_files::load(settings)?;
    let mut report = Report::default();
    let log = check_log(settings, &mut report).await?;
    check_caches(settings, &mappings, &mut report).await?;
    let inventories = check_sources(settings, &mappings, log.as_ref(), &mut report).await?;
    if inventories.len() == settings.sources.len() {
        Problems::refuse(mappings.verify(&inventories))?;
        let most = if lists_all { usize::MAX } else { FEW_TABLES };
        show_rules(&mappings, &inventories, most)?;
    }
    if !report.failures.is_empty() {
        bail!("not ready to run: {}", report.failures.join(" | "));
    }
    line(String::new())?;
    line("ready to run".to_owned())
}

async fn check_log(settings: &Settings, report: &mut Report) -> Result<Option<Log>> {
    let attached = settings.attach().await;
    let finding = match &attached {
        Ok(Some(_)) => Ok("holds the state of an earlier run"),
        Ok(None) => Ok("will be set up at the first start"),
        Err(error) => Err(error),
    };
    let dir = &settings.state_dir;
    match &settings.kafka {
        Some(kafka) => {
            let place = format!("{} at {}", kafka.topic, kafka.brokers);
            report.add("Kafka", finding.map(|finding| format!("{place} {finding}")))?;
            report.add(
                "state_dir",
                writable(dir).map(|()| format!("{} is writable", dir.display())),
            )?;
        }
        None => {
            let finding = finding.map_err(|error| anyhow!("{error}"));
            let finding = writable(dir).and(finding);
            report.add(
                "state_dir",
                finding.map(|finding| format!("{} {finding}", dir.display())),
            )?;
        }
    }
    Ok(attached.unwrap_or_default())
}

async fn check_caches(settings: &Settings, mappings: &Mappings, report: &mut Report) -> Result<()> {
    let probes = settings
        .caches
        .iter()
        .map(|it| unstale_worker::probe(&it.options, mappings));
    for (cache, outcome) in settings.caches.iter().zip(join_all(probes).await) {
        let outcome = match (outcome, &cache.served) {
            (Ok(nodes), None) => Ok(nodes.join(", ")),
            (Ok(nodes), Some(_)) => Ok(format!(
                "{} already answers where `run` serves",
                nodes.join(", ")
            )),
            (Err(error), Some(config)) if error.is_outage() => {
                Ok(format!("`run` will serve it on port {}", config.port))
            }
            (Err(error), _) => Err(error),
        };
        report.add(&format!("cache `{}`", cache.options.name), outcome)?;
    }
    Ok(())
}

async fn check_sources(
    settings: &Settings,
    mappings: &Mappings,
    log: Option<&Log>,
    report: &mut Report,
) -> Result<Vec<Inventory>> {
    let answers = join_all(settings.sources.iter().map(|it| inspect(it, mappings, log))).await;
    let mut inventories = Vec::new();
    for (source, answer) in settings.sources.iter().zip(answers) {
        let finding = format!("{} has the grants and binlog settings", source.server);
        report.add(
            &format!("source `{}`", source.name),
            answer.as_ref().map(|_| finding),
        )?;
        inventories.extend(answer);
    }
    Ok(inventories)
}

/// The shapes of key that a sweep of one table would delete, by the index of the rule.
#[derive(Default)]
struct Claims(BTreeMap<usize, Vec<String>>);

impl Sink for Claims {
    fn key(&mut self, rule: &Rule, key: &[u8]) {
        let shape = unstale_schemas::pattern::printable(key);
        self.0.entry(rule.index).or_default().push(shape);
    }

    fn pattern(&mut self, rule: &Rule, reach: Reach<'_>) {
        self.0
            .entry(rule.index)
            .or_default()
            .push(reach.pattern.to_string());
    }
}

fn show_rules(mappings: &Mappings, inventories: &[Inventory], most: usize) -> Result<()> {
    let mut matches = vec![Vec::new(); mappings.rules().len()];
    for Inventory { source, tables, .. } in inventories {
        for table in tables {
            let mut claims = Claims::default();
            Planner::new(mappings).table(source, table, |_| true, &mut claims);
            let name = match inventories.len() {
                1 => table.name.to_string(),
                _ => format!("{} in `{source}`", table.name),
            };
            for (rule, shapes) in claims.0 {
                matches[rule].push((name.clone(), shapes));
            }
        }
    }
    for (rule, tables) in mappings.rules().iter().zip(matches) {
        line(String::new())?;
        show_rule(rule, tables, most)?;
    }
    Ok(())
}

fn show_rule(rule: &Rule, mut tables: Vec<(String, Vec<String>)>, most: usize) -> Result<()> {
    let shadow = if rule.mode == Mode::Shadow {
        ", in shadow mode"
    } else {
        ""
    };
    line(format!(
        "rule {} matches {}{shadow}",
        rule.name,
        counted(tables.len(), "table")
    ))?;
    tables.sort();
    let hidden = tables.len().saturating_sub(most);
    // Tables that claim the same keys, as shards do, are shown together.
    for alike in tables[..tables.len() - hidden].chunk_by(|a, b| a.1 == b.1) {
        for (name, _) in alike {
            line(format!("  table   {name}"))?;
        }
        for shape in &alike[0].1 {
            line(format!("  claims  {shape}"))?;
        }
    }
    if hidden > 0 {
        line(format!("  and {hidden} more, which --all lists"))?;
    }
    for pattern in &rule.keep {
        line(format!("  keeps   {pattern}"))?;
    }
    Ok(())
}
