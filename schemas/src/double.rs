//! Finite floating-point numbers as MySQL prints them, in columns and inside JSON.

use std::iter::repeat_n;

/// The fewest digits that name a number. Where two are equally near MySQL takes the even one, as
/// ryu does and the standard library does not.
struct Shortest {
    negative: bool,
    /// Without trailing zeros.
    digits: u64,
    /// The power of ten of the last digit.
    exponent: i32,
}

impl Shortest {
    fn of(number: f64) -> Self {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format(number.abs());
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, after)| after.len());
        let mut exponent = exponent.parse().unwrap_or(0) - places as i32;
        let digits = mantissa.bytes().filter(u8::is_ascii_digit);
        let mut digits = digits.fold(0, |n, digit| n * 10 + u64::from(digit - b'0'));
        while digits % 10 == 0 && (digits > 0 || exponent < 0) {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        Self {
            negative: number.is_sign_negative(),
            digits,
            exponent,
        }
    }

    /// Writes the digits with a point `places` from their end, or zeros after them when negative.
    fn write(&self, places: i32, out: &mut String) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.digits);
        if self.negative {
            out.push('-');
        }
        out.extend(repeat_n(
            '0',
            (places + 1 - digits.len() as i32).max(0) as usize,
        ));
        out.push_str(digits);
        match places {
            1.. => out.insert(out.len() - places as usize, '.'),
            _ => out.extend(repeat_n('0', places.unsigned_abs() as usize)),
        }
    }
}

/// A DOUBLE has an exponent once its digits lie over 15 places from the point.
pub fn write_double(number: f64, out: &mut String) {
    let shortest = Shortest::of(number);
    let places = shortest.digits.checked_ilog10().unwrap_or(0) as i32;
    let leading = shortest.exponent + places;
    if leading >= -15 && (leading < 15 || shortest.exponent < 0) {
        return shortest.write(-shortest.exponent, out);
    }
    shortest.write(places, out);
    out.push('e');
    out.push_str(itoa::Buffer::new().format(leading));
}

/// A DOUBLE(m,d) is rounded to `scale` places, and filled with zeros past its shortest digits.
pub(crate) fn write_fixed(number: f64, scale: usize, out: &mut String) {
    let shortest = Shortest::of(number);
    let places = (-shortest.exponent).max(0) as usize;
    if places > scale {
        return out.push_str(&format!("{number:.scale$}"));
    }
    shortest.write(-shortest.exponent, out);
    if places == 0 && scale > 0 {
        out.push('.');
    }
    out.extend(repeat_n('0', scale - places));
}
