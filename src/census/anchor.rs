//! The ways in which a shape's slots could be the columns of one of a table's indexes.

use unstale_ingest::Outline;
use unstale_schemas::table::Column;
use unstale_schemas::value::ColumnType;

use super::shape::{Kind, Member};
use super::words::{split, stem};

const MOST_ANCHORS: usize = 10;
const MOST_COLUMNS: usize = 3;
const MOST_SLOTS: usize = 6;

/// Slots that find rows by an index.
#[derive(Clone, Debug)]
pub struct Anchor {
    /// Each slot with the position of its column.
    pub pairs: Vec<(usize, usize)>,
    /// It finds one row at most.
    pub is_unique: bool,
    /// How much the key's own words point to it.
    pub likelihood: usize,
}

/// A shape's slots, and the words before each.
pub struct Slots<'a> {
    pub kinds: &'a [Kind],
    pub words: &'a [Vec<String>],
}

impl Slots<'_> {
    /// The likeliest first. `after_name` is the slot that follows the table's name in the key.
    pub fn anchors(&self, outline: &Outline, after_name: Option<usize>) -> Vec<Anchor> {
        let mut anchors = Vec::<Anchor>::new();
        for (rank, index) in outline.indexes.iter().enumerate() {
            let mut choices = vec![Vec::new()];
            for &position in index.columns.iter().take(MOST_COLUMNS) {
                choices = self.extend(&choices, position, &outline.table.columns[position]);
                for pairs in &choices {
                    let is_unique = index.is_unique && pairs.len() == index.columns.len();
                    let is_named =
                        |it: &&(usize, usize)| self.names(it.0, &outline.table.columns[it.1]);
                    let is_in_order = pairs.is_sorted() && after_name == Some(pairs[0].0);
                    anchors.push(Anchor {
                        likelihood: 4 * pairs.iter().filter(is_named).count()
                            + usize::from(is_unique && is_in_order) * (1 + usize::from(rank == 0)),
                        pairs: pairs.clone(),
                        is_unique,
                    });
                }
            }
        }
        anchors.sort_by_key(|it| std::cmp::Reverse((it.is_unique, it.likelihood)));
        anchors.truncate(MOST_ANCHORS);
        anchors
    }

    fn extend(
        &self,
        choices: &[Vec<(usize, usize)>],
        position: usize,
        column: &Column,
    ) -> Vec<Vec<(usize, usize)>> {
        let mut longer = Vec::new();
        for pairs in choices {
            for (slot, &kind) in self.kinds.iter().enumerate().take(MOST_SLOTS) {
                if may_hold(column, kind) && pairs.iter().all(|pair| pair.0 != slot) {
                    longer.push([pairs.as_slice(), &[(slot, position)]].concat());
                }
            }
        }
        longer
    }

    /// Whether the words before a slot end in a column's name, as `user:` does for `user_id`.
    pub fn names(&self, slot: usize, column: &Column) -> bool {
        let without_id = |words: &[String]| match words {
            [start @ .., last] if !start.is_empty() && last == "id" => start.to_vec(),
            _ => words.to_vec(),
        };
        let (name, words) = (split(&column.name), &self.words[slot]);
        let wanted = stem(&without_id(&name).concat());
        [words.clone(), without_id(words)]
            .iter()
            .any(|words| (0..words.len()).any(|start| stem(&words[start..].concat()) == wanted))
    }
}

fn may_hold(column: &Column, kind: Kind) -> bool {
    match ColumnType::parse(&column.mysql_type) {
        ColumnType::Integer { .. } | ColumnType::Year | ColumnType::Decimal { scale: 0, .. } => {
            kind == Kind::Integer
        }
        ColumnType::Bytes { width: Some(_) } => matches!(kind, Kind::Uuid | Kind::Hash),
        ColumnType::Date => kind == Kind::Date,
        ColumnType::Enum(_) => kind == Kind::Text,
        other => other.is_free_text(),
    }
}

impl Anchor {
    /// The columns and values that find a key's rows.
    pub fn sought(&self, outline: &Outline, member: &Member) -> Vec<(usize, Vec<u8>)> {
        let value = |&(slot, position): &(usize, usize)| {
            (
                position,
                key_to_column(&outline.table.columns[position], member.value(slot)),
            )
        };
        self.pairs.iter().map(value).collect()
    }
}

/// What to seek in a column for its text in a key, where a binary id is in hexadecimal.
pub fn key_to_column(column: &Column, text: &[u8]) -> Vec<u8> {
    match ColumnType::parse(&column.mysql_type) {
        ColumnType::Bytes { width: Some(_) } => from_hex(text),
        _ => text.to_vec(),
    }
}

/// Skips what is no digit, such as a UUID's dashes.
pub fn from_hex(text: &[u8]) -> Vec<u8> {
    let digits: Vec<u32> = text
        .iter()
        .filter_map(|it| char::from(*it).to_digit(16))
        .collect();
    digits
        .chunks_exact(2)
        .map(|it| (it[0] * 16 + it[1]) as u8)
        .collect()
}
