//! One value out of a JSON document: `$.tags[0]`, `$."a key"`.

use std::collections::HashMap;

use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Member(String),
    Element(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct JsonPath(Vec<Step>);

impl JsonPath {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
                let (name, rest) = quoted.split_once('"')?;
                (Step::Member(name.into()), rest)
            } else if let Some(bare) = rest.strip_prefix('.') {
                let (name, rest) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
                let is_name = !name.is_empty() && !name.contains('*');
                (is_name.then(|| Step::Member(name.into()))?, rest)
            } else {
                let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
                (Step::Element(index.parse().ok()?), rest)
            };
            steps.push(step);
        }
        Some(Self(steps))
    }

    /// A string comes without its quotes, and anything else as the document spells it. A null is
    /// the same as no value.
    pub fn follow(&self, mut value: &RawValue) -> Option<Vec<u8>> {
        for step in &self.0 {
            let inner = match step {
                Step::Member(name) => serde_json::from_str::<HashMap<String, _>>(value.get())
                    .map(|mut members| members.remove(name)),
                Step::Element(index) => serde_json::from_str::<Vec<_>>(value.get())
                    .map(|elements| elements.get(*index).copied()),
            };
            value = inner.ok()??;
        }
        match value.get() {
            "null" => None,
            text => Some(serde_json::from_str::<String>(text).map_or(text.into(), Vec::from)),
        }
    }
}
