//! Filters change a value on its way into a key: `{sku|lower}`.

use crate::pattern::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Lower,
    Upper,
}

impl Filter {
    pub const NAMED: [(&str, Self); 2] = [("lower", Self::Lower), ("upper", Self::Upper)];

    pub fn named(name: &str) -> Option<Self> {
        let mut filters = Self::NAMED.into_iter();
        let found = filters.find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, filter)| filter)
    }

    /// Rewrites `text[start..]`. UTF-8 follows Unicode's case mapping, and other bytes ASCII's.
    pub fn apply(self, text: &mut Vec<u8>, start: usize) {
        let value = &mut text[start..];
        let unicode = str::from_utf8(value).ok().filter(|value| !value.is_ascii());
        let changed = match (self, unicode) {
            (Self::Lower, None) => return value.make_ascii_lowercase(),
            (Self::Upper, None) => return value.make_ascii_uppercase(),
            (Self::Lower, Some(value)) => value.to_lowercase(),
            (Self::Upper, Some(value)) => value.to_uppercase(),
        };
        text.truncate(start);
        text.extend(changed.as_bytes());
    }

    /// The shape of this filter's output, given that of its input.
    pub fn reshape(self, shape: &mut [Part]) {
        for part in shape {
            match part {
                Part::Literal(text) => self.apply(text, 0),
                Part::OneOf(texts) => texts.iter_mut().for_each(|text| self.apply(text, 0)),
                Part::Run { .. } | Part::Number { .. } => {}
            }
        }
    }
}
