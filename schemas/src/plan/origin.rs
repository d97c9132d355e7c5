//! Where the values of a rule come from, once it is tied to a table.

use crate::canal::Cell;
use crate::filter::State;
use crate::mapping::{Rule, Test};
use crate::sql::{self, Value};
use crate::table::{Captures, Column, Table, captured, same_name};
use crate::value::ColumnType;

/// One image of a row, and what a query gave for it if that is known.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a> {
    pub cells: &'a [Cell<'a>],
    pub selected: Option<&'a [Value]>,
}

impl<'a> Image<'a> {
    pub fn of(cells: &'a [Cell<'a>]) -> Self {
        Self {
            cells,
            selected: None,
        }
    }
}

/// The names that a rule can use, in their order of precedence.
#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub captures: &'a Captures<'a>,
    /// `None` when there is a query, and no telling yet which names it gives.
    pub selected: Option<&'a [Column]>,
    pub table: &'a Table,
}

pub(crate) enum Origin {
    Capture(Vec<u8>),
    Column(usize, ColumnType),
    Selected(usize, ColumnType),
    Unpublished,
}

impl Origin {
    pub fn new(name: &str, names: Names<'_>) -> Self {
        if let Some(text) = captured(names.captures, name) {
            return Self::Capture(text.into());
        }
        let among = |columns: &[Column], origin: fn(usize, ColumnType) -> Self| {
            let index = columns.iter().position(|it| same_name(&it.name, name))?;
            Some(origin(index, ColumnType::parse(&columns[index].mysql_type)))
        };
        let found = names.selected.and_then(|selected| {
            among(selected, Self::Selected).or_else(|| among(&names.table.columns, Self::Column))
        });
        found.unwrap_or(Self::Unpublished)
    }

    /// Appends the text that `SELECT` gives.
    #[inline]
    pub fn write(&self, image: Image<'_>, text: &mut Vec<u8>) -> State {
        let written = match self {
            Self::Column(column, column_type) => match image.cells[*column] {
                Cell::Text(value) => column_type.key_text(value, text),
                Cell::Null => return State::Null,
                Cell::Unknown => None,
            },
            Self::Selected(column, _) => match image.selected.and_then(|row| row.get(*column)) {
                Some(None) => return State::Null,
                value => value.and_then(Option::as_ref).map(|it| text.extend(it)),
            },
            Self::Capture(value) => {
                text.extend(value);
                Some(())
            }
            Self::Unpublished => None,
        };
        written.map_or(State::Unknown, |()| State::Known)
    }

    fn column_type(&self) -> &ColumnType {
        match self {
            Self::Column(_, column_type) | Self::Selected(_, column_type) => column_type,
            Self::Capture(_) | Self::Unpublished => &ColumnType::Text,
        }
    }

    /// The value as SQL, or why there is none.
    pub fn literal(&self, image: Image<'_>) -> Result<String, State> {
        let mut text = Vec::new();
        match self.write(image, &mut text) {
            State::Known => sql::literal(self.column_type(), &text).ok_or(State::Unknown),
            state => Err(state),
        }
    }
}

/// A rule's `where`.
pub(crate) struct Gate<'a>(Vec<(&'a Test, Origin)>);

impl<'a> Gate<'a> {
    pub fn new(rule: &'a Rule, names: Names<'_>) -> Self {
        let tests = rule.tests.iter();
        Self(
            tests
                .map(|it| (it, Origin::new(&it.column, names)))
                .collect(),
        )
    }

    /// An unknown value passes.
    #[inline]
    pub fn admits(&self, image: Image<'_>) -> bool {
        self.0.iter().all(|(test, origin)| {
            let mut text = Vec::new();
            let is_number = match origin {
                Origin::Capture(text) => text.iter().all(u8::is_ascii_digit),
                _ => origin.column_type().is_number(),
            };
            match origin.write(image, &mut text) {
                State::Known => test.holds(Some(&text), is_number),
                State::Null => test.holds(None, is_number),
                State::Unknown => true,
            }
        })
    }
}
