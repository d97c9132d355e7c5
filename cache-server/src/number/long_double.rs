//! The x86 `long double`, in which Redis computes INCRBYFLOAT and HINCRBYFLOAT.
//!
//! With its 64-bit significand and 17 printed decimals, 0.1 + 0.2 gives `0.3`. An `f64` would give
//! `0.30000000000000004`, and applications would see the difference.

use super::natural::Natural;

const LONGEST_TEXT: usize = 5 * 1024 - 1;
const PRINTED_DECIMALS: usize = 17;
/// The exponents of a significand whose top bit is set, subnormal numbers included.
const EXPONENTS: std::ops::RangeInclusive<i64> = -16445 - 63..=16383 - 63;

/// `significand * 2^exponent`, or an infinity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LongDouble {
    negative: bool,
    infinite: bool,
    /// Zero, or has its top bit set.
    significand: u64,
    exponent: i64,
}

impl LongDouble {
    /// Reads decimal or hexadecimal text. Infinities pass; NaN and values out of range do not.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > LONGEST_TEXT {
            return None;
        }
        let negative = text.first() == Some(&b'-');
        match &text[usize::from(negative || text.first() == Some(&b'+'))..] {
            [b'0', b'x' | b'X', rest @ ..] => {
                let (digits, decimals, power) = split(rest, 16, b'p')?;
                Self::nearest(negative, digits, power - 4 * decimals, false)
            }
            word if word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"infinity") => {
                Some(Self {
                    negative,
                    infinite: true,
                    ..Self::default()
                })
            }
            rest => {
                let (mut digits, decimals, power) = split(rest, 10, b'e')?;
                // Beyond this, any digits are out of range, and clamping bounds the work.
                let power = (power - decimals).clamp(-11_000, 5_000);
                // Ten is less than 2^4, so this leaves 66 bits or more after the division.
                let headroom = (67 - 4 * power.min(0) - digits.bits()).max(0);
                digits.scale(2, headroom);
                let inexact = digits.scale(10, power);
                Self::nearest(negative, digits, -headroom, inexact)
            }
        }
    }

    /// Rounds `value * 2^exponent` to 64 bits.
    fn nearest(negative: bool, mut value: Natural, exponent: i64, inexact: bool) -> Option<Self> {
        if value.bits() == 0 {
            return Some(Self::default());
        }
        let excess = value.bits() - 64;
        value.round_off(excess, inexact);
        let carried = value.bits() - 64;
        let exponent = exponent + excess + carried;
        EXPONENTS.contains(&exponent).then(|| Self {
            negative,
            infinite: false,
            significand: (value.low_bits() >> carried) as u64,
            exponent,
        })
    }

    pub fn is_infinite(self) -> bool {
        self.infinite
    }

    /// The rounded sum, unless it is infinite or NaN.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        if self.infinite || other.infinite {
            return None;
        }
        let size = |value: Self| (value.significand != 0, value.exponent, value.significand);
        let (large, small) = match size(self) >= size(other) {
            true => (self, other),
            false => (other, self),
        };
        let gap = large.exponent - small.exponent;
        if small.significand == 0 || gap > 66 {
            return Some(large);
        }
        let widen = |value: Self| u128::from(value.significand) << 63;
        let addend = widen(small) >> gap;
        let inexact = addend << gap != widen(small);
        let sum = match large.negative == small.negative {
            true => widen(large) + addend,
            false => widen(large) - addend - u128::from(inexact),
        };
        let mut value = Natural::new((sum >> 64) as u64);
        value.scale(2, 64);
        value.multiply_add(1, sum as u64);
        Self::nearest(large.negative, value, large.exponent - 63, inexact)
    }

    pub fn to_f64(self) -> f64 {
        // Two steps, because the whole power of two may not fit an `f64` when the result does.
        let half = self.exponent as i32 / 2;
        let size = match self.infinite {
            true => f64::INFINITY,
            false => self.significand as f64 * 2f64.powi(half),
        } * 2f64.powi(self.exponent as i32 - half);
        if self.negative { -size } else { size }
    }

    /// Prints a finite value with 17 decimals, less their trailing zeros, and no exponent.
    pub fn print(self) -> Vec<u8> {
        let mut value = Natural::new(self.significand);
        value.scale(10, PRINTED_DECIMALS as i64);
        value.round_off(-self.exponent, false);
        let negative = self.negative && value.bits() > 0;
        let mut text = value.into_decimal(PRINTED_DECIMALS + 1);
        text.insert(text.len() - PRINTED_DECIMALS, b'.');
        while text.pop_if(|last| *last == b'0').is_some() {}
        text.pop_if(|last| *last == b'.');
        if negative {
            text.insert(0, b'-');
        }
        text
    }
}

/// The digits as one integer, how many of them follow the point, and the written exponent.
fn split(text: &[u8], radix: u32, exponent_mark: u8) -> Option<(Natural, i64, i64)> {
    let mut parts = text.splitn(2, |byte| byte.to_ascii_lowercase() == exponent_mark);
    let mut halves = parts.next()?.splitn(2, |&byte| byte == b'.');
    let whole = halves.next()?;
    let fraction = halves.next().unwrap_or_default();
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut digits = Natural::default();
    for &byte in whole.iter().chain(fraction) {
        digits.multiply_add(radix.into(), char::from(byte).to_digit(radix)?.into());
    }
    let power: i32 = match parts.next() {
        Some(power) => std::str::from_utf8(power).ok()?.parse().ok()?,
        None => 0,
    };
    Some((digits, fraction.len() as i64, power.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn sum(left: &str, right: &str) -> Option<String> {
        let sum = LongDouble::parse(left.as_bytes())?;
        let sum = sum.checked_add(LongDouble::parse(right.as_bytes())?)?;
        String::from_utf8(sum.print()).ok()
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (left, right, expected) in [
            ("0.1", "0.2", Some("0.3")),
            ("10.50", "0.1", Some("10.6")),
            ("5.0e3", "2.0e2", Some("5200")),
            ("1000", "0.1", Some("1000.09999999999999998")),
            ("1", "-1", Some("0")),
            ("0", "-1e-30", Some("0")),
            ("0x10", "-17.5", Some("-1.5")),
            ("1", "inf", None),
            ("1e4932", "1e4932", None),
            ("1e5000", "0", None),
            ("1e-5000", "0", None),
            ("1", " 1", None),
            ("1", ".", None),
        ] {
            assert_eq!(sum(left, right).as_deref(), expected, "{left} + {right}");
        }
    }

    proptest! {
        #[test]
        fn integers_add_exactly(left: i64, right: i64) {
            let expected = (i128::from(left) + i128::from(right)).to_string();
            prop_assert_eq!(sum(&left.to_string(), &right.to_string()), Some(expected));
        }

        #[test]
        fn reads_no_more_than_the_standard_library(text in "[-+0-9.e]{0,8}") {
            if let Some(value) = LongDouble::parse(text.as_bytes()) {
                let expected: f64 = text.parse()?;
                let close = (value.to_f64() - expected).abs() <= expected.abs() * 1e-15 + 1e-320;
                prop_assert!(close || value.to_f64() == expected);
            }
        }
    }
}
