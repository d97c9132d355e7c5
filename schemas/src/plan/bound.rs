//! A template whose placeholders have been tied to a table's columns.

use std::ops::Range;

use super::origin::{Image, Names, Origin};
use crate::filter::State;
use crate::pattern::{Part, Pattern};
use crate::template::{KeyTemplate, Placeholder};

/// The filtered values of one template for one row.
#[derive(Default)]
pub(crate) struct Values {
    text: Vec<u8>,
    /// `None` for a value that is unknown.
    ranges: Vec<Option<Range<usize>>>,
}

impl Values {
    fn get(&self, index: usize) -> Option<&[u8]> {
        self.ranges.get(index)?.clone().map(|it| &self.text[it])
    }

    pub fn has_unknown(&self) -> bool {
        self.ranges.contains(&None)
    }

    /// Appends bytes that only equal values give.
    pub fn identify(&self, identity: &mut Vec<u8>) {
        identity.extend(&self.text);
        for range in &self.ranges {
            let end = range.as_ref().map_or(usize::MAX, |range| range.end);
            identity.extend(end.to_le_bytes());
        }
    }
}

pub(crate) struct Bound<'a> {
    pub template: &'a KeyTemplate,
    pub origins: Vec<Origin>,
    pub has_wildcard: bool,
}

impl<'a> Bound<'a> {
    pub fn new(template: &'a KeyTemplate, names: Names<'_>) -> Self {
        let placeholders = template.placeholders().iter();
        Self {
            template,
            origins: placeholders
                .map(|it| Origin::new(&it.name, names))
                .collect(),
            has_wildcard: template.has_wildcard(),
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.origins.iter().filter_map(|origin| match origin {
            Origin::Column(column, _) => Some(*column),
            _ => None,
        })
    }

    /// `None` when a value is NULL, which names no key.
    #[inline]
    pub fn evaluate(&self, image: Image<'_>, values: &mut Values) -> Option<()> {
        let Values { text, ranges } = values;
        text.clear();
        ranges.clear();
        for (origin, placeholder) in self.origins.iter().zip(self.template.placeholders()) {
            let start = text.len();
            let state = origin.write(image, text);
            ranges.push(match placeholder.filters.apply(state, text, start) {
                State::Known => Some(start..text.len()),
                State::Unknown => None,
                State::Null => return None,
            });
        }
        Some(())
    }

    /// Calls `emit` with each text, built in `scratch`. `None` when they cannot be listed.
    #[inline]
    pub fn render(
        &self,
        values: &Values,
        scratch: &mut Vec<u8>,
        emit: &mut impl FnMut(&[u8]),
    ) -> Option<()> {
        if self.has_wildcard || values.has_unknown() {
            return None;
        }
        let value = |index| values.get(index).unwrap_or_default();
        self.template.render(&value, scratch, emit)
    }

    pub fn texts(&self, values: &Values) -> Option<Vec<Vec<u8>>> {
        let mut texts = Vec::new();
        self.render(values, &mut Vec::new(), &mut |text| {
            texts.push(text.to_vec())
        })?;
        Some(texts)
    }

    /// The one text of a template that has no range, if the row gives it.
    pub fn text(&self, image: Image<'_>) -> Option<Vec<u8>> {
        let mut values = Values::default();
        self.evaluate(image, &mut values)?;
        self.texts(&values)?.pop()
    }

    /// With `shape` for each unknown value. With no values at all, only captures are known.
    pub fn pattern(&self, values: &Values, shape: impl Fn(&Placeholder) -> Vec<Part>) -> Pattern {
        self.template.pattern(|index| {
            let placeholder = &self.template.placeholders()[index];
            let known = match &self.origins[index] {
                Origin::Capture(text) => placeholder.filters.applied_to(text),
                _ => values.get(index).map(Vec::from),
            };
            known.map_or_else(|| shape(placeholder), |text| vec![Part::Literal(text)])
        })
    }
}
