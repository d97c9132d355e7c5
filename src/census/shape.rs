//! Groups keys by shape: `user:7:orders` and `user:9:orders` are `user:<number>:orders`.
//!
//! Keys are split together, token by token. Numbers and the like are values at sight. A word is
//! literal if the schema has it or it recurs, and otherwise starts a value of free text.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use unstale_schemas::pattern::printable;

pub use super::token::Kind;
use super::token::{self, Token};
use super::words;

/// A word that this many keys share is literal, unless it has over `MOST_LITERALS` rivals.
const RECURRING: usize = 8;
const MOST_LITERALS: usize = 100;
/// The rest of a key that has more tokens than this is one value.
const MOST_TOKENS: usize = 64;
/// How Java serializes a string, before its length in two bytes.
const JAVA_STRING: &[u8] = b"\xac\xed\x00\x05t";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Literal(Vec<u8>),
    Slot(Kind),
}

#[derive(Clone, Debug)]
pub struct Member<'k> {
    pub key: &'k [u8],
    /// Where each slot's value is in the key.
    slots: Vec<Range<usize>>,
}

impl<'k> Member<'k> {
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn value(&self, slot: usize) -> &'k [u8] {
        &self.key[self.slots[slot].clone()]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Shape<'k> {
    /// The keys are serialized Java strings, and `pieces` is the text inside.
    pub is_java: bool,
    pub pieces: Vec<Piece>,
    pub members: Vec<Member<'k>>,
}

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

fn java_start(key: &[u8]) -> Option<usize> {
    let (length, text) = key.strip_prefix(JAVA_STRING)?.split_first_chunk()?;
    (usize::from(u16::from_be_bytes(*length)) == text.len()).then_some(key.len() - text.len())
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

impl<'k> Shape<'k> {
    fn push_literal(&mut self, text: &[u8]) {
        match self.pieces.last_mut() {
            Some(Piece::Literal(last)) => last.extend(text),
            _ if text.is_empty() => {}
            _ => self.pieces.push(Piece::Literal(text.to_vec())),
        }
    }

    fn literals(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Literal(text) => Some(text.as_slice()),
            Piece::Slot(_) => None,
        })
    }

    pub fn kinds(&self) -> Vec<Kind> {
        let kinds = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Slot(kind) => Some(*kind),
            Piece::Literal(_) => None,
        });
        kinds.collect()
    }

    /// The words before each slot, and then those after the last.
    pub fn words(&self) -> Vec<Vec<String>> {
        let mut stretches = vec![Vec::new()];
        for piece in &self.pieces {
            match (piece, stretches.last_mut()) {
                (Piece::Literal(text), Some(last)) => {
                    *last = words::split(&String::from_utf8_lossy(text));
                }
                _ => stretches.push(Vec::new()),
            }
        }
        stretches
    }

    /// A word of it that marks locks, sessions and the like.
    pub fn state_word(&self) -> Option<String> {
        self.words()
            .into_iter()
            .flatten()
            .find(|it| words::marks_state(it))
    }

    /// The value that all keys have in a slot.
    pub fn constant(&self, slot: usize) -> Option<&'k [u8]> {
        let first = self.members.first()?.value(slot);
        let mut others = self.members.iter();
        others.all(|it| it.value(slot) == first).then_some(first)
    }

    /// The same keys with one literal segment made a slot, after that slot's number. A column
    /// with few values, such as a language, looks like literal text.
    pub fn with_a_word_opened(&self, is_name: impl Fn(&[u8]) -> bool) -> Vec<(usize, Self)> {
        let (mut readings, mut slot) = (Vec::new(), 0);
        for (index, piece) in self.pieces.iter().enumerate() {
            let Piece::Literal(text) = piece else {
                slot += 1;
                continue;
            };
            let mut at = 0;
            for segment in text.split(|it| token::is_hard(*it) || *it == b' ') {
                let span = at..at + segment.len();
                at = span.end + 1;
                let touches_slot = (span.start == 0 && index > 0)
                    || (span.end == text.len() && index + 1 < self.pieces.len());
                if !segment.is_empty() && !touches_slot && !is_name(segment) {
                    readings.push((slot, self.opened(index, slot, text, span)));
                }
            }
        }
        readings
    }

    fn opened(&self, index: usize, slot: usize, text: &[u8], span: Range<usize>) -> Self {
        let mut shape = self.clone();
        let literal = |text: &[u8]| (!text.is_empty()).then(|| Piece::Literal(text.to_vec()));
        let (before, after) = (literal(&text[..span.start]), literal(&text[span.end..]));
        let pieces = [before, Some(Piece::Slot(Kind::Text)), after];
        shape
            .pieces
            .splice(index..=index, pieces.into_iter().flatten());
        for member in &mut shape.members {
            let start = match slot.checked_sub(1) {
                Some(previous) => member.slots[previous].end,
                None => java_start(member.key).unwrap_or(0),
            };
            member
                .slots
                .insert(slot, start + span.start..start + span.end);
        }
        shape
    }

    /// The same keys with each slot spread over its whole segment, as `SKU-<number>` may well be
    /// one value. `None` if that changes nothing.
    pub fn coarser(&self) -> Option<Self> {
        let start = |key| java_start(key).unwrap_or(0);
        let spread = |member: &Member<'k>| {
            let (key, mut slots) = (member.key, Vec::new());
            for slot in &member.slots {
                let before = key[start(key)..slot.start].iter().rev();
                let first = slot.start - before.take_while(|it| !token::is_hard(**it)).count();
                slots.push(first..token::rest_of_segment(key, slot.end).end);
            }
            slots.dedup();
            Member { key, slots }
        };
        let members: Vec<_> = self.members.iter().map(spread).collect();
        let (fine, first) = (self.members.first()?, members.first()?.clone());
        let mut shape = Self {
            is_java: self.is_java,
            pieces: Vec::new(),
            members,
        };
        let (kinds, mut at) = (self.kinds(), start(first.key));
        for slot in &first.slots {
            shape.push_literal(first.key.get(at..slot.start)?);
            let unchanged = fine.slots.iter().position(|it| it == slot);
            let kind = unchanged.map_or(Kind::Text, |index| kinds[index]);
            shape.pieces.push(Piece::Slot(kind));
            at = slot.end;
        }
        shape.push_literal(&first.key[at..]);
        let is_even = shape
            .members
            .iter()
            .all(|it| it.slots.len() == first.slots.len());
        (is_even && first.slots != fine.slots).then_some(shape)
    }
}

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for piece in &self.pieces {
            f.write_str(&match piece {
                Piece::Literal(text) => printable(text),
                Piece::Slot(Kind::Integer) => "<number>".into(),
                Piece::Slot(Kind::Uuid) => "<uuid>".into(),
                Piece::Slot(Kind::Hash) => "<hash>".into(),
                Piece::Slot(Kind::Date) => "<date>".into(),
                Piece::Slot(Kind::Text) => "<text>".into(),
            })?;
        }
        f.write_str(if self.is_java { " (Java string)" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
