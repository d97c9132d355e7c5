//! Reads a key back: what stands in it for each placeholder.

use super::{KeyTemplate, Piece};

/// What `java_string` puts before the text.
const JAVA_HEADER_BYTES: usize = 7;

impl KeyTemplate {
    /// The filtered text of each placeholder in a key, by its index. It is `None` for one that is
    /// hashed with others, or has no literal text to part it from its neighbour. Each value takes
    /// the least that it can. `None` when the literal text does not fit.
    pub fn values_in<'k>(&self, key: &'k [u8]) -> Option<Vec<Option<&'k [u8]>>> {
        let (pieces, mut rest) = match (self.pieces.as_slice(), key.get(JAVA_HEADER_BYTES..)) {
            ([Piece::Group(inner, filters)], Some(text))
                if filters.applied_to(text).as_deref() == Some(key) =>
            {
                (inner.as_slice(), text)
            }
            (pieces, _) => (pieces, key),
        };
        let mut values = vec![None; self.placeholders.len()];
        let mut stretches = pieces
            .split_inclusive(|it| matches!(it, Piece::Text(_)))
            .peekable();
        while let Some(stretch) = stretches.next() {
            let (open, text) = match stretch {
                [open @ .., Piece::Text(text)] => (open, text.as_slice()),
                open => (open, &[][..]),
            };
            let length = match (open, stretches.peek()) {
                ([], _) => 0,
                (_, None) => rest.len().checked_sub(text.len())?,
                _ => memchr::memmem::find(rest, text)?,
            };
            if let [Piece::Value(index)] = open {
                values[*index] = Some(&rest[..length]);
            }
            rest = rest[length..].strip_prefix(text)?;
        }
        rest.is_empty().then_some(values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_rendered_key_gives_its_values_back(a in "[a-c0-9-]{0,6}", b in "[a-c:.]{0,6}") {
            for text in ["k:{a}:{b}", "{a}/{1..2}/{b}.x", "{'k:{a}:{b}'|java_string}"] {
                let (template, values) = (KeyTemplate::parse(text).unwrap(), [a.as_bytes(), b.as_bytes()]);
                template.render(&|index| values[index], &mut Vec::new(), &mut |key| {
                    assert_eq!(template.values_in(key), Some(values.map(Some).to_vec()));
                });
            }
        }

        #[test]
        fn what_cannot_be_parted_is_not_guessed(key in "k?:?[a-c:]{0,8}") {
            let values = KeyTemplate::parse("k:{a}{b}").unwrap().values_in(key.as_bytes());
            prop_assert_eq!(values, key.starts_with("k:").then_some(vec![None, None]));
        }
    }
}
