//! Kinds of value that several sections take.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// A number and its unit, as in `500ms`, `2.5s` or `1m`, of up to a day.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parse = || {
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let unit_seconds = match unit.trim().to_ascii_lowercase().as_str() {
            "ms" => 0.001,
            "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        let seconds = number.trim().parse::<f64>().ok()? * unit_seconds;
        (0.001..=86_400.0)
            .contains(&seconds)
            .then(|| Duration::from_secs_f64(seconds))
    };
    parse()
        .ok_or("expected a time from 1 ms to 24 h with its unit, as in \"500ms\", \"5s\" or \"2m\"")
}

pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or("expected an address of this machine and a port, as in \"127.0.0.1:9464\"")
}

/// Names go into store keys, cache keys, metrics and topic names.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match (1..=200).contains(&text.len()) && text.bytes().all(is_allowed) {
        true => Ok(text.to_owned()),
        false => Err("a name is 1 to 200 letters, digits, dots, dashes and underscores"),
    }
}
