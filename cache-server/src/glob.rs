//! Redis's glob patterns, as KEYS, SCAN, PSUBSCRIBE, CONFIG GET and ACL rules use them.

/// Whether `text` fits `pattern`, which may hold `*`, `?`, `[a-z]`, `[^x]` and `\` escapes.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte)
}

/// Like [`matches`], but ASCII letters match in either case.
pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte.to_ascii_lowercase())
}

/// Every token but `*` takes one byte, so only the latest star ever needs to be retried. That
/// bounds the work by the product of the two lengths, whatever the pattern.
fn matches_folded(pattern: &[u8], text: &[u8], fold: impl Fn(u8) -> u8 + Copy) -> bool {
    let (mut at, mut read) = (0, 0);
    let mut latest_star = None;
    while read < text.len() {
        if pattern.get(at) == Some(&b'*') {
            at += 1;
            if at == pattern.len() {
                return true;
            }
            latest_star = Some((at, read));
        } else if let Some(width) = match_token(&pattern[at..], fold(text[read]), fold) {
            at += width;
            read += 1;
        } else if let Some((after_star, taken)) = latest_star {
            at = after_star;
            read = taken + 1;
            latest_star = Some((at, read));
        } else {
            return false;
        }
    }
    pattern[at..].iter().all(|&byte| byte == b'*')
}

/// The width of the first token of `pattern`, if it accepts `byte`.
fn match_token(pattern: &[u8], byte: u8, fold: impl Fn(u8) -> u8) -> Option<usize> {
    match *pattern {
        [] => None,
        [b'?', ..] => Some(1),
        [b'[', ..] => match_class(pattern, byte, fold),
        [b'\\', escaped, ..] => (fold(escaped) == byte).then_some(2),
        [literal, ..] => (fold(literal) == byte).then_some(1),
    }
}

/// A class that is never closed runs to the end of the pattern, as in Redis.
fn match_class(pattern: &[u8], byte: u8, fold: impl Fn(u8) -> u8) -> Option<usize> {
    let negated = pattern.get(1) == Some(&b'^');
    let mut at = 1 + usize::from(negated);
    let mut found = false;
    loop {
        let (from, to, width) = match pattern[at..] {
            [] => break,
            [b'\\', escaped, ..] => (escaped, escaped, 2),
            [b']', ..] => {
                at += 1;
                break;
            }
            [from, b'-', to, ..] => (from.min(to), from.max(to), 3),
            [single, ..] => (single, single, 1),
        };
        found |= (fold(from)..=fold(to)).contains(&byte);
        at += width;
    }
    (found != negated).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn follows_the_documented_syntax() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*llo", "hllo", true),
            ("h*llo", "heello!", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("h[c-a]llo", "hbllo", true),
            (r"h\*o", "h*o", true),
            (r"h\*o", "hallo", false),
            (r"[\]]", "]", true),
            ("[ab", "b", true),
            ("a\\", "a\\", true),
            ("*", "", true),
            ("", "a", false),
        ] {
            let found = matches(pattern.as_bytes(), text.as_bytes());
            assert_eq!(found, expected, "{pattern} on {text}");
        }
        assert!(matches_ignoring_case(b"MAX*[X-Z]", b"maxmemory"));
    }

    fn by_recursion(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| by_recursion(rest, &text[at..])),
            (_, []) => false,
            (_, [byte, text @ ..]) => match_token(pattern, *byte, |byte| byte)
                .is_some_and(|width| by_recursion(&pattern[width..], text)),
        }
    }

    proptest! {
            #[test]
            fn retrying_one_star_equals_retrying_all(
                pattern in r"[ab*?\[\]^\\-]{0,8}",
                text in "[ab]{0,6}",
            ) {
    let pattern = pattern.as_bytes();
    let text = text.as_bytes();
                prop_assert_eq!(matches(pattern, text), by_recursion(pattern, text));
            }
        }
}
