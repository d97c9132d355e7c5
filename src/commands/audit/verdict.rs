//! Finds the row behind one cached value, and says whether the value is true to it.

use anyhow::Result;
use unstale_ingest::Field;
use unstale_schemas::mapping::Rule;
use unstale_schemas::template::{KeyTemplate, Placeholder};
use unstale_schemas::value::ColumnType;

use crate::census::anchor::key_to_column;
use crate::census::compare::compare;
use crate::census::inquiry::Inquiry;
use crate::census::schema::Subject;
use crate::census::value::Content;
use crate::census::words::plain;

/// A value with fewer of a table's columns, such as a mark for "not found", is no copy of a row.
const LEAST_COLUMNS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fresh,
    /// In these columns.
    Differs(Vec<String>),
    RowIsGone,
}

/// One way from a key to a row.
#[derive(Clone)]
pub struct Route<'a> {
    pub subject: &'a Subject<'a>,
    pub rule: Option<&'a Rule>,
    /// The columns of a unique index, each with its text in the key and what made that text.
    pub parts: Vec<(usize, Vec<u8>, Option<&'a Placeholder>)>,
}

impl<'a> Route<'a> {
    /// `None` unless the key splits in only one way, and shows every column of a unique index.
    pub fn by_rule(
        subject: &'a Subject<'a>,
        rule: &'a Rule,
        template: &'a KeyTemplate,
        key: &[u8],
    ) -> Option<Self> {
        let [values] = template.readings(key)?.try_into().ok()?;
        let part = |&position: &usize| {
            let mut shown = template.placeholders().iter().zip(&values);
            shown.find_map(|(placeholder, text)| {
                let is_it = subject.table().position(&placeholder.name) == Some(position);
                Some((position, text.clone().filter(|_| is_it)?, Some(placeholder)))
            })
        };
        let mut indexes = subject.outline().indexes.iter().filter(|it| it.is_unique);
        Some(Self {
            parts: indexes.find_map(|it| it.columns.iter().map(part).collect())?,
            rule: Some(rule),
            subject,
        })
    }

    fn is_filtered(&self) -> bool {
        self.parts
            .iter()
            .any(|it| it.2.is_some_and(|it| !it.filters.is_empty()))
    }

    fn by_key(&self) -> Vec<(usize, Vec<u8>)> {
        let columns = &self.subject.table().columns;
        let value = |(position, text, placeholder): &(usize, Vec<u8>, Option<&Placeholder>)| {
            match placeholder.is_none_or(|it| !it.filters.is_empty()) {
                true => (*position, key_to_column(&columns[*position], text)),
                false => (*position, text.clone()),
            }
        };
        self.parts.iter().map(value).collect()
    }

    /// A hashed key cannot be undone, but its value may hold the primary key.
    fn by_value(&self, content: &Content) -> Option<Vec<(usize, Vec<u8>)>> {
        let index = self
            .subject
            .outline()
            .indexes
            .first()
            .filter(|it| it.is_unique)?;
        let value = |&position: &usize| {
            let column = &self.subject.table().columns[position];
            let field = content.fields.get(&plain(&column.name))?;
            let text = field
                .as_str()
                .map_or_else(|| field.to_string(), str::to_owned);
            Some((position, key_to_column(column, text.as_bytes())))
        };
        index.columns.iter().map(value).collect()
    }

    /// Whether the rule's filters make the key of this row.
    fn is_made_from(&self, row: &[Field]) -> bool {
        self.parts.iter().all(|(position, text, placeholder)| {
            match (&row[*position], placeholder) {
                (Field::Text(own), Some(it)) if !it.filters.is_empty() => {
                    it.filters.applied_to(own).as_ref() == Some(text)
                }
                _ => true,
            }
        })
    }

    /// `None` when it cannot be told whether there are any.
    async fn rows(
        &self,
        inquiry: &mut Inquiry<'_>,
        content: &Content,
    ) -> Result<Option<Vec<Vec<Field>>>> {
        let rows = inquiry.fetch(self.subject, &self.by_key(), 1).await?;
        if !self.is_filtered() || rows.iter().flatten().any(|row| self.is_made_from(row)) {
            return Ok(rows);
        }
        let Some(sought) = self.by_value(content) else {
            return Ok(None);
        };
        let rows = inquiry.fetch(self.subject, &sought, 1).await?;
        Ok(rows.filter(|rows| rows.is_empty() || rows.iter().any(|row| self.is_made_from(row))))
    }

    /// A value that gives another id than its key is some other table's row.
    fn is_another_row(&self, content: &Content) -> bool {
        let table = self.subject.table();
        let mut row = vec![Field::TooLong; table.columns.len()];
        for (position, text) in self.by_key().into_iter().filter(|_| !self.is_filtered()) {
            let column_type = ColumnType::parse(&table.columns[position].mysql_type);
            if matches!(column_type, ColumnType::Integer { .. }) {
                row[position] = Field::Text(text);
            }
        }
        !compare(content, table, &row).different.is_empty()
    }

    /// After how many columns it rests on.
    fn verdict_on(&self, content: &Content, row: &[Field], ignored: &[String]) -> (usize, Verdict) {
        let table = self.subject.table();
        let comparison = compare(content, table, row);
        let is_in_key = |position: &&usize| self.parts.iter().any(|it| it.0 == **position);
        let compared = comparison.same.iter().chain(&comparison.different);
        let different = comparison.different.iter().filter(|it| !is_in_key(it));
        let names = different.map(|&it| table.columns[it].name.clone());
        let names = names.filter(|name| {
            self.rule
                .is_none_or(|rule| rule.minds(std::slice::from_ref(name)))
                && !ignored.iter().any(|it| plain(it) == plain(name))
        });
        let verdict = match Vec::from_iter(names) {
            names if names.is_empty() => Verdict::Fresh,
            names => Verdict::Differs(names),
        };
        (compared.filter(|it| !is_in_key(it)).count(), verdict)
    }
}

/// Goes by the row that has the most in common with the value, and gives the index of its route.
/// `None` when nothing could be compared.
pub async fn judge(
    inquiry: &mut Inquiry<'_>,
    routes: &[Route<'_>],
    content: &Content,
    ignored: &[String],
) -> Result<Option<(usize, Verdict)>> {
    let mut verdicts = Vec::new();
    for (index, route) in routes.iter().enumerate() {
        let columns = route.subject.table().columns.iter();
        let shared = columns
            .filter(|it| content.fields.contains_key(&plain(&it.name)))
            .count();
        if shared == 0 || route.is_another_row(content) {
            continue;
        }
        match route.rows(inquiry, content).await? {
            Some(rows) if rows.is_empty() && shared >= LEAST_COLUMNS => {
                verdicts.push((0, index, Verdict::RowIsGone));
            }
            rows => {
                let rows = rows.iter().flatten().filter(|row| route.is_made_from(row));
                let found = rows.map(|row| route.verdict_on(content, row, ignored));
                verdicts.extend(found.filter(|it| it.0 > 0).map(|it| (it.0, index, it.1)));
            }
        }
    }
    let best = verdicts
        .into_iter()
        .max_by_key(|it| (it.0, it.2 == Verdict::Fresh));
    Ok(best.map(|(_, index, verdict)| (index, verdict)))
}
