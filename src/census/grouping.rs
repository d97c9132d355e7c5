//! Groups keys by shape.
//!
//! Keys are split together, token by token. Numbers and the like are values at sight. A word is
//! literal if the schema has it or it recurs, and otherwise starts a value of free text.

use std::collections::BTreeMap;
use std::ops::Range;

use super::shape::{Member, Piece, Shape, java_start};
use super::token::{self, Kind, Token};
use super::words;

/// A word that this many keys share is literal, unless it has over `MOST_LITERALS` rivals.
const RECURRING: usize = 8;
const MOST_LITERALS: usize = 100;
/// The rest of a key that has more tokens than this is one value.
const MOST_TOKENS: usize = 64;

/// The commonest shape comes first. `is_name` knows the names of tables and columns.
pub fn group<'k>(
    keys: impl IntoIterator<Item = &'k [u8]>,
    is_name: impl Fn(&[u8]) -> bool,
) -> Vec<Shape<'k>> {
    let mut branches = [Branch::default(), Branch::default()];
    branches[1].shape.is_java = true;
    for key in keys {
        let start = java_start(key);
        let member = Member {
            key,
            slots: Vec::new(),
        };
        let branch = &mut branches[usize::from(start.is_some())];
        branch.cursors.push((member, start.unwrap_or(0)));
    }
    let (mut branches, mut shapes) = (Vec::from(branches), Vec::new());
    while let Some(branch) = branches.pop() {
        branch.divide(&is_name, &mut branches, &mut shapes);
    }
    shapes.sort_by_cached_key(|it| (std::cmp::Reverse(it.members.len()), it.to_string()));
    shapes
}

/// Keys that have one shape so far, each with how far it has been read.
#[derive(Default)]
struct Branch<'k> {
    shape: Shape<'k>,
    depth: usize,
    cursors: Vec<(Member<'k>, usize)>,
}

type Step<'k> = (Member<'k>, Range<usize>);

impl<'k> Branch<'k> {
    fn divide(
        mut self,
        is_name: &impl Fn(&[u8]) -> bool,
        branches: &mut Vec<Self>,
        shapes: &mut Vec<Shape<'k>>,
    ) {
        for (token, steps) in self.next_tokens(is_name) {
            let mut shape = self.shape.clone();
            let mut steps = steps.into_iter();
            let cursors = match token {
                Token::End => {
                    shape.members = steps.map(|(member, _)| member).collect();
                    shapes.push(shape);
                    continue;
                }
                Token::Separator(text) | Token::Word(text) => {
                    shape.push_literal(text);
                    steps.map(|(member, span)| (member, span.end)).collect()
                }
                Token::Value(kind) => {
                    shape.pieces.push(Piece::Slot(kind));
                    let take = |(mut member, span): Step<'k>| {
                        member.slots.push(span.clone());
                        (member, span.end)
                    };
                    steps.by_ref().map(take).collect()
                }
            };
            branches.push(Self {
                shape,
                depth: self.depth + 1,
                cursors,
            });
        }
    }

    fn next_tokens(
        &mut self,
        is_name: &impl Fn(&[u8]) -> bool,
    ) -> BTreeMap<Token<'k>, Vec<Step<'k>>> {
        let mut tokens = BTreeMap::<Token, Vec<Step>>::new();
        for (member, at) in std::mem::take(&mut self.cursors) {
            let (token, end) = match self.depth >= MOST_TOKENS && at < member.key.len() {
                true => (Token::Value(Kind::Text), member.key.len()),
                false => token::next(member.key, at, is_name),
            };
            tokens.entry(token).or_default().push((member, at..end));
        }
        let rivals = tokens
            .keys()
            .filter(|it| matches!(it, Token::Word(_)))
            .count();
        // A key's first word is its prefix, however many prefixes there are.
        let is_first = !self
            .shape
            .literals()
            .any(|it| it.iter().any(u8::is_ascii_alphabetic));
        let is_value = |token: &Token, steps: &mut Vec<Step>| {
            let Token::Word(word) = token else {
                return false;
            };
            let recurs = steps.len() >= rivals
                || (steps.len() >= RECURRING && rivals <= MOST_LITERALS)
                || (is_first && steps.iter().any(|(it, span)| span.end < it.key.len()));
            !recurs && !is_name(word) && !words::marks_state(&String::from_utf8_lossy(word))
        };
        let values: Vec<_> = tokens.extract_if(.., is_value).collect();
        for (member, span) in values.into_iter().flat_map(|(_, steps)| steps) {
            let span = token::rest_of_segment(member.key, span.start);
            let texts = tokens.entry(Token::Value(Kind::Text)).or_default();
            texts.push((member, span));
        }
        tokens
    }
}

#[cfg(test)]
mod tests {
    use unstale_schemas::pattern::printable;

    use super::*;
    use crate::census::shape::JAVA_STRING;

    fn shapes(keys: &[Vec<u8>]) -> Vec<Shape<'_>> {
        let is_name = |word: &[u8]| [&b"t0001"[..], b"t0002", b"sku"].contains(&word);
        group(keys.iter().map(Vec::as_slice), is_name)
    }

    #[test]
    fn values_are_told_from_literal_text() {
        let mut keys = Vec::new();
        for (number, name) in ["ann", "bob", "cy-d", "dee", "eve"].iter().enumerate() {
            let uuid = format!("3e11fa47-71ca-11e1-9e33-c80aa942956{number}");
            let texts = [
                format!("user:{number}:orders"),
                format!("user:{number}:cart"),
                format!("user:{name}"),
                format!("user:{name}@example.com"),
                format!("user:sku:{name}"),
                format!(":1:product_{number}"),
                format!("prices::SimpleKey [{number}, 2024-01-0{number}]"),
                format!("order/{uuid}"),
                format!("page{number}"),
                format!("t0001:{number}"),
                format!("t0002:{number}"),
            ];
            keys.extend(texts.map(String::into_bytes));
            keys.push([JAVA_STRING, b"\x00\x03a:", &[b'0' + number as u8]].concat());
        }
        let mut found: Vec<_> = shapes(&keys).iter().map(Shape::to_string).collect();
        found.sort();
        let expected = [
            ":<number>:product_<number>",
            "a:<number> (Java string)",
            "order/<uuid>",
            "page<number>",
            "prices::SimpleKey [<number>, <date>]",
            "t0001:<number>",
            "t0002:<number>",
            "user:<number>:cart",
            "user:<number>:orders",
            "user:<text>",
            "user:sku:<text>",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn any_key_is_its_shape_with_its_values_put_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts: [&[u8]; 12] = [
            b":",
            b"-",
            b"@",
            b"sku",
            b"ab",
            b"7",
            b"42",
            b"\xff",
            b" ",
            b"2024-01-01",
            b"[",
            b"a1b2c3d4e5f6a7b8c9",
        ];
        let mut key = |_| {
            let length = if random.u8(..) == 0 {
                200
            } else {
                random.usize(..7)
            };
            (0..length)
                .flat_map(|_| parts[random.usize(..12)])
                .copied()
                .collect()
        };
        let keys: Vec<Vec<u8>> = (0..3000).map(&mut key).collect();
        let fine = shapes(&keys);
        assert_eq!(fine.iter().map(|it| it.members.len()).sum::<usize>(), 3000);
        let coarse: Vec<_> = fine.iter().filter_map(Shape::coarser).collect();
        let opened = fine.iter().flat_map(|it| it.with_a_word_opened(|_| false));
        let opened: Vec<_> = opened.map(|it| it.1).collect();
        for shape in fine.iter().chain(&coarse).chain(&opened) {
            for member in &shape.members {
                let (mut spelt, mut slots) = (Vec::new(), 0..);
                for piece in &shape.pieces {
                    spelt.extend_from_slice(match piece {
                        Piece::Literal(text) => text,
                        Piece::Slot(_) => member.value(slots.next().unwrap()),
                    });
                }
                assert_eq!(printable(&spelt), printable(member.key), "{shape}");
            }
        }
    }
}
