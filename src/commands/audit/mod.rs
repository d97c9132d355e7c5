//! `unstale audit`: compares a sample of cached values with their rows. It changes nothing.
//!
//! A value that differs may be about to be deleted. It is stale only if it is still there, the
//! same and still wrong, half way through a wait and at its end.

mod report;
mod verdict;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::info;
use unstale_ingest::Outline;
use unstale_schemas::mapping::{Mappings, Mode};
use unstale_schemas::problem::nearest;
use unstale_worker::{Cached, Sampler};

use super::output::{Output, counted, unless_closed};
use crate::arguments::AuditArguments;
use crate::census::claims::{Claims, Place};
use crate::census::evidence::Strength;
use crate::census::inquiry::Inquiry;
use crate::census::schema::{Schema, Subject};
use crate::census::shape::Shape;
use crate::census::value::Content;
use crate::census::words::plain;
use crate::census::{grounds, grouping};
use crate::mapping_files::{self, Problems};
use crate::settings::Settings;
use report::{Label, Report};
use verdict::{Route, Verdict, judge};

const SAMPLING_TIME: Duration = Duration::from_secs(30);
/// Only this many values are in memory at once.
const VALUES_AT_ONCE: usize = 64;

/// A key, and its ways to a row, each with the group that it would count in.
struct Case<'a> {
    sampler: &'a Sampler,
    db: u32,
    key: Vec<u8>,
    routes: Vec<Route<'a>>,
    labels: Vec<Label>,
}

struct Suspect<'a> {
    case: Case<'a>,
    digest: u64,
    route: usize,
    verdict: Verdict,
}

struct Audit<'a> {
    claims: &'a Claims<'a>,
    /// For each claim, its tables, by layout.
    subjects: &'a [Vec<Subject<'a>>],
    inquiry: Inquiry<'a>,
    ignored: &'a [String],
    suspects: Vec<Suspect<'a>>,
    forbidden: usize,
    report: Report,
}

pub async fn run(settings: &Settings, arguments: AuditArguments, output: Output) -> Result<()> {
    let mappings = mapping_files::load(settings)?;
    let (surveys, outlines) = grounds::survey(&settings.sources).await?;
    let inventories = grounds::inventories(&settings.sources, &outlines, &mappings);
    Problems::refuse(mappings.verify(&inventories))?;
    require_columns(&arguments.ignored, &outlines)?;
    let (claims, schema) = (Claims::new(&mappings, &inventories), Schema::new(&outlines));
    let subjects = subjects(&claims, &outlines);
    let mut samplers = Vec::new();
    for cache in &settings.caches {
        samplers.push(Sampler::connect(&cache.options).await?);
    }
    let mut audit = Audit {
        claims: &claims,
        subjects: &subjects,
        inquiry: Inquiry {
            schema: &schema,
            surveys,
        },
        ignored: &arguments.ignored,
        suspects: Vec::new(),
        forbidden: 0,
        report: Report::default(),
    };
    for (cache, sampler) in settings.cache_names.iter().zip(&samplers) {
        audit
            .visit(&mappings, cache, sampler, arguments.sample)
            .await?;
    }
    audit.recheck(arguments.wait).await?;
    audit.inquiry.close().await;
    let report = audit.report;
    unless_closed(output.give(&report, || report.lines()))?;
    match (report.stale, audit.forbidden) {
        (0, 0) if report.compared == 0 && report.sampled > 0 => {
            bail!("nothing was compared: no sampled key holds one row as JSON or as a hash")
        }
        (0, 0) => Ok(()),
        (0, keys) => bail!(
            "{} may not be read; allow the cache's account +type +getrange +hscan on them",
            counted(keys, "key")
        ),
        (stale, _) => bail!("found {}", counted(stale, "stale value")),
    }
}

fn require_columns(names: &[String], outlines: &[Vec<Outline>]) -> Result<()> {
    let columns = outlines.iter().flatten().flat_map(|it| &it.table.columns);
    let columns = columns.map(|it| it.name.as_str());
    for name in names {
        if !columns.clone().any(|it| plain(it) == plain(name)) {
            match nearest(name, columns) {
                Some(meant) => {
                    bail!("--ignore: there is no column `{name}`; did you mean `{meant}`?")
                }
                None => bail!("--ignore: no table has a column `{name}`"),
            }
        }
    }
    Ok(())
}

fn subjects<'a>(claims: &Claims, outlines: &'a [Vec<Outline>]) -> Vec<Vec<Subject<'a>>> {
    let mut by_name = HashMap::new();
    for (source, outlines) in outlines.iter().enumerate() {
        by_name.extend(outlines.iter().map(|it| ((source, &it.table.name), it)));
    }
    let mut all = Vec::new();
    for claim in &claims.all {
        let mut subjects = Vec::<Subject>::new();
        for &(source, table) in &claim.tables {
            let outline = by_name[&(source, &table.name)];
            let is_alike =
                |it: &&mut Subject| it.source == source && it.table().columns == table.columns;
            match subjects.last_mut().filter(is_alike) {
                Some(subject) => subject.members.push(outline),
                None => subjects.push(Subject::single(source, outline)),
            }
        }
        all.push(subjects);
    }
    all
}

impl<'a> Audit<'a> {
    async fn visit(
        &mut self,
        mappings: &Mappings,
        cache: &str,
        sampler: &'a Sampler,
        most: usize,
    ) -> Result<()> {
        for (db, sample) in sampler.sample(most, SAMPLING_TIME).await? {
            let home = sampler.db();
            let place = Place { cache, db, home };
            if !place.is_in_use(mappings) {
                continue;
            }
            self.report.sampled += sample.keys.len();
            let keys = sample.keys.iter().map(Vec::as_slice);
            let (ruled, strays): (Vec<_>, Vec<_>) =
                keys.partition(|key| self.claims.at(place, key).next().is_some());
            for keys in ruled.chunks(VALUES_AT_ONCE) {
                let cases = keys.iter().map(|key| self.ruled_case(sampler, place, key));
                self.examine(cases.collect()).await?;
            }
            let schema = self.inquiry.schema;
            for shape in grouping::group(strays, |word| schema.is_name(word)) {
                if shape.state_word().is_none() {
                    self.examine_strays(sampler, place, &shape).await?;
                }
            }
        }
        Ok(())
    }

    fn ruled_case(&self, sampler: &'a Sampler, place: Place, key: &[u8]) -> Case<'a> {
        let mut case = Case::new(sampler, place, key);
        for index in self.claims.fitting(key) {
            let claim = &self.claims.all[index];
            if !claim.may_hold_a_row() || !place.is_reached_by(claim.rule) || claim.rule.keeps(key)
            {
                continue;
            }
            for subject in &self.subjects[index] {
                if let Some(route) = Route::by_rule(subject, claim.rule, claim.template, key) {
                    case.add(place, claim.template.as_str().to_owned(), route);
                }
            }
        }
        case
    }

    async fn examine_strays(
        &mut self,
        sampler: &'a Sampler,
        place: Place<'_>,
        shape: &Shape<'_>,
    ) -> Result<()> {
        let mut ties = self.inquiry.examine(sampler, place.db, shape).await?.ties;
        ties.retain(|tie| tie.strength >= Strength::Named && tie.anchor.is_unique);
        let case = |index: usize| {
            let mut case = Case::new(sampler, place, shape.members[index].key);
            for tie in &ties {
                let member = &tie.shape.members[index];
                let pairs = tie.anchor.pairs.iter();
                let route = Route {
                    parts: pairs
                        .map(|it| (it.1, member.value(it.0).to_vec(), None))
                        .collect(),
                    subject: tie.subject,
                    rule: None,
                };
                case.add(place, tie.shape.to_string(), route);
            }
            case
        };
        let indexes = Vec::from_iter(0..shape.members.len());
        for chunk in indexes.chunks(VALUES_AT_ONCE) {
            self.examine(chunk.iter().copied().map(case).collect())
                .await?;
        }
        Ok(())
    }

    /// The cases are of one database.
    async fn examine(&mut self, mut cases: Vec<Case<'a>>) -> Result<()> {
        cases.retain(|case| !case.routes.is_empty());
        let Some(Case { sampler, db, .. }) = cases.first() else {
            return Ok(());
        };
        let keys: Vec<_> = cases.iter().map(|it| it.key.as_slice()).collect();
        let values = sampler.read(*db, &keys).await?;
        for (case, value) in cases.into_iter().zip(values) {
            self.forbidden += usize::from(value == Cached::Forbidden);
            // A shape that has no rule is worth knowing of, even if its values cannot be compared.
            if case.labels[0].rule.is_none() {
                self.report
                    .groups
                    .entry(case.labels[0].clone())
                    .or_default();
            }
            let Some((route, verdict)) = self.judge(&case, &value).await? else {
                continue;
            };
            self.report.compared += 1;
            self.report
                .groups
                .entry(case.labels[route].clone())
                .or_default()
                .compared += 1;
            if verdict != Verdict::Fresh {
                self.suspects.push(Suspect {
                    digest: digest(&value),
                    case,
                    route,
                    verdict,
                });
            }
        }
        Ok(())
    }

    async fn judge(&mut self, case: &Case<'_>, value: &Cached) -> Result<Option<(usize, Verdict)>> {
        match Content::of(value) {
            Some(content) => judge(&mut self.inquiry, &case.routes, &content, self.ignored).await,
            None => Ok(None),
        }
    }

    async fn recheck(&mut self, wait: Duration) -> Result<()> {
        let count = self.suspects.len();
        if count > 0 {
            info!(
                values = count,
                ?wait,
                "some values differ from their rows; waiting to look again"
            );
        }
        for _ in 0..2 {
            if !self.suspects.is_empty() {
                tokio::time::sleep(wait / 2).await;
            }
            for mut suspect in std::mem::take(&mut self.suspects) {
                let Case {
                    sampler, db, key, ..
                } = &suspect.case;
                let value = sampler.read(*db, &[key]).await?.remove(0);
                if digest(&value) == suspect.digest
                    && let Some((_, verdict)) = self.judge(&suspect.case, &value).await?
                    && verdict != Verdict::Fresh
                {
                    suspect.verdict = verdict;
                    self.suspects.push(suspect);
                }
            }
        }
        self.report.in_flight = count - self.suspects.len();
        for Suspect {
            mut case,
            route,
            verdict,
            ..
        } in self.suspects.drain(..)
        {
            self.report
                .add_stale(case.labels.swap_remove(route), &case.key, verdict);
        }
        Ok(())
    }
}

impl<'a> Case<'a> {
    fn new(sampler: &'a Sampler, place: Place, key: &[u8]) -> Self {
        Self {
            sampler,
            db: place.db,
            key: key.to_vec(),
            routes: Vec::new(),
            labels: Vec::new(),
        }
    }

    fn add(&mut self, place: Place, keys: String, route: Route<'a>) {
        self.labels.push(Label {
            cache: place.cache.to_owned(),
            db: place.db,
            keys,
            table: match route.rule {
                Some(rule) => rule.table.get_ref().as_str().to_owned(),
                None => route.subject.pattern.clone(),
            },
            rule: route.rule.map(|it| it.name.clone()),
            is_shadow: route.rule.is_some_and(|it| it.mode == Mode::Shadow),
        });
        self.routes.push(route);
    }
}

fn digest(value: &Cached) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
