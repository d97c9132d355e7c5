//! Numbers as Redis reads and prints them.

mod long_double;
mod natural;

use std::ops::Deref;

pub use long_double::LongDouble;

/// Reads an integer in its one canonical spelling: no `+`, spaces, leading zeros or `-0`.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] => i64::try_from(parse_digits(text)?).ok(),
        [b'-', b'1'..=b'9', ..] => 0i64.checked_sub_unsigned(parse_digits(&text[1..])?),
        _ => None,
    }
}

/// Reads an unsigned integer, allowing the leading spaces, `+` and zeros that `strtoull` does.
pub fn parse_u64(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii_start();
    parse_digits(text.strip_prefix(b"+").unwrap_or(text))
}

#[inline]
fn parse_digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    text.iter().try_fold(0u64, |sum, byte| {
        let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
        sum.checked_mul(10)?.checked_add(digit)
    })
}

/// Reads a float argument. Infinities pass; NaN, spaces, overflow and underflow to zero do not.
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    let value = parse_whole_float(text)?;
    let has_nonzero_digit = || {
        let mut significand = text.iter().take_while(|byte| !b"eEpP".contains(byte));
        significand.any(|b| matches!(b, b'1'..=b'9'))
    };
    let out_of_range = (value.is_infinite() || value == 0.0) && has_nonzero_digit();
    (!out_of_range).then_some(value)
}

/// Reads a float as bare `strtod` does, which is how score ranges and SORT weights are read:
/// nothing is zero, leading spaces pass and a value out of range saturates. NaN is refused.
pub fn parse_f64_lenient(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    parse_whole_float(text.trim_ascii_start())
}

fn parse_whole_float(text: &[u8]) -> Option<f64> {
    match std::str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) => (!value.is_nan()).then_some(value),
        // The standard library does not read hexadecimal floats.
        Err(_) => LongDouble::parse(text).map(LongDouble::to_f64),
    }
}

/// A printed number, held on the stack. It dereferences to its bytes.
#[derive(Clone, Copy)]
pub struct Printed {
    bytes: [u8; 31],
    len: u8,
}

impl Printed {
    fn of(text: &[u8]) -> Self {
        let mut printed = Self {
            bytes: [0; 31],
            len: 0,
        };
        printed.push(text);
        printed
    }

    fn push(&mut self, text: &[u8]) {
        let start = usize::from(self.len);
        self.bytes[start..start + text.len()].copy_from_slice(text);
        self.len += text.len() as u8;
    }

    fn push_zeros(&mut self, count: i32) {
        (0..count).for_each(|_| self.push(b"0"));
    }
}

impl Deref for Printed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl AsRef<[u8]> for Printed {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Prints an integer of any width up to 64 bits.
pub fn print_integer(value: impl itoa::Integer) -> Printed {
    Printed::of(itoa::Buffer::new().format(value).as_bytes())
}

/// Prints a float with the fewest digits that read back the same, laid out as Redis 7.2 does.
pub fn print_f64(value: f64) -> Printed {
    if value.is_nan() {
        return Printed::of(b"nan");
    }
    let mut out = Printed::of(if value.is_sign_negative() { b"-" } else { b"" });
    let size = value.abs();
    if size.is_infinite() {
        out.push(b"inf");
    } else if size <= (1u64 << 62) as f64 && size == (size as u64) as f64 {
        out.push(&print_integer(size as u64));
    } else {
        let (digits, scale) = shortest_digits(size);
        lay_out(&mut out, &print_integer(digits), scale);
    }
    out
}

/// `digits` and `scale` such that the value is `digits * 10^scale`, with no trailing zero.
fn shortest_digits(value: f64) -> (u64, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value);
    let (significand, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = significand.split_once('.').unwrap_or((significand, ""));
    let mut scale = exponent.parse().unwrap_or(0) - fraction.len() as i32;
    let mut digits = whole
        .bytes()
        .chain(fraction.bytes())
        .fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    while digits % 10 == 0 {
        digits /= 10;
        scale += 1;
    }
    (digits, scale)
}

fn lay_out(out: &mut Printed, digits: &[u8], scale: i32) {
    let whole_digits = digits.len() as i32 + scale;
    let exponent = whole_digits - 1;
    if (0..8).contains(&scale) {
        out.push(digits);
        out.push_zeros(scale);
    } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
        let (whole, fraction) = digits.split_at(whole_digits.max(0) as usize);
        out.push(if whole.is_empty() { b"0" } else { whole });
        out.push(b".");
        out.push_zeros(-whole_digits);
        out.push(fraction);
    } else {
        out.push(&digits[..1]);
        if digits.len() > 1 {
            out.push(b".");
            out.push(&digits[1..]);
        }
        out.push(if exponent < 0 { b"e" } else { b"e+" });
        out.push(&print_integer(exponent));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn integers_have_one_spelling() {
        assert_eq!(parse_i64(b"-9223372036854775808"), Some(i64::MIN));
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "9223372036854775808"] {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn floats_out_of_range_are_refused_unless_lenient() {
        for text in ["", " 1", "1 ", "nan", "1e999", "1e-999", "1x"] {
            assert_eq!(parse_f64(text.as_bytes()), None, "{text}");
        }
        assert_eq!(parse_f64(b"-inf"), Some(f64::NEG_INFINITY));
        assert_eq!(parse_f64(b"0e5"), Some(0.0));
        assert_eq!(parse_f64(b"0x1.8p1"), Some(3.0));
        assert_eq!(parse_f64_lenient(b" 1e999"), Some(f64::INFINITY));
    }

    #[test]
    fn floats_are_laid_out_like_redis() {
        for (value, text) in [
            (-0.0, "-0"),
            (3.0, "3"),
            (0.000001, "0.000001"),
            (1e-7, "1e-7"),
            (1234.5, "1234.5"),
            (1e18, "1000000000000000000"),
            (1e19, "1e+19"),
            (12345.6789012345, "1.23456789012345e+4"),
            (-f64::MAX, "-1.7976931348623157e+308"),
        ] {
            assert_eq!(&*print_f64(value), text.as_bytes(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn printed_numbers_read_back(integer: i64, bits: u64) {
            prop_assert_eq!(parse_i64(&print_integer(integer)), Some(integer));
            let float = f64::from_bits(bits);
            prop_assert_eq!(parse_f64(&print_f64(float)), (!float.is_nan()).then_some(float));
        }
    }
}
