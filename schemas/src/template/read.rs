//! From a key back to the values that it was made of.

use super::{KeyTemplate, Piece, Placeholder};

/// Bounds the search, since values that hold separators can be split in many ways.
const MAX_STEPS: usize = 10_000;

/// For each placeholder, its filtered text, unless a group hides it.
pub(crate) type Reading = Vec<Option<Vec<u8>>>;

impl KeyTemplate {
    /// Every way to split a key among the placeholders. `None` when there are too many.
    pub fn readings(&self, key: &[u8]) -> Option<Vec<Reading>> {
        let blank = vec![None; self.placeholders.len()];
        let mut search = Search {
            placeholders: &self.placeholders,
            steps_left: MAX_STEPS,
        };
        search.split(&self.pieces, key, blank)
    }
}

struct Search<'a> {
    placeholders: &'a [Placeholder],
    steps_left: usize,
}

impl Search<'_> {
    fn split(&mut self, pieces: &[Piece], text: &[u8], so_far: Reading) -> Option<Vec<Reading>> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let Some((piece, later)) = pieces.split_first() else {
            return Some(Vec::from_iter(text.is_empty().then_some(so_far)));
        };
        if let Piece::Text(literal) = piece {
            return match text.strip_prefix(literal.as_slice()) {
                Some(rest) => self.split(later, rest, so_far),
                None => Some(Vec::new()),
            };
        }
        let mut found = Vec::new();
        let shortest = if later.is_empty() { text.len() } else { 0 };
        for (taken, rest) in (shortest..=text.len()).map(|end| text.split_at(end)) {
            if later
                .first()
                .is_none_or(|next| rest.starts_with(next.text()))
            {
                for reading in self.take(piece, taken, so_far.clone())? {
                    found.extend(self.split(later, rest, reading)?);
                }
            }
        }
        Some(found)
    }

    fn take(&mut self, piece: &Piece, text: &[u8], mut so_far: Reading) -> Option<Vec<Reading>> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        match piece {
            Piece::Value(index) if !self.can_give(*index, text) => return Some(Vec::new()),
            Piece::Value(index) => so_far[*index] = Some(text.to_vec()),
            Piece::Group(inner, filters) if filters.is_reversible() => {
                let mut found = Vec::new();
                for input in filters.undo(text) {
                    found.extend(self.split(inner, &input, so_far.clone())?);
                }
                return Some(found);
            }
            _ => {}
        }
        Some(vec![so_far])
    }

    /// Where no literal text parts two placeholders, only their filters tell where one ends.
    fn can_give(&self, index: usize, text: &[u8]) -> bool {
        let filters = &self.placeholders[index].filters;
        let gives = |input: &Vec<u8>| filters.applied_to(input).as_deref() == Some(text);
        filters.is_empty() || !filters.is_reversible() || filters.undo(text).iter().any(gives)
    }
}
