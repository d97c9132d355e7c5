//! When two replies count as the same. Errors must always match to the letter.

use crate::wire::Frame;

/// Larger numbers in replies about streams and deadlines are readings of the clock.
const A_TIME: i64 = 50_000;

/// The fields of XINFO that hold an age or describe Redis's radix tree.
const UNCOMPARED: [&str; 6] = [
    "idle",
    "inactive",
    "seen-time",
    "active-time",
    "radix-tree-keys",
    "radix-tree-nodes",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Exact,
    /// Elements come in any order.
    Unordered,
    /// Pairs of elements come in any order.
    Pairs,
    /// The reply is random: only types, numbers of elements and integers are compared.
    Shape,
    /// Large integers may be a little apart, as the servers ran the commands at different moments.
    Clock,
    /// How long ago things happened to a stream is left out.
    Ages,
}

impl Comparison {
    pub fn named(traits: &[&str]) -> Self {
        let mut kinds = traits.iter().filter_map(|name| match *name {
            "unordered" => Some(Self::Unordered),
            "pairs" => Some(Self::Pairs),
            "shape" => Some(Self::Shape),
            "clock" => Some(Self::Clock),
            "ages" => Some(Self::Ages),
            _ => None,
        });
        kinds.next_back().unwrap_or(Self::Exact)
    }

    pub fn agree(self, ours: &Frame, theirs: &Frame) -> bool {
        match self {
            Self::Exact => ours == theirs || unsigned_zeros(ours) == unsigned_zeros(theirs),
            Self::Unordered => sorted(ours, 1) == sorted(theirs, 1),
            Self::Pairs => sorted(ours, 2) == sorted(theirs, 2),
            Self::Shape => shape(ours) == shape(theirs),
            Self::Clock => close(ours, theirs),
            Self::Ages => close(&ageless(ours), &ageless(theirs)),
        }
    }
}

/// Whether Redis keeps the sign of a zero score depends on the size of the sorted set.
fn unsigned_zeros(frame: &Frame) -> Frame {
    match frame {
        Frame::Aggregate(kind, items) => {
            Frame::Aggregate(*kind, items.iter().map(unsigned_zeros).collect())
        }
        Frame::Bulk(kind, text) if text == b"-0" => Frame::Bulk(*kind, "0".into()),
        Frame::Line(kind, text) if text == b"-0" => Frame::Line(*kind, "0".into()),
        _ => frame.clone(),
    }
}

/// Sorts the innermost aggregates, in groups of `width`.
fn sorted(frame: &Frame, width: usize) -> Frame {
    let Frame::Aggregate(kind, items) = frame else {
        return frame.clone();
    };
    if items
        .iter()
        .any(|item| matches!(item, Frame::Aggregate(..)))
    {
        return Frame::Aggregate(
            *kind,
            items.iter().map(|item| sorted(item, width)).collect(),
        );
    }
    let mut groups: Vec<&[Frame]> = items.chunks(width).collect();
    groups.sort();
    Frame::Aggregate(*kind, groups.concat())
}

fn shape(frame: &Frame) -> Frame {
    match frame {
        Frame::Aggregate(kind, items) => Frame::Aggregate(*kind, items.iter().map(shape).collect()),
        Frame::Bulk(kind, _) | Frame::Line(kind @ b',', _) => Frame::Bulk(*kind, Vec::new()),
        Frame::Line(..) => frame.clone(),
    }
}

fn close(ours: &Frame, theirs: &Frame) -> bool {
    if let (Frame::Aggregate(our_kind, ours), Frame::Aggregate(their_kind, theirs)) = (ours, theirs)
    {
        return (our_kind, ours.len()) == (their_kind, theirs.len())
            && ours
                .iter()
                .zip(theirs)
                .all(|(ours, theirs)| close(ours, theirs));
    }
    match (ours.integer(), theirs.integer()) {
        (Some(ours @ A_TIME..), Some(theirs)) => ours.abs_diff(theirs) < A_TIME as u64,
        _ => ours == theirs,
    }
}

fn ageless(frame: &Frame) -> Frame {
    let Frame::Aggregate(kind, items) = frame else {
        return frame.clone();
    };
    // An entry of XPENDING is an ID, a consumer, an age and a count.
    let is_delivery = matches!(&items[..], [Frame::Bulk(..), Frame::Bulk(..), age, count]
        if age.integer().and(count.integer()).is_some());
    let kept = items.iter().enumerate().filter(|(at, _)| {
        let label = items[..*at].last().map_or(&[][..], Frame::text);
        !(is_delivery && *at == 2 || UNCOMPARED.iter().any(|name| name.as_bytes() == label))
    });
    Frame::Aggregate(*kind, kept.map(|(_, item)| ageless(item)).collect())
}
