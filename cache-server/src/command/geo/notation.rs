//! How points, units and distances are written in arguments and replies.

use crate::command::prelude::*;
use crate::number::print_integer;
use crate::value::geo::Point;

pub fn point(args: &mut Args) -> Result<Point> {
    let (longitude, latitude) = (args.float()?, args.float()?);
    Point::new(longitude, latitude).ok_or_else(|| {
        Error::new(format!(
            "ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        ))
    })
}

pub fn unit_metres(args: &mut Args) -> Result<f64> {
    match args.keyword().as_deref() {
        Some("m") => Ok(1.0),
        Some("km") => Ok(1000.0),
        Some("ft") => Ok(0.3048),
        Some("mi") => Ok(1609.34),
        _ => Err(Error::fixed(
            "ERR unsupported unit provided. please use M, KM, FT, MI",
        )),
    }
}

/// `number`, which is less than 2^52 in size, rounded to a number of decimal places, ties to even.
/// It works on the exact binary fraction, and is much quicker than the general formatter.
fn decimal(number: f64, places: u32, out: &mut Vec<u8>) {
    let bits = number.abs().to_bits();
    let mantissa = bits % (1 << 52) + (1 << 52);
    let shift = (1075 - (bits >> 52)).min(127);
    let scale = 10u64.pow(places);
    let exact = u128::from(mantissa) * u128::from(scale);
    let scaled = (exact + (1 << (shift - 1)) - 1 + (exact >> shift) % 2) >> shift;
    let whole = (scaled / u128::from(scale)) as u64;
    let fraction = (scaled - u128::from(whole) * u128::from(scale)) as u64;
    if number < 0.0 && scaled != 0 {
        out.push(b'-');
    }
    out.extend_from_slice(&print_integer(whole));
    out.push(b'.');
    out.extend_from_slice(&print_integer(scale + fraction)[1..]);
}

pub fn reply_distance(reply: &mut Reply, distance: f64) {
    let mut text = Vec::with_capacity(16);
    decimal(distance, 4, &mut text);
    reply.bulk(&text);
}

/// Coordinates have up to 17 decimal places, also as RESP3 doubles.
pub fn reply_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    let mut text = Vec::with_capacity(24);
    for degrees in [point.longitude, point.latitude] {
        text.clear();
        decimal(degrees, 17, &mut text);
        while text.pop_if(|last| *last == b'0').is_some() {}
        text.pop_if(|last| *last == b'.');
        if reply.is_resp3() {
            [b",", &text[..], b"\r\n"]
                .iter()
                .for_each(|part| reply.raw(part));
        } else {
            reply.bulk(&text);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn decimals_match_the_general_formatter(
            number in prop_oneof![0.0..1e8, -180.0..-1.0, 0.0..1e-15, Just(0.0), Just(0.03125)],
            places in 1..=17u32,
        ) {
            let mut text = Vec::new();
            decimal(number, places, &mut text);
            prop_assert_eq!(String::from_utf8(text)?, format!("{number:.*}", places as usize));
        }
    }
}
