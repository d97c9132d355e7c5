//! Dates and times as text. Stored parts are printed as they are: `2024-00-15` is a valid value.

use super::number::{signed, write_padded};
use super::storage::Clock;
use crate::binlog::cursor::{big_endian, little_endian};

const MICROS: u64 = 1_000_000;

pub(super) fn write_year(stored: u64, out: &mut String) {
    write_padded(if stored == 0 { 0 } else { 1900 + stored }, 4, out);
}

pub(super) fn write_date(stored: u64, out: &mut String) {
    write_day([stored >> 9, stored >> 5 & 15, stored & 31], out);
}

/// The formats since MySQL 5.6: big-endian, with a byte for every two digits of fraction.
pub(super) fn write_clock(
    kind: Clock,
    precision: u8,
    bytes: &[u8],
    out: &mut String,
) -> Option<()> {
    let fraction_bytes = u32::from(precision.div_ceil(2));
    let stored = big_endian(bytes);
    // A time or datetime is offset by half its range, so that its bytes sort.
    let zero = match kind {
        Clock::Timestamp => 0,
        Clock::Time | Clock::DateTime => 1 << (8 * bytes.len() - 1),
    };
    let magnitude = stored.abs_diff(zero);
    let whole = magnitude >> (8 * fraction_bytes);
    let micros = (magnitude - (whole << (8 * fraction_bytes))) * 100u64.pow(3 - fraction_bytes);
    match kind {
        Clock::Time => write_packed_time(stored < zero, whole, out),
        Clock::DateTime => write_packed_datetime(whole, out),
        Clock::Timestamp => write_timestamp(whole, micros, out),
    }
    write_fraction(micros, precision, out)
}

/// Hours, minutes and seconds in 10, 6 and 6 bits.
pub(super) fn write_packed_time(negative: bool, packed: u64, out: &mut String) {
    write_time(negative, [packed >> 12, packed >> 6 & 63, packed & 63], out);
}

/// Months since the year 0, counting 13 a year, then 5 bits of day, above 17 bits of time.
pub(super) fn write_packed_date(packed: u64, out: &mut String) {
    let months = packed >> 22;
    write_day([months / 13, months % 13, packed >> 17 & 31], out);
}

pub(super) fn write_packed_datetime(packed: u64, out: &mut String) {
    write_packed_date(packed, out);
    out.push(' ');
    write_packed_time(false, packed & 0x1ffff, out);
}

pub(super) fn write_old_clock(
    kind: Clock,
    precision: u8,
    bytes: &[u8],
    out: &mut String,
) -> Option<()> {
    if precision > 0 {
        return write_mariadb_53_clock(kind, precision, bytes, out);
    }
    let decimal_parts = |n: u64| [n / 10_000, n / 100 % 100, n % 100];
    match kind {
        Clock::Timestamp => write_timestamp(little_endian(bytes), 0, out),
        Clock::Time => write_time(
            signed(bytes) < 0,
            decimal_parts(signed(bytes).unsigned_abs()),
            out,
        ),
        Clock::DateTime => {
            let digits = little_endian(bytes);
            write_day(decimal_parts(digits / 1_000_000), out);
            out.push(' ');
            write_time(false, decimal_parts(digits % 1_000_000), out);
        }
    }
    Some(())
}

/// MariaDB's own fractional formats count in units of the column's last digit.
fn write_mariadb_53_clock(
    kind: Clock,
    precision: u8,
    bytes: &[u8],
    out: &mut String,
) -> Option<()> {
    const TIME_ZERO_SECONDS: u64 = 839 * 3600;

    let per_second = 10u64.pow(precision.into());
    let stored = big_endian(bytes);
    let fraction = match kind {
        Clock::Timestamp => {
            let (seconds, fraction) = bytes.split_at_checked(4)?;
            write_timestamp(big_endian(seconds), big_endian(fraction), out);
            big_endian(fraction)
        }
        Clock::Time => {
            let zero = TIME_ZERO_SECONDS * per_second;
            write_time(
                stored < zero,
                time_parts(stored.abs_diff(zero) / per_second),
                out,
            );
            stored.abs_diff(zero) % per_second
        }
        Clock::DateTime => {
            let (days, seconds) = (stored / per_second / 86_400, stored / per_second % 86_400);
            write_day([days / 32 / 13, days / 32 % 13, days % 32], out);
            out.push(' ');
            write_time(false, time_parts(seconds), out);
            stored % per_second
        }
    };
    write_fraction(fraction * (MICROS / per_second), precision, out)
}

/// In UTC. Zero is the zero date, and not the epoch.
fn write_timestamp(seconds: u64, fraction: u64, out: &mut String) {
    let is_zero = seconds == 0 && fraction == 0;
    write_day(
        if is_zero {
            [0; 3]
        } else {
            calendar_day(seconds / 86_400)
        },
        out,
    );
    out.push(' ');
    write_time(false, time_parts(seconds % 86_400), out);
}

/// The year, month and day that lie `days` after 1970-01-01, for the 32 bits of a timestamp.
fn calendar_day(days: u64) -> [u64; 3] {
    // Years are counted from March 1968, which puts each leap day last. The year 2100 has none.
    const MARCH_1968_TO_EPOCH: u64 = 671;
    const EPOCH_TO_MARCH_2100: u64 = 47_541;

    let days = days + MARCH_1968_TO_EPOCH + u64::from(days >= EPOCH_TO_MARCH_2100);
    let years = (4 * days + 3) / 1461;
    let day_of_year = days - 1461 * years / 4;
    let months = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months + 2) / 5 + 1;
    [
        1968 + years + u64::from(months >= 10),
        (months + 2) % 12 + 1,
        day,
    ]
}

fn time_parts(seconds: u64) -> [u64; 3] {
    [seconds / 3600, seconds / 60 % 60, seconds % 60]
}

fn write_day([year, month, day]: [u64; 3], out: &mut String) {
    write_padded(year, 4, out);
    write_two_digit_parts('-', [month, day], out);
}

fn write_time(negative: bool, [hours, minutes, seconds]: [u64; 3], out: &mut String) {
    if negative {
        out.push('-');
    }
    write_padded(hours, 2, out);
    write_two_digit_parts(':', [minutes, seconds], out);
}

fn write_two_digit_parts(separator: char, parts: [u64; 2], out: &mut String) {
    for part in parts {
        let digit = |n: u64| char::from(b'0' + (n % 10) as u8);
        out.extend([separator, digit(part / 10), digit(part)]);
    }
}

pub(super) fn write_fraction(micros: u64, precision: u8, out: &mut String) -> Option<()> {
    if precision > 0 {
        out.push('.');
        write_padded(
            micros / 10u64.pow(6 - u32::from(precision)),
            precision.into(),
            out,
        );
    }
    (micros < MICROS).then_some(())
}
