//! From the text of a template to its pieces.

use super::{KeyTemplate, MAX_KEYS_PER_ROW, Piece, Placeholder, Wrapping};
use crate::filter::{Chain, FilterError};

const MAX_DEPTH: usize = 4;
const MAX_TEMPLATE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a template may be at most {MAX_TEMPLATE_BYTES} bytes long")]
    TooLong,
    #[error("`{{` is never closed; write `{{{{` for the character itself")]
    Unclosed,
    #[error("`}}` closes nothing; write `}}}}` for the character itself")]
    Unopened,
    #[error("a group needs its closing quote and a filter, as in `{{'{{a}}:{{b}}'|md5}}`")]
    UnclosedGroup,
    #[error("groups may be nested at most {0} deep")]
    TooDeep(usize),
    #[error("a placeholder needs a column, as in `{{id}}`, or a range, as in `{{1..20}}`")]
    Empty,
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("`{{{0}}}` is no range; write two whole numbers, the lower first, as in `{{1..20}}`")]
    BadRange(String),
    #[error("its ranges name over {MAX_KEYS_PER_ROW} keys for each row; use `*` in their place")]
    TooManyKeys,
}

impl KeyTemplate {
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        Self::parse_within(text, &Wrapping::default())
    }

    pub fn parse_within(text: &str, wrapping: &Wrapping) -> Result<Self, TemplateError> {
        let mut template = wrapping.prefix.clone();
        template.text += text;
        if template.text.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLong);
        }
        let mut parser = Parser {
            rest: text,
            placeholders: &mut template.placeholders,
        };
        for piece in parser.pieces(0)? {
            piece.append_to(&mut template.pieces);
        }
        if !wrapping.encode.is_empty() {
            template.pieces = vec![Piece::group(template.pieces, wrapping.encode.clone())];
        }
        survey(&template.pieces, [None; 2], &[], &mut template.placeholders);
        if template.keys_per_row() > MAX_KEYS_PER_ROW {
            return Err(TemplateError::TooManyKeys);
        }
        Ok(template)
    }
}

struct Parser<'a> {
    rest: &'a str,
    placeholders: &'a mut Vec<Placeholder>,
}

impl Parser<'_> {
    fn skip(&mut self, text: &str) -> bool {
        let after = self.rest.strip_prefix(text);
        after.inspect(|after| self.rest = after).is_some()
    }

    /// Reads to the end, or inside a group to its closing quote.
    fn pieces(&mut self, depth: usize) -> Result<Vec<Piece>, TemplateError> {
        let mut pieces = Vec::new();
        while let Some(next) = self.rest.chars().next() {
            let (literal, length) = match self.rest.as_bytes() {
                [b'{', b'{', ..] | [b'}', b'}', ..] | [b'\\', b'\\', b'*', ..] => (next, 2),
                [b'\'', b'\'', ..] if depth > 0 => (next, 2),
                [b'\'', ..] if depth > 0 => break,
                [b'\\', b'*', ..] => ('*', 2),
                [b'}', ..] if depth > 0 => return Err(TemplateError::UnclosedGroup),
                [b'}', ..] => return Err(TemplateError::Unopened),
                [b'*' | b'{', ..] => {
                    self.rest = &self.rest[1..];
                    let piece = match next {
                        '*' => Piece::Wildcard,
                        _ => self.braces(depth)?,
                    };
                    piece.append_to(&mut pieces);
                    continue;
                }
                _ => (next, next.len_utf8()),
            };
            self.rest = &self.rest[length..];
            Piece::Text(literal.to_string().into()).append_to(&mut pieces);
        }
        Ok(pieces)
    }

    /// Reads what follows `{`.
    fn braces(&mut self, depth: usize) -> Result<Piece, TemplateError> {
        self.rest = self.rest.trim_start();
        if self.skip("'") {
            return self.group(depth + 1);
        }
        let end = self.rest.find(['|', '{', '}']);
        let name;
        (name, self.rest) = self.rest.split_at(end.ok_or(TemplateError::Unclosed)?);
        let filters = self.filters_to_brace()?;
        if let Some((from, to)) = name.split_once("..") {
            return match (from.trim().parse(), to.trim().parse()) {
                (Ok(from), Ok(to)) if from <= to => {
                    Ok(Piece::group(vec![Piece::Range { from, to }], filters))
                }
                _ => Err(TemplateError::BadRange(name.to_owned())),
            };
        }
        if name.is_empty() {
            return Err(TemplateError::Empty);
        }
        self.placeholders.push(Placeholder {
            name: name.trim().to_owned(),
            filters,
            ..Placeholder::default()
        });
        Ok(Piece::Value(self.placeholders.len() - 1))
    }

    fn group(&mut self, depth: usize) -> Result<Piece, TemplateError> {
        if depth > MAX_DEPTH {
            return Err(TemplateError::TooDeep(MAX_DEPTH));
        }
        let pieces = self.pieces(depth)?;
        if !self.skip("'") {
            return Err(TemplateError::UnclosedGroup);
        }
        self.rest = self.rest.trim_start();
        if !self.rest.starts_with('|') {
            return Err(TemplateError::UnclosedGroup);
        }
        Ok(Piece::group(pieces, self.filters_to_brace()?))
    }

    fn filters_to_brace(&mut self) -> Result<Chain, TemplateError> {
        let filters = match self.skip("|") {
            true => Chain::take(&mut self.rest)?,
            false => Chain::default(),
        };
        let is_closed = self.skip("}");
        is_closed.then_some(filters).ok_or(TemplateError::Unclosed)
    }
}

/// Tells each placeholder what lies beside it, and what the filters around it do to it.
fn survey(
    pieces: &[Piece],
    [first, last]: [Option<u8>; 2],
    around: &[&Chain],
    placeholders: &mut [Placeholder],
) {
    for (at, piece) in pieces.iter().enumerate() {
        let before = pieces[..at]
            .last()
            .map_or(first, |it| it.text().last().copied());
        let after = pieces
            .get(at + 1)
            .map_or(last, |it| it.text().first().copied());
        match piece {
            Piece::Value(index) => {
                let placeholder = &mut placeholders[*index];
                let chains = || around.iter().copied().chain([&placeholder.filters]);
                let shows = chains().all(Chain::keeps_text);
                placeholder.keeps_case = chains().all(Chain::keeps_case);
                placeholder.is_reversible = chains().all(Chain::is_reversible);
                placeholder.folds_case = chains().any(Chain::folds_case);
                let beside = [before, after].into_iter().flatten();
                let separators =
                    beside.filter(|byte| shows && byte.is_ascii() && !byte.is_ascii_alphanumeric());
                placeholder.stops = separators.collect();
                placeholder.stops.dedup();
            }
            Piece::Group(inner, filters) => {
                let around = [around, &[filters]].concat();
                survey(inner, [before, after], &around, placeholders);
            }
            _ => {}
        }
    }
}
