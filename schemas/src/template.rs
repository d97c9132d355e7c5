//! Key templates: `category:{category_id}:page:{1..20}`.

use crate::filter::Filter;
use crate::pattern::{Part, Pattern};
use crate::problem::nearest;

const MAX_TEMPLATE_BYTES: usize = 4096;
/// The most keys that the ranges of one template may name for one row.
const MAX_KEYS_PER_ROW: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a template may be at most {MAX_TEMPLATE_BYTES} bytes long")]
    TooLong,
    #[error("`{{` is never closed; write `{{{{` for the character itself")]
    Unclosed,
    #[error("`}}` closes nothing; write `}}}}` for the character itself")]
    Unopened,
    #[error("a placeholder needs a column, as in `{{id}}`, or a range, as in `{{1..20}}`")]
    Empty,
    #[error("unknown filter `{0}`; {mend}", mend = filter_mend(.0))]
    UnknownFilter(String),
    #[error("`{{{0}}}` is no range; write two whole numbers, the lower first, as in `{{1..20}}`")]
    BadRange(String),
    #[error("its ranges name over {MAX_KEYS_PER_ROW} keys for each row; use `*` in their place")]
    TooManyKeys,
}

fn filter_mend(given: &str) -> String {
    let names = Filter::NAMED.map(|(name, _)| name);
    match nearest(given, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the filters are {}", names.join(", ")),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    /// A column or a capture.
    pub name: String,
    pub filters: Vec<Filter>,
    /// The separators written beside it, at which an unknown text value is taken to stop.
    pub stops: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(Vec<u8>),
    /// An index into the template's placeholders.
    Value(usize),
    Range {
        from: u64,
        to: u64,
    },
    Wildcard,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyTemplate {
    text: String,
    pieces: Vec<Piece>,
    placeholders: Vec<Placeholder>,
}

impl KeyTemplate {
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        if text.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLong);
        }
        let mut template = Self {
            text: text.to_owned(),
            pieces: Vec::new(),
            placeholders: Vec::new(),
        };
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            rest = template.take_piece(rest)?;
        }
        template.find_stops();
        if template.keys_per_row() > MAX_KEYS_PER_ROW {
            return Err(TemplateError::TooManyKeys);
        }
        Ok(template)
    }

    fn take_piece<'a>(&mut self, text: &'a [u8]) -> Result<&'a [u8], TemplateError> {
        let (literal, length) = match text {
            [b'{', b'{', ..] | [b'}', b'}', ..] | [b'\\', b'\\', b'*', ..] => (text[0], 2),
            [b'\\', b'*', ..] => (b'*', 2),
            [b'}', ..] => return Err(TemplateError::Unopened),
            [b'*', rest @ ..] => {
                self.pieces.push(Piece::Wildcard);
                return Ok(rest);
            }
            [b'{', rest @ ..] => {
                let end = memchr::memchr2(b'{', b'}', rest).filter(|&end| rest[end] == b'}');
                let end = end.ok_or(TemplateError::Unclosed)?;
                self.add_placeholder(&String::from_utf8_lossy(&rest[..end]))?;
                return Ok(&rest[end + 1..]);
            }
            _ => (text[0], 1),
        };
        match self.pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(literal),
            _ => self.pieces.push(Piece::Text(vec![literal])),
        }
        Ok(&text[length..])
    }

    fn add_placeholder(&mut self, inside: &str) -> Result<(), TemplateError> {
        if let Some((from, to)) = inside.split_once("..") {
            return match (from.trim().parse(), to.trim().parse()) {
                (Ok(from), Ok(to)) if from <= to => {
                    self.pieces.push(Piece::Range { from, to });
                    Ok(())
                }
                _ => Err(TemplateError::BadRange(inside.to_owned())),
            };
        }
        let mut words = inside.split('|').map(str::trim);
        let name = words.next().filter(|name| !name.is_empty());
        let name = name.ok_or(TemplateError::Empty)?.to_owned();
        let filters = words
            .map(|word| {
                Filter::named(word).ok_or_else(|| TemplateError::UnknownFilter(word.into()))
            })
            .collect::<Result<_, _>>()?;
        self.pieces.push(Piece::Value(self.placeholders.len()));
        self.placeholders.push(Placeholder {
            name,
            filters,
            stops: Vec::new(),
        });
        Ok(())
    }

    fn find_stops(&mut self) {
        for pair in self.pieces.windows(2) {
            let (index, beside) = match pair {
                [Piece::Text(text), Piece::Value(index)] => (*index, text.last()),
                [Piece::Value(index), Piece::Text(text)] => (*index, text.first()),
                _ => continue,
            };
            let stops = &mut self.placeholders[index].stops;
            stops.extend(beside.filter(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()));
            stops.dedup();
        }
    }

    fn keys_per_row(&self) -> u64 {
        let sizes = self.pieces.iter().map(|piece| match piece {
            Piece::Range { from, to } => (to - from).saturating_add(1),
            _ => 1,
        });
        sizes.fold(1, u64::saturating_mul)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn placeholders(&self) -> &[Placeholder] {
        &self.placeholders
    }

    pub fn has_wildcard(&self) -> bool {
        self.pieces.contains(&Piece::Wildcard)
    }

    pub fn has_literal_text(&self) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Text(_)))
    }

    /// Calls `emit` with each key of a template that has no wildcard. `value` gives the filtered
    /// text of a placeholder by its index, and `key` is scratch space.
    pub(crate) fn render<'v>(
        &self,
        value: &impl Fn(usize) -> &'v [u8],
        key: &mut Vec<u8>,
        emit: &mut impl FnMut(&[u8]),
    ) {
        key.clear();
        render_pieces(&self.pieces, value, key, emit);
    }

    /// The keys that fit when `shape` gives what each placeholder, by its index, may be.
    pub(crate) fn pattern(&self, mut shape: impl FnMut(usize) -> Vec<Part>) -> Pattern {
        let mut pattern = Pattern::default();
        for piece in &self.pieces {
            match *piece {
                Piece::Text(ref text) => pattern.push(Part::Literal(text.clone())),
                Piece::Value(index) => pattern.extend(shape(index)),
                Piece::Range { from, to } => pattern.push(Part::Number { from, to }),
                Piece::Wildcard => pattern.push(Part::ANYTHING),
            }
        }
        pattern
    }
}

fn render_pieces<'v>(
    pieces: &[Piece],
    value: &impl Fn(usize) -> &'v [u8],
    key: &mut Vec<u8>,
    emit: &mut impl FnMut(&[u8]),
) {
    for (at, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Text(ref text) => key.extend_from_slice(text),
            Piece::Value(index) => key.extend_from_slice(value(index)),
            Piece::Range { from, to } => {
                let length = key.len();
                for number in from..=to {
                    key.truncate(length);
                    key.extend(itoa::Buffer::new().format(number).as_bytes());
                    render_pieces(&pieces[at + 1..], value, key, emit);
                }
                return;
            }
            Piece::Wildcard => unreachable!("a wildcard gives a pattern, not keys"),
        }
    }
    emit(key);
}
