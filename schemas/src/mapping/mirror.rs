//! A rule's `mirror`: how rows are kept in the cache.

use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::compiler::{Compiler, Template};
use crate::duration::parse_duration;
use crate::problem::Problem;
use crate::sql::Query;
use crate::table::same_name;
use crate::template::Placeholder;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    Json,
    JsonArray,
    Hash,
    String,
    Set,
    Zset,
}

#[derive(Debug)]
pub struct Mirror {
    pub key: Template,
    pub form: Form,
    /// The field or member, when each row is one part of a key that rows share.
    pub member: Option<Template>,
    /// A string, a field's value or a score.
    pub value: Option<Template>,
    /// Of an object or a hash. None means all.
    pub columns: Vec<Spanned<String>>,
    /// Gives the key's whole value, in place of the row.
    pub query: Option<Spanned<Query>>,
    pub max_rows: usize,
    pub ttl: Option<Duration>,
    /// The greatest share of the TTL that is cut off at random.
    pub jitter: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MirrorText {
    key: Spanned<String>,
    #[serde(default, rename = "as")]
    form: Form,
    columns: Option<Spanned<Vec<Spanned<String>>>>,
    field: Option<Spanned<String>>,
    member: Option<Spanned<String>>,
    value: Option<Spanned<String>>,
    score: Option<Spanned<String>>,
    query: Option<Spanned<String>>,
    max_rows: Option<Spanned<i64>>,
    ttl: Option<Spanned<String>>,
    jitter: Option<Spanned<Value>>,
}

type Parts = (Option<Spanned<String>>, Option<Spanned<String>>);

impl MirrorText {
    /// The texts of the member and the value, if the settings that are given suit the form.
    fn parts(&self) -> Option<Parts> {
        let columns = self.columns.iter().flat_map(|list| list.get_ref());
        let braced =
            |it: &Spanned<String>| Spanned::new(it.span(), format!("{{{}}}", it.get_ref()));
        let columns: Vec<_> = columns.map(|column| Some(braced(column))).collect();
        let given = [&self.field, &self.member, &self.value, &self.score].map(Clone::clone);
        if self.query.is_some() {
            let is_alone = self.columns.is_none() && given.iter().all(Option::is_none);
            return is_alone.then_some((None, None));
        }
        let is_empty = self.columns.is_some() && columns.is_empty();
        Some(match (self.form, columns.as_slice(), given) {
            _ if is_empty || self.max_rows.is_some() => return None,
            (Form::Json | Form::Hash, _, [None, None, None, None]) => (None, None),
            (Form::Hash, [], [field @ Some(_), None, value @ Some(_), None]) => (field, value),
            (Form::Hash, [value], [field @ Some(_), None, None, None]) => (field, value.clone()),
            (Form::String, [], [None, None, value @ Some(_), None]) => (None, value),
            (Form::String, [value], [None, None, None, None]) => (None, value.clone()),
            (Form::Set, [], [None, member @ Some(_), None, None]) => (member, None),
            (Form::Set, [member], [None, None, None, None]) => (member.clone(), None),
            (Form::Zset, [], [None, member @ Some(_), None, score @ Some(_)]) => (member, score),
            (Form::Zset, [member, score], [None, None, None, None]) => {
                (member.clone(), score.clone())
            }
            _ => return None,
        })
    }

    fn usage(&self) -> &'static str {
        match self.form {
            _ if self.query.is_some() => "a `query` selects the whole value, so remove the rest",
            _ if self.max_rows.is_some() => "`max_rows` goes with a `query`",
            Form::Json => r#"as = "json" takes only `columns`, or nothing for all of them"#,
            Form::JsonArray => r#"as = "json_array" needs a `query`"#,
            Form::Hash => r#"as = "hash" takes `columns`, or else `field` and `value`"#,
            Form::String => r#"as = "string" takes `value = "{count}"`, or one of `columns`"#,
            Form::Set => r#"as = "set" takes `member = "{id}"`, or one of `columns`"#,
            Form::Zset => r#"as = "zset" takes `member = "{id}", score = "{points}"`"#,
        }
    }

    pub fn compile(&self, compiler: &Compiler<'_>) -> Result<Mirror, Problem> {
        let Some((member, value)) = self.parts() else {
            let cause = "this mirror's settings do not go together";
            return compiler.refuse(self.key.span(), cause, self.usage());
        };
        let single = |text: Spanned<String>| compiler.single(compiler.text(&text)?);
        let is_whole_row = member.is_none() && value.is_none();
        let (ttl, jitter) = self.lifetime(member.is_some(), compiler)?;
        let mirror = Mirror {
            key: compiler.single(compiler.key(&self.key)?)?,
            form: self.form,
            member: member.map(single).transpose()?,
            value: value.map(single).transpose()?,
            columns: (self.columns.clone().filter(|_| is_whole_row))
                .map_or_else(Vec::new, Spanned::into_inner),
            query: self
                .query
                .as_ref()
                .map(|it| compiler.query(it))
                .transpose()?,
            max_rows: compiler.max_rows(&self.max_rows)?,
            ttl,
            jitter,
        };
        mirror.require_reversible(compiler)?;
        Ok(mirror)
    }

    fn lifetime(
        &self,
        is_shared: bool,
        compiler: &Compiler<'_>,
    ) -> Result<(Option<Duration>, f64), Problem> {
        let ttl = match &self.ttl {
            Some(text) if is_shared => {
                let cause = "a key that rows share would come back incomplete once it expired";
                let mend = "remove `ttl`, or give a `query` that selects the whole key";
                return compiler.refuse(text.span(), cause, mend);
            }
            Some(text) => Some(
                parse_duration(text.get_ref())
                    .map_err(|it| compiler.file.problem(text.span(), it))?,
            ),
            None => None,
        };
        let Some(jitter) = &self.jitter else {
            return Ok((ttl, 0.0));
        };
        let share = ttl.and_then(|ttl| match jitter.get_ref() {
            Value::String(time) => Some(parse_duration(time).ok()?.div_duration_f64(ttl)),
            Value::Integer(0) => Some(0.0),
            other => other.as_float(),
        });
        match share.filter(|share| (0.0..1.0).contains(share)) {
            Some(share) => Ok((ttl, share)),
            None => compiler.refuse(
                jitter.span(),
                "`jitter` is a part of the `ttl`, and less than all of it",
                r#"with `ttl = "1h"`, both 0.1 and "6m" shorten it by up to a tenth"#,
            ),
        }
    }
}

impl Mirror {
    /// The placeholders of the key and the member, which tell one entry from another.
    pub fn identity(&self) -> impl Iterator<Item = &Placeholder> {
        let templates = [&self.key].into_iter().chain(&self.member);
        templates.flat_map(|template| template.get_ref().placeholders())
    }

    /// Whether its values change with the table's list of columns.
    pub fn copies_all_columns(&self) -> bool {
        let is_whole_row = self.member.is_none() && self.value.is_none();
        is_whole_row && self.columns.is_empty() && self.query.is_none()
    }

    /// An entry is brought up to date by selecting its rows, so its name must tell which they are.
    fn require_reversible(&self, compiler: &Compiler<'_>) -> Result<(), Problem> {
        let is_lost = |name: &&str| {
            let shows = |it: &Placeholder| it.is_reversible && same_name(&it.name, name);
            !compiler.table.has_capture(name) && !self.identity().any(shows)
        };
        if let Some(name) = self.identity().map(|it| it.name.as_str()).find(is_lost) {
            return compiler.refuse(
                self.key.span(),
                &format!("`{name}` cannot be read back from this mirror's key"),
                &format!("put `{{{name}}}` in the key or member too, or use a generated column"),
            );
        }
        if let Some(query) = &self.query
            && let Some(name) = query.get_ref().parameters().find(is_lost)
        {
            let cause = format!("the query uses `{name}`, and the key does not");
            return compiler.refuse(
                query.span(),
                &cause,
                &format!("put `{{{name}}}` in the key"),
            );
        }
        Ok(())
    }
}
