//! Applies the differences that `binlog_row_value_options=PARTIAL_JSON` logs in place of a document.

use super::json::{MAX_DEPTH, Printer, Stored};
use crate::binlog::cursor::Cursor;

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// A document, unpacked only along the paths that were changed.
enum Node<'a> {
    Stored(Stored<'a>),
    /// The members of an array have empty keys.
    Open {
        is_object: bool,
        members: Vec<(String, Node<'a>)>,
    },
}

enum Step {
    Key(String),
    Index(usize),
    FromEnd(usize),
}

/// `None` when a difference does not apply exactly, as with a path that wraps a scalar.
pub(super) fn write_patched(before: &[u8], diffs: &[u8], out: &mut String) -> Option<()> {
    let mut root = Node::Stored(Stored::document(before));
    let mut cursor = Cursor(diffs);
    while !cursor.is_empty() {
        let operation = cursor.u8().ok()?;
        let mut path = parse_path(std::str::from_utf8(cursor.packed_bytes().ok()?).ok()?)?;
        let value = match operation {
            REMOVE => None,
            _ => Some(Node::Stored(Stored::document(cursor.packed_bytes().ok()?))),
        };
        let last = path.pop()?;
        let parent = path.iter().try_fold(&mut root, Node::child)?;
        parent.apply(operation, last, value)?;
    }
    root.print(&mut Printer::new(before.len() + diffs.len(), out))
}

type Members<'a> = Vec<(String, Node<'a>)>;

impl<'a> Node<'a> {
    /// The members, and the index of the one that `step` names or else where it would go.
    fn locate(&mut self, step: &Step) -> Option<(&mut Members<'a>, Result<usize, usize>)> {
        if let Node::Stored(stored) = *self {
            let container = stored.container()?;
            let is_object = container.is_object;
            let member = |index| {
                let key = if is_object { container.key(index)? } else { "" };
                Some((key.to_owned(), Node::Stored(container.value(index)?)))
            };
            let members = (0..container.count).map(member).collect::<Option<_>>()?;
            *self = Node::Open { is_object, members };
        }
        let Node::Open { is_object, members } = self else {
            return None;
        };
        let place = match (step, *is_object) {
            // The server orders keys by length, and then by their bytes.
            (Step::Key(key), true) => {
                members.binary_search_by(|(k, _)| (k.len(), k).cmp(&(key.len(), key)))
            }
            (&Step::Index(index), false) if index < members.len() => Ok(index),
            (Step::Index(_), false) => Err(members.len()),
            (&Step::FromEnd(back), false) => Ok(members.len().checked_sub(back)?.checked_sub(1)?),
            _ => return None,
        };
        Some((members, place))
    }

    fn child(&mut self, step: &Step) -> Option<&mut Node<'a>> {
        let (members, place) = self.locate(step)?;
        Some(&mut members[place.ok()?].1)
    }

    fn apply(&mut self, operation: u8, step: Step, value: Option<Node<'a>>) -> Option<()> {
        let (members, place) = self.locate(&step)?;
        match (operation, place, step) {
            (REPLACE, Ok(index), _) => members[index].1 = value?,
            (REMOVE, Ok(index), _) => drop(members.remove(index)),
            (INSERT, Err(index), Step::Key(key)) => members.insert(index, (key, value?)),
            (INSERT, Ok(index) | Err(index), Step::Index(_)) => {
                members.insert(index, (String::new(), value?))
            }
            _ => return None,
        }
        Some(())
    }

    fn print(&self, printer: &mut Printer) -> Option<()> {
        match *self {
            Node::Stored(stored) => printer.value(stored),
            Node::Open {
                is_object,
                ref members,
            } => printer.members(is_object, members.len(), |printer, index| {
                let (key, value) = &members[index];
                if is_object {
                    printer.key(key)?;
                }
                value.print(printer)
            }),
        }
    }
}

/// Reads a path as the server prints it: `$.a."b c"[2][last-1]`.
fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() < MAX_DEPTH {
        let (step, after) = match rest.strip_prefix('.') {
            Some(member) => parse_key(member)?,
            None => parse_index(rest.strip_prefix('[')?)?,
        };
        steps.push(step);
        rest = after;
    }
    rest.is_empty().then_some(steps)
}

fn parse_key(text: &str) -> Option<(Step, &str)> {
    if !text.starts_with('"') {
        let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        return Some((Step::Key(key.to_owned()), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter();
    let key = strings.next()?.ok()?;
    Some((Step::Key(key), text.get(strings.byte_offset()..)?))
}

fn parse_index(text: &str) -> Option<(Step, &str)> {
    let (index, rest) = text.split_once(']')?;
    let step = match index.strip_prefix("last") {
        None => Step::Index(index.parse().ok()?),
        Some("") => Step::FromEnd(0),
        Some(back) => Step::FromEnd(back.strip_prefix('-')?.parse().ok()?),
    };
    Some((step, rest))
}
