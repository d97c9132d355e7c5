//! Dates in keys: their formats and time zones.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use crate::pattern::{ByteSet, Part};
use crate::value::digit_groups;

/// What each specifier prints: a layout for [`digit_groups`], or else free digits or letters.
const SPECIFIERS: [(&str, Prints); 24] = [
    ("%Y", Prints::Groups("4")),
    ("%y", Prints::Groups("2")),
    ("%m", Prints::Groups("2")),
    ("%d", Prints::Groups("2")),
    ("%H", Prints::Groups("2")),
    ("%I", Prints::Groups("2")),
    ("%M", Prints::Groups("2")),
    ("%S", Prints::Groups("2")),
    ("%F", Prints::Groups("4-2-2")),
    ("%T", Prints::Groups("2:2:2")),
    ("%3f", Prints::Groups("3")),
    ("%6f", Prints::Groups("6")),
    ("%j", Prints::Groups("3")),
    ("%G", Prints::Groups("4")),
    ("%V", Prints::Groups("2")),
    ("%-m", Prints::Digits),
    ("%-d", Prints::Digits),
    ("%-H", Prints::Digits),
    ("%s", Prints::Digits),
    ("%a", Prints::Letters),
    ("%b", Prints::Letters),
    ("%B", Prints::Letters),
    ("%p", Prints::Letters),
    ("%%", Prints::Groups("%")),
];

#[derive(Clone, Copy)]
enum Prints {
    Groups(&'static str),
    Digits,
    Letters,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct DateFormat {
    text: String,
    pub shape: Vec<Part>,
}

impl DateFormat {
    pub fn specifiers() -> String {
        SPECIFIERS.map(|(name, _)| name).join(" ")
    }

    /// Fails with a specifier that it does not know.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut shape, mut rest) = (Vec::new(), text);
        while let Some(at) = rest.find('%') {
            shape.push(Part::Literal(rest[..at].into()));
            rest = &rest[at..];
            let known = SPECIFIERS.iter().find(|(name, _)| rest.starts_with(name));
            let unknown = || String::from_iter(rest.chars().take(2));
            let (name, prints) = known.ok_or_else(unknown)?;
            shape.extend(match prints {
                Prints::Groups(layout) => digit_groups(layout),
                Prints::Digits => vec![Part::optional(b'-'), Part::digits(1, 12)],
                Prints::Letters => vec![Part::Run {
                    of: ByteSet::from_fn(|byte| byte.is_ascii_alphabetic()),
                    min: 2,
                    max: 9,
                }],
            });
            rest = &rest[name.len()..];
        }
        shape.push(Part::Literal(rest.into()));
        shape.retain(|part| *part != Part::Literal(Vec::new()));
        Ok(Self {
            text: text.to_owned(),
            shape,
        })
    }

    /// `None` for what is no date, a zero date included.
    pub fn apply(&self, value: &str) -> Option<String> {
        let time = value.parse::<DateTime>().ok()?;
        let mut time = jiff::fmt::strtime::BrokenDownTime::from(time);
        time.set_offset(Some(Offset::UTC));
        time.to_string(&self.text).ok()
    }
}

/// The same moment on the zone's clocks, spelt as the value was. A DATE has no time to move.
pub(super) fn shift(value: &str, zone: &TimeZone) -> Option<String> {
    let moment = Offset::UTC.to_timestamp(value.parse().ok()?).ok()?;
    let Some(fraction) = value.get("2000-01-01 00:00:00".len()..) else {
        return Some(value.to_owned());
    };
    let local = zone.to_datetime(moment);
    Some(format!("{}{fraction}", local.strftime("%F %T")))
}
