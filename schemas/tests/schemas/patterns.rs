use proptest::prelude::*;
use unstale_schemas::pattern::{ByteSet, Part, Pattern, printable};

/// Tries every split of the key.
fn fits(parts: &[Part], key: &[u8]) -> bool {
    let Some((part, later)) = parts.split_first() else {
        return key.is_empty();
    };
    (0..=key.len())
        .map(|at| key.split_at(at))
        .any(|(head, rest)| {
            let is_part = match part {
                Part::Literal(text) => head == text,
                Part::OneOf(texts) => texts.iter().any(|text| head == text),
                Part::Either(patterns) => patterns.iter().any(|it| it.matches(head)),
                Part::Number { from, to } => {
                    (*from..=*to).any(|it| it.to_string().as_bytes() == head)
                }
                Part::Run { of, min, max } => {
                    let allowed: &[u8] = if *of == ByteSet::ALL { b"01a:" } else { b"01" };
                    (*min..=*max).contains(&(head.len() as u32))
                        && head.iter().all(|it| allowed.contains(it))
                }
            };
            is_part && fits(later, rest)
        })
}

fn part() -> impl Strategy<Value = Part> {
    let text = || "[01a:]{0,2}".prop_map(String::into_bytes);
    prop_oneof![
        Just(Part::ANYTHING),
        text().prop_map(Part::Literal),
        text().prop_map(|text| {
            let either = [Part::Literal(text), Part::digits(1, 2)];
            Part::Either(either.map(|part| Pattern::from_iter([part])).into())
        }),
        prop::collection::vec(text(), 1..3).prop_map(Part::OneOf),
        (0..3u32, 0..3u32).prop_map(|(min, more)| Part::digits(min, min + more)),
        (0..12u64, 0..99u64).prop_map(|(from, more)| Part::Number {
            from,
            to: from + more
        }),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(4000))]

    #[test]
    fn matching_agrees_with_trying_every_split(parts in prop::collection::vec(part(), 0..5), key in "[01a:]{0,6}") {
        let mut pattern = Pattern::default();
        pattern.extend(parts.clone());
        prop_assert_eq!(pattern.matches(key.as_bytes()), fits(&parts, key.as_bytes()));
    }
}

#[test]
fn many_wildcards_do_not_backtrack() {
    let pattern = Pattern::from_glob(&format!("{}b*", "*a".repeat(30)));
    assert!(!pattern.matches(&[b'a'; 20_000]));
}

#[test]
fn a_key_is_printed_on_one_line() {
    assert_eq!(printable(b"a\n\x1b\xff\xc3\xa9"), r"a\n\u{1b}\xffé");
}
