//! The conversions of single values that the formats share.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use jiff::SignedDuration;
use jiff::civil::DateTime;

/// DECIMAL has at most 65 digits.
const MAX_EXPONENT: u32 = 100;

pub(super) fn from_base64(text: &str) -> Option<Vec<u8>> {
    let bytes = STANDARD.decode(text);
    bytes.or_else(|_| URL_SAFE.decode(text)).ok()
}

/// Our messages spell bytes with one character for each.
pub(super) fn from_bytes(bytes: impl IntoIterator<Item = u8>) -> String {
    bytes.into_iter().map(char::from).collect()
}

/// A number without an exponent, and without zeros that say nothing.
pub(super) fn plain_decimal(number: &str) -> Option<String> {
    let (sign, number) = number.split_at(usize::from(number.starts_with('-')));
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent: i32 = exponent.parse().ok()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = exponent.unsigned_abs();
    let zeros = "0".repeat((shift <= MAX_EXPONENT).then_some(shift as usize)?);
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    if whole.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let point = (zeros.len() + whole.len()).checked_add_signed(exponent as isize)?;
    let (whole, fraction) = digits.split_at_checked(point)?;
    Some(
        match (
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0'),
        ) {
            ("", "") => "0".to_owned(),
            (whole, "") => format!("{sign}{whole}"),
            (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}"),
        },
    )
}

/// Gives a time exactly `precision` fraction digits, unless that would change it.
pub(super) fn with_precision(time: &str, precision: u32) -> Option<String> {
    let (seconds, fraction) = time.split_once('.').unwrap_or((time, ""));
    let (fraction, width) = (fraction.trim_end_matches('0'), precision as usize);
    let point = if width > 0 { "." } else { "" };
    (fraction.len() <= width).then(|| format!("{seconds}{point}{fraction:0<width$}"))
}

/// The wall time that lies this long after the start of 1970, with six fraction digits.
pub(super) fn datetime(microseconds: i64) -> Option<String> {
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let time = epoch.checked_add(SignedDuration::from_micros(microseconds));
    Some(time.ok()?.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string())
}

/// Whether it is a time of day or a duration, after a date or alone.
pub(super) fn is_clock(text: &str) -> bool {
    let is_figure = |byte: u8| byte.is_ascii_digit() || b"-+:. TZ".contains(&byte);
    text.bytes().all(is_figure) && text.matches(':').count() >= 2
}
