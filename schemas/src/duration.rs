//! Times as users write them.

use std::time::Duration;

/// A number and its unit, as in `500ms`, `2.5s` or `1m`, of up to a year.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const DAY: f64 = 86_400.0;
    let parse = || {
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let unit_seconds = match unit.trim().to_ascii_lowercase().as_str() {
            "ms" => 0.001,
            "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => DAY,
            _ => return None,
        };
        let seconds = number.trim().parse::<f64>().ok()? * unit_seconds;
        (0.001..=365.0 * DAY)
            .contains(&seconds)
            .then(|| Duration::from_secs_f64(seconds))
    };
    parse().ok_or(
        "expected a time from 1 ms to 365 d with its unit, as in \"500ms\", \"5s\" or \"2m\"",
    )
}
