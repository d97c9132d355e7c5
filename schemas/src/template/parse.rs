//! From the text of a template to its pieces.

use super::{Piece, Placeholder, TemplateError};
use crate::filter::Chain;

const MAX_DEPTH: usize = 4;

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub placeholders: &'a mut Vec<Placeholder>,
}

impl Parser<'_> {
    fn skip(&mut self, text: &str) -> bool {
        let after = self.rest.strip_prefix(text);
        after.inspect(|after| self.rest = after).is_some()
    }

    /// Reads to the end, or inside a group to its closing quote.
    pub fn pieces(&mut self, depth: usize) -> Result<Vec<Piece>, TemplateError> {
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
