//! Integers, floats and decimals as text.

use std::fmt::{Debug, UpperExp, Write};

use super::flavor::Flavor;
use crate::binlog::cursor::{big_endian, little_endian};

/// A two's complement integer of one to eight bytes.
#[inline]
pub(super) fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len() as u32;
    (little_endian(bytes) << unused) as i64 >> unused
}

#[inline]
pub(super) fn write_integer(number: impl itoa::Integer, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(number));
}

/// With zeros in front, up to `width` digits.
pub(super) fn write_padded(number: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

/// As Java prints it: always with a fraction, and with an exponent outside 0.001 to 10,000,000.
pub(super) fn write_java_float<F>(number: F, flavor: Flavor, out: &mut String) -> Option<()>
where
    F: Copy + Debug + UpperExp + Into<f64>,
{
    let magnitude = Some(number.into().abs()).filter(|m| m.is_finite())?;
    if magnitude == 0.0 && flavor == Flavor::MariaDb {
        // It stores a negative zero, and never shows one.
        return out.write_str("0.0").ok();
    }
    if magnitude == 0.0 || (1e-3..1e7).contains(&magnitude) {
        return write!(out, "{number:?}").ok();
    }
    write!(out, "{number:E}").ok()?;
    if !out.contains('.') {
        out.insert_str(out.rfind('E')?, ".0");
    }
    Some(())
}

/// A decimal is stored in groups of nine digits, outwards from the point. This many bytes hold a
/// group of each length.
const GROUP_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// `scale` is at most `precision`.
pub(super) fn decimal_bytes(precision: u8, scale: u8) -> u8 {
    let bytes = |digits: u8| digits / 9 * 4 + GROUP_BYTES[usize::from(digits % 9)];
    bytes(precision - scale) + bytes(scale)
}

/// The first bit is set for a positive number; a negative one has all its bits inverted.
pub(super) fn write_decimal(
    bytes: &[u8],
    precision: u8,
    scale: u8,
    out: &mut String,
) -> Option<()> {
    let whole = precision.checked_sub(scale)?;
    let mut copy = [0; 48];
    let copy = copy.get_mut(..bytes.len())?;
    copy.copy_from_slice(bytes);
    *copy.first_mut()? ^= 0x80;
    if copy[0] & 0x80 != 0 {
        copy.iter_mut().for_each(|byte| *byte = !*byte);
        out.push('-');
    }
    let mut rest = &*copy;
    let mut group = |digits: u8| {
        let bytes = rest.split_off(..usize::from(GROUP_BYTES[usize::from(digits)]))?;
        Some(big_endian(bytes)).filter(|&number| number < 10u64.pow(digits.into()))
    };
    let full_groups = |digits: u8| std::iter::repeat_n(9, usize::from(digits / 9));
    let start = out.len();
    for digits in [whole % 9].into_iter().chain(full_groups(whole)) {
        match group(digits)? {
            number if out.len() > start => write_padded(number, 9, out),
            0 => {}
            number => write_integer(number, out),
        }
    }
    if out.len() == start {
        out.push('0');
    }
    if scale > 0 {
        out.push('.');
    }
    for digits in full_groups(scale)
        .chain([scale % 9])
        .filter(|&digits| digits > 0)
    {
        write_padded(group(digits)?, digits.into(), out);
    }
    Some(())
}
