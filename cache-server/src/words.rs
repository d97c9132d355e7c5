//! Redis's quoting of words on a line, as in redis.conf, inline commands and MONITOR.

use std::fmt::Write;

/// Splits a line at white space, minding quotes and their escapes.
///
/// Gives `None` when a quote is left open, or is closed in the middle of a word.
pub fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let end = rest
            .iter()
            .position(|byte| byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\''))
            .unwrap_or(rest.len());
        let mut word = rest[..end].to_vec();
        rest = match &rest[end..] {
            [b'"', inner @ ..] => double_quoted(inner, &mut word)?,
            [b'\'', inner @ ..] => single_quoted(inner, &mut word)?,
            after => after,
        };
        if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

fn double_quoted<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, used) = match rest {
            [] => return None,
            [b'"', after @ ..] => return Some(after),
            [b'\\', b'x', high, low, ..] if hex_pair(*high, *low).is_some() => {
                (hex_pair(*high, *low)?, 4)
            }
            [b'\\', letter, ..] => {
                let named = ESCAPES.iter().find(|(name, _)| name == letter);
                (named.map_or(*letter, |(_, byte)| *byte), 2)
            }
            [byte, ..] => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[used..];
    }
}

fn single_quoted<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match rest {
            [] => return None,
            [b'\'', after @ ..] => return Some(after),
            [b'\\', byte @ b'\'', after @ ..] | [byte, after @ ..] => {
                word.push(*byte);
                rest = after;
            }
        }
    }
}

/// The byte that two hexadecimal digits spell.
pub fn hex_pair(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

const ESCAPES: [(u8, u8); 7] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'a', 7),
    (b'b', 8),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// Appends `word` in double quotes, as printable ASCII that [`split`] reads back.
pub fn quote(word: &[u8], out: &mut String) {
    out.push('"');
    for &byte in word {
        if let Some((name, _)) = ESCAPES.iter().find(|(_, escaped)| *escaped == byte) {
            out.extend(['\\', char::from(*name)]);
        } else if byte == b' ' || byte.is_ascii_graphic() {
            out.push(char::from(byte));
        } else {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out.push('"');
}

/// The line that [`split`] reads as these words, with quotes only where they are needed.
pub fn join(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
    let spell = |word: &[u8]| {
        if !word.is_empty() && word.iter().all(is_plain) {
            return word.to_vec();
        }
        let mut quoted = String::new();
        quote(word, &mut quoted);
        quoted.into_bytes()
    };
    let spelled: Vec<_> = words.iter().map(|word| spell(word.as_ref())).collect();
    spelled.join(&b' ')
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn quotes_group_words_and_must_end_them() {
        let words = split(br#" a "b c\x41\n" 'd\'e\n' f"g" "" "#).unwrap();
        assert_eq!(words, [&b"a"[..], b"b cA\n", b"d'e\\n", b"fg", b""]);
        assert_eq!(split(br#""open"#), None);
        assert_eq!(split(br#""a"b"#), None);
    }

    proptest! {
        #[test]
        fn any_bytes_survive_quoting(words: Vec<Vec<u8>>) {
            words.iter().for_each(|word| _ = split(word));
            prop_assert_eq!(split(&join(&words)), Some(words));
        }
    }
}
