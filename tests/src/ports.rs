//! Loopback ports that stay ours while their service is down.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the range that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP port that no other user of this harness gets until this process ends.
pub fn free_port() -> u16 {
    let first = RandomState::new().hash_one(0) as usize % PORTS.len();
    for port in PORTS.cycle().skip(first).take(PORTS.len()) {
        // The UDP port of the same number serves as a machine-wide lock on the TCP port.
        let address = (Ipv4Addr::LOCALHOST, port);
        if let Ok(reservation) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            std::mem::forget(reservation);
            return port;
        }
    }
    panic!("no loopback port in {PORTS:?} is free");
}
