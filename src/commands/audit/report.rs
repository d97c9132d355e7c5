//! What an audit found.

use std::collections::BTreeMap;

use serde::Serialize;
use unstale_schemas::pattern::printable;
use unstale_schemas::record::Key;

use super::verdict::Verdict;
use crate::commands::output::counted;

const FEW_KEYS: usize = 10;
/// Fewer values than this may well all be stale.
const MANY: usize = 5;

/// The keys of one template, or of one shape that no rule covers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Label {
    pub cache: String,
    pub db: u32,
    pub keys: String,
    pub table: String,
    pub rule: Option<String>,
    pub is_shadow: bool,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub compared: usize,
    stale: Vec<Stale>,
}

/// Values are left out, since they may be private.
#[derive(Serialize)]
struct Stale {
    key: Key,
    columns: Vec<String>,
    is_row_gone: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub sampled: usize,
    pub compared: usize,
    pub stale: usize,
    /// They differed at first, and were deleted, replaced or right again in time.
    pub in_flight: usize,
    #[serde(serialize_with = "as_list")]
    pub groups: BTreeMap<Label, Tally>,
}

fn as_list<S: serde::Serializer>(
    groups: &BTreeMap<Label, Tally>,
    to: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Group<'a> {
        #[serde(flatten)]
        label: &'a Label,
        #[serde(flatten)]
        tally: &'a Tally,
    }
    to.collect_seq(groups.iter().map(|(label, tally)| Group { label, tally }))
}

impl Report {
    pub fn add_stale(&mut self, label: Label, key: &[u8], verdict: Verdict) {
        self.stale += 1;
        self.groups.entry(label).or_default().stale.push(Stale {
            key: Key::new(key),
            is_row_gone: verdict == Verdict::RowIsGone,
            columns: match verdict {
                Verdict::Differs(columns) => columns,
                Verdict::Fresh | Verdict::RowIsGone => Vec::new(),
            },
        });
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let first = self.groups.keys().next().map(|it| (&it.cache, it.db));
        let has_places = self
            .groups
            .keys()
            .any(|it| Some((&it.cache, it.db)) != first);
        for (label, tally) in &self.groups {
            let Label {
                cache,
                db,
                keys,
                table,
                ..
            } = label;
            let place = if has_places {
                format!(" in cache `{cache}` db {db}")
            } else {
                String::new()
            };
            let owner = match &label.rule {
                Some(rule) if label.is_shadow => format!("rule {rule}, in shadow mode"),
                Some(rule) => format!("rule {rule}"),
                None => format!("NO RULE, rows of {table}"),
            };
            let (compared, stale) = (tally.compared, tally.stale.len());
            lines.push(format!(
                "{keys}{place}  ({owner}): {compared} compared, {stale} stale"
            ));
            lines.extend(tally.lines());
        }
        if self.groups.keys().any(|it| it.rule.is_none()) {
            lines.push("`unstale init` drafts the missing rules".to_owned());
        }
        lines.push(format!(
            "{} sampled, {} compared, {} stale, {} in flight",
            counted(self.sampled, "key"),
            self.compared,
            self.stale,
            self.in_flight
        ));
        lines
    }
}

impl Tally {
    fn lines(&self) -> Vec<String> {
        let line = |it: &Stale| {
            let what = match it.is_row_gone {
                true => "its row is gone".to_owned(),
                false => format!("differs in {}", it.columns.join(", ")),
            };
            format!("  stale   {}  {what}", printable(it.key.as_bytes()))
        };
        let mut lines: Vec<_> = self.stale.iter().take(FEW_KEYS).map(line).collect();
        if let more @ 1.. = self.stale.len().saturating_sub(FEW_KEYS) {
            lines.push(format!("  and {more} more, which --json lists"));
        }
        let is_always = |column: &&String| {
            let values = self.stale.iter().filter(|it| it.columns.contains(column));
            self.compared >= MANY && values.count() == self.compared
        };
        let columns = self.stale.iter().take(1).flat_map(|it| &it.columns);
        lines.extend(columns.filter(is_always).map(|it| {
            format!(
                "  {it} differs in every value; if the application changes it, give --ignore {it}"
            )
        }));
        lines
    }
}
