//! One `[[rule]]` of a mapping file: how it is written, and what it means.

use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use super::TablePattern;
use crate::duration::parse_duration;
use crate::filter::Chain;
use crate::guard::Protection;
use crate::pattern::Pattern;
use crate::problem::{Problem, SourceFile};
use crate::table::same_name;
use crate::template::{KeyTemplate, Placeholder, Wrapping};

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
    delete_field: Option<Spanned<IgnoredAny>>,
    r#where: Option<Spanned<IgnoredAny>>,
    lookup: Option<Spanned<IgnoredAny>>,
    mirror: Option<Spanned<IgnoredAny>>,
    bloom: Option<Spanned<IgnoredAny>>,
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
    pub templates: Vec<Spanned<KeyTemplate>>,
    /// Keys that fit a template and are not the rule's all the same.
    pub keep: Vec<Pattern>,
    pub sweeps_on_swap: bool,
    pub protection: Protection,
    pub(super) condition: Condition,
    pub(super) file: SourceFile,
}

impl Rule {
    pub(super) fn compile(
        text: RuleText,
        index: usize,
        shared: &Wrapping,
        file: &SourceFile,
    ) -> Result<Self, Problem> {
        text.refuse_unbuilt(file)?;
        let table = TablePattern::parse(text.table.get_ref())
            .map_err(|error| file.problem(text.table.span(), error.to_string()))?;
        if text.delete.is_empty() {
            let problem = file.problem(text.table.span(), "this rule deletes nothing");
            return Err(problem.with_help(r#"list its keys, as in `delete = ["product:{id}"]`"#));
        }
        let wrapping = compile_wrapping(&text.prefix, &text.encode, shared, file)?;
        let templates = text.delete.iter();
        let templates = templates
            .map(|template| compile_template(template, &wrapping, text.claims_database, file));
        Ok(Self {
            index,
            protection: text.protection(file)?,
            name: text.name.unwrap_or_else(|| table.as_str().to_owned()),
            templates: templates.collect::<Result<_, _>>()?,
            table: Spanned::new(text.table.span(), table),
            source: text.source,
            cache: text.cache,
            db: text.db,
            mode: text.mode,
            keep: text
                .keep
                .iter()
                .map(|glob| wrapping.around(Pattern::from_glob(glob)))
                .collect(),
            sweeps_on_swap: text.sweep_on_swap.unwrap_or(true),
            condition: compile_condition(text.when_changed, text.ignore_changes, file)?,
            file: file.clone(),
        })
    }

    /// Where it is written, as `file:line`.
    pub fn location(&self) -> String {
        format!(
            "{}:{}",
            self.file.name(),
            self.file.line_of(self.table.span().start)
        )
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

    /// The placeholders that stand for columns, each with the span of its template.
    pub(super) fn key_columns(&self) -> impl Iterator<Item = (&Placeholder, Range<usize>)> {
        let all = self.templates.iter().flat_map(|template| {
            let placeholders = template.get_ref().placeholders().iter();
            placeholders.map(|placeholder| (placeholder, template.span()))
        });
        all.filter(|(placeholder, _)| {
            let mut captures = self.table.get_ref().capture_names();
            !captures.any(|capture| same_name(capture, &placeholder.name))
        })
    }

    /// Whether an update of these columns matters. One that moves a key always does.
    pub fn minds(&self, changed: &[String]) -> bool {
        let lists = |columns: &[Spanned<String>], name: &str| {
            columns
                .iter()
                .any(|column| same_name(column.get_ref(), name))
        };
        let is_in_key = |name: &str| {
            self.key_columns()
                .any(|(key, _)| same_name(&key.name, name))
        };
        let mut changed = changed.iter();
        match &self.condition {
            Condition::Always => true,
            Condition::WhenChanged(listed) => {
                changed.any(|name| lists(listed, name) || is_in_key(name))
            }
            Condition::IgnoreChanges(listed) => {
                changed.any(|name| !lists(listed, name) || is_in_key(name))
            }
        }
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

    fn refuse_unbuilt(&self, file: &SourceFile) -> Result<(), Problem> {
        let unbuilt = [
            ("delete_field", &self.delete_field),
            ("where", &self.r#where),
            ("lookup", &self.lookup),
            ("mirror", &self.mirror),
            ("bloom", &self.bloom),
        ];
        for (name, value) in unbuilt {
            if let Some(value) = value {
                let message = format!("`{name}` is not supported by this version");
                return Err(file.problem(value.span(), message).with_help("remove it"));
            }
        }
        Ok(())
    }
}

/// What is left out is as in `shared`, and an empty text stands for none.
pub(super) fn compile_wrapping(
    prefix: &Option<Spanned<String>>,
    encode: &Option<Spanned<String>>,
    shared: &Wrapping,
    file: &SourceFile,
) -> Result<Wrapping, Problem> {
    let mut wrapping = shared.clone();
    if let Some(prefix) = prefix {
        wrapping.prefix = KeyTemplate::parse(prefix.get_ref())
            .map_err(|error| file.problem(prefix.span(), error.to_string()))?;
    }
    if let Some(encode) = encode {
        wrapping.encode = match encode.get_ref().as_str() {
            "" => Chain::default(),
            text => Chain::parse(text)
                .map_err(|error| file.problem(encode.span(), error.to_string()))?,
        };
    }
    Ok(wrapping)
}

fn compile_template(
    text: &Spanned<String>,
    wrapping: &Wrapping,
    claims_database: bool,
    file: &SourceFile,
) -> Result<Spanned<KeyTemplate>, Problem> {
    let template = KeyTemplate::parse_within(text.get_ref(), wrapping)
        .map_err(|error| file.problem(text.span(), error.to_string()))?;
    if !template.has_literal_text() && !claims_database {
        let message = "this template has no literal text, so it claims the whole database";
        let help = "add the prefix that its keys have, or set `claims_database = true` on the rule";
        return Err(file.problem(text.span(), message).with_help(help));
    }
    Ok(Spanned::new(text.span(), template))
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
