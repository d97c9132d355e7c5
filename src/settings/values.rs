//! Kinds of value that several sections take.

use std::net::{SocketAddr, ToSocketAddrs};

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
