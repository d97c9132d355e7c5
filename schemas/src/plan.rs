//! From row changes and sweeps to the keys that they make stale.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;

use crate::canal::{Cell, Change, Rows};
use crate::filter::State;
use crate::guard::GuardedTemplate;
use crate::mapping::{Captures, Mappings, Rule};
use crate::pattern::{Part, Pattern};
use crate::record::{Header, Kind, Sweep};
use crate::table::{Table, same_name};
use crate::template::{KeyTemplate, Placeholder};
use crate::value::ColumnType;

/// Keys that cannot be listed.
#[derive(Clone, Debug)]
pub struct Reach<'a> {
    pub pattern: Pattern,
    /// Everything that the template claims for this table, which includes `pattern`.
    pub whole: &'a Pattern,
    /// A value was unknown. Otherwise the template has a wildcard.
    pub is_widened: bool,
}

/// Receives a plan. Shadow rules and `keep` on patterns are left to it.
pub trait Sink {
    /// What follows comes from this row.
    fn row(&mut self, _index: usize) {}
    /// Asks the planner to stop before the next row.
    fn is_full(&self) -> bool {
        false
    }
    fn key(&mut self, rule: &Rule, key: &[u8]);
    fn pattern(&mut self, rule: &Rule, reach: Reach<'_>);
}

pub struct Planner<'m> {
    mappings: &'m Mappings,
}

impl<'m> Planner<'m> {
    pub fn new(mappings: &'m Mappings) -> Self {
        Self { mappings }
    }

    /// Names the keys of a message's old and new rows, each once. `catalog` gives the table's
    /// whole layout, and is asked only when a template uses a column that is not published.
    ///
    /// Starts at row `first`, and returns the row to go on from if the sink fills up.
    pub fn rows(
        &self,
        header: &Header,
        rows: &Rows<'_>,
        first: usize,
        catalog: impl Fn() -> Option<Table>,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        let is_update = rows.change == Change::Update;
        let changed = header.changed.as_deref().filter(|_| is_update);
        let layout = Layout {
            table: &rows.table,
            header,
            catalog: &catalog,
        };
        let mut bound = self.bind(&layout, |rule| {
            changed.is_none_or(|changed| rule.minds(changed))
        });
        if bound.is_empty() {
            return None;
        }
        for template in &mut bound {
            template.expect_repeats(rows);
        }
        let unlogged: Vec<usize> = header
            .unlogged
            .iter()
            .filter_map(|name| rows.table.position(name))
            .collect();
        let (mut new, mut old, mut scratch) = (Vec::new(), Vec::new(), Scratch::default());
        for row in first..rows.len() {
            if sink.is_full() {
                return Some(row);
            }
            sink.row(row);
            rows.image(row, &mut new);
            let has_old = is_update && (rows.has_old_values(row) || !unlogged.is_empty());
            if has_old {
                old.clone_from(&new);
                unlogged
                    .iter()
                    .for_each(|&column| old[column] = Cell::Unknown);
                rows.revert(row, &mut old);
            }
            for template in &mut bound {
                if has_old && template.columns().any(|column| old[column] != new[column]) {
                    template.apply(&old, &mut scratch, sink);
                }
                template.apply(&new, &mut scratch, sink);
            }
        }
        None
    }

    /// Names everything that the rules claim for a table.
    pub fn sweep(&self, sweep: &Sweep, sink: &mut impl Sink) {
        self.table(
            &sweep.source,
            &sweep.table,
            |rule| rule.sweeps_on_swap || !sweep.is_swap,
            sink,
        );
    }

    /// Names everything that the chosen rules claim for a table.
    pub fn table(
        &self,
        source: &str,
        table: &Table,
        choose: impl Fn(&Rule) -> bool,
        sink: &mut impl Sink,
    ) {
        let header = Header::new(Kind::Rows, source);
        let layout = Layout {
            table,
            header: &header,
            catalog: &|| None,
        };
        let unknown = vec![Cell::Unknown; table.columns.len()];
        for mut template in self.bind(&layout, choose) {
            template.apply(&unknown, &mut Scratch::default(), sink);
        }
    }

    /// Describes each template of a table's rules to the fill guard.
    pub fn guarded_templates(
        &self,
        source: &str,
        table: &Table,
        mut visit: impl FnMut(&Rule, GuardedTemplate),
    ) {
        let header = Header::new(Kind::Rows, source);
        let layout = Layout {
            table,
            header: &header,
            catalog: &|| None,
        };
        for bound in self.bind(&layout, |_| true) {
            // A filter has already made the application's spelling one case.
            let mut unfiltered = bound
                .template
                .placeholders()
                .iter()
                .filter(|it| it.keeps_case);
            let template = GuardedTemplate {
                pattern: bound.pattern(|_| None),
                has_wildcard: bound.has_wildcard,
                folds_case: unfiltered
                    .any(|it| table.column(&it.name).is_some_and(|it| it.folds_case)),
            };
            visit(bound.rule, template);
        }
    }

    fn bind<'a>(
        &'a self,
        layout: &'a Layout<'a>,
        choose: impl Fn(&Rule) -> bool,
    ) -> Vec<Bound<'a>> {
        let rules = self
            .mappings
            .rules_for(&layout.header.source, &layout.table.name);
        let mut bound = Vec::new();
        for (rule, captures) in rules.filter(|(rule, _)| choose(rule)) {
            let templates = rule.templates.iter();
            bound.extend(
                templates.map(|template| Bound::new(rule, template.get_ref(), &captures, layout)),
            );
        }
        bound
    }
}

/// What is known of a table's columns.
struct Layout<'a> {
    table: &'a Table,
    header: &'a Header,
    catalog: &'a dyn Fn() -> Option<Table>,
}

impl Layout<'_> {
    fn shape(&self, placeholder: &Placeholder) -> Vec<Part> {
        let column = (self.table.column(&placeholder.name).cloned())
            .or_else(|| (self.catalog)()?.column(&placeholder.name).cloned())
            .unwrap_or_default();
        let holds = column.holds
            + self
                .header
                .holds
                .get(&column.name)
                .map_or("", String::as_str);
        let mut stops = placeholder.stops.clone();
        stops.retain(|stop| !holds.as_bytes().contains(stop));
        let shape = ColumnType::parse(&column.mysql_type).shape(&stops);
        placeholder.filters.reshape(shape)
    }
}

/// Where a placeholder's value comes from.
enum Origin {
    /// Already filtered.
    Capture(Vec<u8>),
    Column(usize, ColumnType),
    Unpublished,
}

/// The filtered values of one template for one row.
#[derive(Default)]
struct Scratch {
    text: Vec<u8>,
    /// `None` for a value that is unknown.
    values: Vec<Option<Range<usize>>>,
    key: Vec<u8>,
}

/// A template whose placeholders have been tied to a table's columns.
struct Bound<'a> {
    rule: &'a Rule,
    template: &'a KeyTemplate,
    layout: &'a Layout<'a>,
    origins: Vec<Origin>,
    has_wildcard: bool,
    whole: OnceCell<Pattern>,
    /// The values already planned, when many rows are likely to share them.
    seen: Option<HashSet<Vec<u8>>>,
}

impl<'a> Bound<'a> {
    fn new(
        rule: &'a Rule,
        template: &'a KeyTemplate,
        captures: &Captures,
        layout: &'a Layout,
    ) -> Self {
        let origin = |placeholder: &Placeholder| {
            if let Some((_, text)) = captures
                .iter()
                .find(|(name, _)| same_name(name, &placeholder.name))
            {
                let text = placeholder.filters.applied_to(text.as_bytes());
                return text.map_or(Origin::Unpublished, Origin::Capture);
            }
            let table = layout.table;
            table
                .position(&placeholder.name)
                .map_or(Origin::Unpublished, |column| {
                    Origin::Column(column, ColumnType::parse(&table.columns[column].mysql_type))
                })
        };
        Self {
            rule,
            template,
            layout,
            origins: template.placeholders().iter().map(origin).collect(),
            has_wildcard: template.has_wildcard(),
            whole: OnceCell::new(),
            seen: None,
        }
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.origins.iter().filter_map(|origin| match origin {
            Origin::Column(column, _) => Some(*column),
            _ => None,
        })
    }

    /// Rows share keys unless the template holds their primary key.
    fn expect_repeats(&mut self, rows: &Rows<'_>) {
        let is_used = |name: &String| {
            self.columns()
                .any(|it| rows.table.position(name) == Some(it))
        };
        let is_unique = !rows.primary_key.is_empty() && rows.primary_key.iter().all(is_used);
        if rows.len() > 1 && !is_unique {
            self.seen = Some(HashSet::new());
        }
    }

    fn apply(&mut self, cells: &[Cell<'_>], scratch: &mut Scratch, sink: &mut impl Sink) {
        if self.evaluate(cells, scratch).is_none() || self.is_repeat(scratch) {
            return;
        }
        let Scratch { text, values, key } = scratch;
        let value = |index: usize| values[index].clone().map(|range| &text[range]);
        let is_widened = values.contains(&None);
        let known = |index| value(index).unwrap_or_default();
        let mut emit = |key: &[u8]| {
            if !self.rule.keeps(key) {
                sink.key(self.rule, key);
            }
        };
        let is_pattern = is_widened || self.has_wildcard;
        if is_pattern || self.template.render(&known, key, &mut emit).is_none() {
            let reach = Reach {
                pattern: self.pattern(value),
                whole: self.whole.get_or_init(|| self.pattern(|_| None)),
                is_widened: is_widened || !self.has_wildcard,
            };
            sink.pattern(self.rule, reach);
        }
    }

    /// `None` when a value is NULL, which names no key.
    fn evaluate(&self, cells: &[Cell<'_>], scratch: &mut Scratch) -> Option<()> {
        let Scratch { text, values, .. } = scratch;
        text.clear();
        values.clear();
        for (origin, placeholder) in self.origins.iter().zip(self.template.placeholders()) {
            let start = text.len();
            let state = match origin {
                Origin::Capture(value) => {
                    text.extend(value);
                    State::Known
                }
                Origin::Column(column, column_type) => {
                    let state = match cells[*column] {
                        Cell::Null => State::Null,
                        Cell::Unknown => State::Unknown,
                        Cell::Text(value) => (column_type.key_text(value, text))
                            .map_or(State::Unknown, |()| State::Known),
                    };
                    placeholder.filters.apply(state, text, start)
                }
                Origin::Unpublished => State::Unknown,
            };
            if state == State::Null {
                return None;
            }
            values.push((state == State::Known).then_some(start..text.len()));
        }
        Some(())
    }

    fn is_repeat(&mut self, scratch: &mut Scratch) -> bool {
        let Some(seen) = &mut self.seen else {
            return false;
        };
        let identity = &mut scratch.key;
        identity.clone_from(&scratch.text);
        for value in &scratch.values {
            identity.extend(
                value
                    .as_ref()
                    .map_or(usize::MAX, |range| range.end)
                    .to_le_bytes(),
            );
        }
        seen.contains(identity) || !seen.insert(identity.clone())
    }

    fn pattern<'v>(&self, value: impl Fn(usize) -> Option<&'v [u8]>) -> Pattern {
        self.template
            .pattern(|index| match (&self.origins[index], value(index)) {
                (Origin::Capture(text), _) => vec![Part::Literal(text.clone())],
                (_, Some(text)) => vec![Part::Literal(text.to_vec())],
                (_, None) => self.layout.shape(&self.template.placeholders()[index]),
            })
    }
}
