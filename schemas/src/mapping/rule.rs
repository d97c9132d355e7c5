//! One `[[rule]]` of a mapping file: how it is written, and what it means.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::TablePattern;
use super::action::{Action, Bloom, BloomText, FieldText, PublishText};
use super::compiler::{Compiler, wrapping};
use super::condition::Test;
use super::lookup::{Lookup, LookupText};
use super::mirror::{Mirror, MirrorText};
use crate::duration::parse_duration;
use crate::guard::Protection;
use crate::pattern::Pattern;
use crate::problem::{Problem, SourceFile};
use crate::table::{Column, digest, same_name};
use crate::template::{KeyTemplate, Wrapping};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Live,
    /// Count and log, and delete nothing.
    Shadow,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleText {
    table: Spanned<String>,
    name: Option<String>,
    source: Option<Spanned<String>>,
    prefix: Option<Spanned<String>>,
    encode: Option<Spanned<String>>,
    #[serde(default)]
    delete: Vec<Spanned<String>>,
    when_changed: Option<Spanned<Vec<Spanned<String>>>>,
    ignore_changes: Option<Spanned<Vec<Spanned<String>>>>,
    cache: Option<Spanned<String>>,
    db: Option<u32>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    keep: Vec<String>,
    #[serde(default)]
    claims_database: bool,
    sweep_on_swap: Option<bool>,
    guard: Option<bool>,
    ttl_jitter: Option<Spanned<f64>>,
    max_ttl: Option<Spanned<String>>,
    grace: Option<Spanned<String>>,
    max_staleness: Option<Spanned<String>>,
    #[serde(default)]
    delete_field: Vec<FieldText>,
    #[serde(default)]
    publish: Vec<PublishText>,
    #[serde(default)]
    r#where: BTreeMap<String, Spanned<toml::Value>>,
    lookup: Option<LookupText>,
    mirror: Option<MirrorText>,
    bloom: Option<BloomText>,
}

/// A column whose values the rule needs from each change.
#[derive(Debug)]
pub(super) struct Input {
    pub name: String,
    /// The separators at which a sweep takes its values to stop.
    pub stops: Vec<u8>,
    /// It is in a template, where a lookup may be what gives it.
    pub is_templated: bool,
    span: Range<usize>,
}

/// Which updates a rule acts on.
#[derive(Debug)]
pub(super) enum Condition {
    Always,
    WhenChanged(Vec<Spanned<String>>),
    IgnoreChanges(Vec<Spanned<String>>),
}

#[derive(Debug)]
pub struct Rule {
    /// Its place among all the rules of its [`Mappings`](super::Mappings).
    pub index: usize,
    /// Names its mirror or filter in work that is queued, whichever process and file it is read by.
    pub id: u64,
    /// For logs and metrics: its `name`, or else its table.
    pub name: String,
    pub table: Spanned<TablePattern>,
    /// `None` means every source.
    pub source: Option<Spanned<String>>,
    /// `None` means every cache.
    pub cache: Option<Spanned<String>>,
    /// `None` means the database in the cache's URL.
    pub db: Option<u32>,
    pub mode: Mode,
    /// The keys that it deletes.
    pub templates: Vec<Spanned<KeyTemplate>>,
    pub actions: Vec<Action>,
    /// Its `where`.
    pub tests: Vec<Test>,
    pub lookup: Option<Lookup>,
    /// Keys that fit a template and are not the rule's all the same.
    pub keep: Vec<Pattern>,
    pub sweeps_on_swap: bool,
    pub protection: Protection,
    pub(super) condition: Condition,
    pub(super) file: SourceFile,
    inputs: Vec<Input>,
}

impl Rule {
    pub(super) fn compile(
        text: RuleText,
        index: usize,
        shared: &Wrapping,
        file: &SourceFile,
    ) -> Result<Self, Problem> {
        let table = TablePattern::parse(text.table.get_ref())
            .map_err(|error| file.problem(text.table.span(), error.to_string()))?;
        let compiler = &Compiler {
            file,
            table: &table,
            wrapping: wrapping(&text.prefix, &text.encode, shared, file)?,
            claims_database: text.claims_database,
        };
        let templates = text.delete.iter().map(|template| compiler.key(template));
        let tests = (text.r#where.iter()).map(|(name, it)| Test::compile(name.clone(), it, file));
        let lookup = text.lookup.as_ref().map(|it| Lookup::compile(it, compiler));
        let keep = text.keep.iter().map(|glob| Pattern::from_glob(glob));
        let mut rule = Self {
            index,
            id: 0,
            templates: templates.collect::<Result<_, _>>()?,
            actions: text.actions(compiler)?,
            tests: tests.collect::<Result<_, _>>()?,
            lookup: lookup.transpose()?,
            keep: keep.map(|it| compiler.wrapping.around(it)).collect(),
            protection: text.protection(file)?,
            name: text.name.unwrap_or_else(|| table.as_str().to_owned()),
            table: Spanned::new(text.table.span(), table),
            source: text.source,
            cache: text.cache,
            db: text.db,
            mode: text.mode,
            sweeps_on_swap: text.sweep_on_swap.unwrap_or(true),
            condition: compile_condition(text.when_changed, text.ignore_changes, file)?,
            file: file.clone(),
            inputs: Vec::new(),
        };
        (rule.id, rule.inputs) = (rule.find_id(), rule.find_inputs());
        rule.misuse().map_or(Ok(rule), Err)
    }

    fn find_id(&self) -> u64 {
        let Some((key, member)) = self.copy().map(Action::templates) else {
            return 0;
        };
        let texts = [Some(key), member].map(|it| Some(it?.get_ref().as_str()));
        let names = [&self.source, &self.cache].map(|it| Some(it.as_ref()?.get_ref()));
        digest(&(self.table.get_ref().as_str(), names, self.db, texts))
    }

    fn find_inputs(&self) -> Vec<Input> {
        let mut templates = Vec::from_iter(self.templates.iter().map(|it| (it, true)));
        for action in &self.actions {
            let (key, argument) = action.templates();
            let is_swept = matches!(action, Action::DeleteField { .. } | Action::Mirror(_));
            templates.extend([key].into_iter().chain(argument).map(|it| (it, is_swept)));
        }
        let plain = |name: &str, span| Input {
            name: name.to_owned(),
            stops: Vec::new(),
            is_templated: false,
            span,
        };
        let mut inputs = Vec::new();
        for (template, is_swept) in templates {
            inputs.extend(template.get_ref().placeholders().iter().map(|it| Input {
                stops: if is_swept {
                    it.stops.clone()
                } else {
                    Vec::new()
                },
                is_templated: true,
                ..plain(&it.name, template.span())
            }));
        }
        inputs.extend(
            self.tests
                .iter()
                .map(|it| plain(&it.column, it.span.clone())),
        );
        if let Some(Lookup { query, .. }) = &self.lookup {
            inputs.extend(
                query
                    .get_ref()
                    .parameters()
                    .map(|it| plain(it, query.span())),
            );
        }
        inputs.retain(|input| !self.table.get_ref().has_capture(&input.name));
        inputs
    }

    /// Settings that are each right, and make no sense together.
    fn misuse(&self) -> Option<Problem> {
        let jobs = [
            self.mirror().is_some(),
            self.bloom().is_some(),
            self.lookup.is_some(),
        ];
        let (cause, mend) = if self.templates.is_empty() && self.actions.is_empty() {
            let mend = r#"list its keys, as in `delete = ["product:{id}"]`"#;
            ("this rule deletes nothing".to_owned(), mend)
        } else if jobs.into_iter().filter(|&it| it).count() > 1 {
            let cause = "a rule takes only one of `mirror`, `bloom` and `lookup`";
            (cause.to_owned(), "give each a [[rule]] of its own")
        } else {
            let option = self
                .protection
                .server_option()
                .filter(|_| self.templates.is_empty())?;
            (
                format!("`{option}` is for the keys of `delete`"),
                "remove it",
            )
        };
        Some(self.file.problem(self.table.span(), cause).with_help(mend))
    }

    /// Its mirror or its Bloom filter.
    pub fn copy(&self) -> Option<&Action> {
        let mut actions = self.actions.iter();
        actions.find(|action| matches!(action, Action::Mirror(_) | Action::Bloom(_)))
    }

    pub fn mirror(&self) -> Option<&Mirror> {
        self.actions.iter().find_map(|action| match action {
            Action::Mirror(mirror) => Some(&**mirror),
            _ => None,
        })
    }

    pub fn bloom(&self) -> Option<&Bloom> {
        self.actions.iter().find_map(|action| match action {
            Action::Bloom(bloom) => Some(bloom),
            _ => None,
        })
    }

    /// Whether a worker needs an account in MySQL for it.
    pub fn reads_database(&self) -> bool {
        self.lookup.is_some() || self.copy().is_some()
    }

    /// Where it is written, as `file:line`.
    pub fn location(&self) -> String {
        self.location_of(self.table.span())
    }

    pub fn location_of(&self, span: Range<usize>) -> String {
        format!("{}:{}", self.file.name(), self.file.line_of(span.start))
    }

    /// A message with no source may come from any.
    pub fn reads(&self, source: &str) -> bool {
        source.is_empty()
            || self
                .source
                .as_ref()
                .is_none_or(|own| own.get_ref() == source)
    }

    pub fn deletes_from(&self, cache: &str) -> bool {
        self.cache.as_ref().is_none_or(|own| own.get_ref() == cache)
    }

    pub fn keeps(&self, key: &[u8]) -> bool {
        self.keep.iter().any(|pattern| pattern.matches(key))
    }

    /// The columns that it needs from each change, each with the place where it is named.
    pub(super) fn key_columns(&self) -> impl Iterator<Item = (&Input, Range<usize>)> {
        self.inputs.iter().map(|input| (input, input.span.clone()))
    }

    /// Whether its lookup is known to give this value, so that the table need not.
    pub(super) fn looks_up(&self, input: &Input) -> bool {
        let columns = self.lookup.as_ref().and_then(Lookup::columns);
        let gives = |it: &Column| input.is_templated && same_name(&it.name, &input.name);
        columns.is_some_and(|columns| columns.iter().any(gives))
    }

    /// The columns in which a NULL can lead to a key that some other value does not.
    pub fn minds_null_in(&self) -> Vec<&str> {
        let actions = self.actions.iter().map(Action::templates);
        let templates = actions.flat_map(|(key, argument)| [key].into_iter().chain(argument));
        let templates = self.templates.iter().chain(templates);
        let placeholders = templates.flat_map(|it| it.get_ref().placeholders());
        let defaulted = placeholders.filter(|it| it.filters.has_default());
        let mut columns = Vec::from_iter(defaulted.map(|it| it.name.as_str()));
        if let Some(lookup) = self.lookup.as_ref().filter(|_| !columns.is_empty()) {
            columns.extend(lookup.query.get_ref().parameters());
        }
        let tests = self.tests.iter().filter(|it| it.admits_null());
        columns.extend(tests.map(|it| it.column.as_str()));
        columns
    }

    /// Whether any of these columns has a part in its templates, `where` or lookup.
    pub fn uses_any(&self, columns: &[String]) -> bool {
        let is_used = |name: &String| self.inputs.iter().any(|it| same_name(&it.name, name));
        columns.iter().any(is_used)
    }

    /// Whether an update of these columns matters. One that moves a key always does.
    pub fn minds(&self, changed: &[String]) -> bool {
        let lists = |columns: &[Spanned<String>], name: &str| {
            columns
                .iter()
                .any(|column| same_name(column.get_ref(), name))
        };
        let mut names = changed.iter();
        let is_listed_for = match &self.condition {
            Condition::Always => true,
            Condition::WhenChanged(listed) => names.any(|name| lists(listed, name)),
            Condition::IgnoreChanges(listed) => names.any(|name| !lists(listed, name)),
        };
        is_listed_for || self.uses_any(changed)
    }
}

/// Watermarks come once a second, so a tighter bound would turn hits away all the time.
const LEAST_STALENESS_MS: u64 = 3000;

impl RuleText {
    fn protection(&self, file: &SourceFile) -> Result<Protection, Problem> {
        let millis = |text: &Option<Spanned<String>>, least_ms: u64| {
            let Some(text) = text else { return Ok(None) };
            let problem = |message: &str| file.problem(text.span(), message);
            match parse_duration(text.get_ref()).map_err(problem)?.as_millis() as u64 {
                ms if ms < least_ms => Err(problem(&format!(
                    "the least that can be kept to is {least_ms} ms"
                ))),
                ms => Ok(Some(ms)),
            }
        };
        if let Some(jitter) = self
            .ttl_jitter
            .as_ref()
            .filter(|it| !(0.0..1.0).contains(it.get_ref()))
        {
            let problem = file.problem(jitter.span(), "`ttl_jitter` is a share, from 0 to below 1");
            return Err(problem.with_help("0.1 shortens each TTL by up to a tenth"));
        }
        if let (Some(grace), Some(false)) = (&self.grace, self.guard) {
            let problem = file.problem(grace.span(), "`grace` needs the fill guard");
            return Err(
                problem.with_help("remove `guard = false`, whose sweeps cannot end a grace")
            );
        }
        Ok(Protection {
            guard: self.guard.unwrap_or(true),
            ttl_jitter: self.ttl_jitter.as_ref().map(|jitter| *jitter.get_ref()),
            max_ttl_ms: millis(&self.max_ttl, 1)?,
            grace_ms: millis(&self.grace, 1)?,
            max_staleness_ms: millis(&self.max_staleness, LEAST_STALENESS_MS)?,
        })
    }

    fn actions(&self, compiler: &Compiler<'_>) -> Result<Vec<Action>, Problem> {
        let mirror = |text: &MirrorText| Ok(Action::Mirror(text.compile(compiler)?.into()));
        (self.delete_field.iter().map(|it| it.compile(compiler)))
            .chain(self.mirror.iter().map(mirror))
            .chain(self.bloom.iter().map(|it| it.compile(compiler)))
            .chain(self.publish.iter().map(|it| it.compile(compiler)))
            .collect()
    }
}

fn compile_condition(
    when_changed: Option<Spanned<Vec<Spanned<String>>>>,
    ignore_changes: Option<Spanned<Vec<Spanned<String>>>>,
    file: &SourceFile,
) -> Result<Condition, Problem> {
    match (when_changed, ignore_changes) {
        (Some(_), Some(second)) => {
            let message = "a rule takes `when_changed` or `ignore_changes`, not both";
            Err(file
                .problem(second.span(), message)
                .with_help("remove one of them"))
        }
        (Some(listed), None) if listed.get_ref().is_empty() => {
            let message = "an empty `when_changed` would skip every update";
            Err(file
                .problem(listed.span(), message)
                .with_help("list columns, or remove it"))
        }
        (Some(listed), None) => Ok(Condition::WhenChanged(listed.into_inner())),
        (None, Some(listed)) => Ok(Condition::IgnoreChanges(listed.into_inner())),
        (None, None) => Ok(Condition::Always),
    }
}
