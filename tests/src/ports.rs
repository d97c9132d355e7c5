//! Loopback ports that stay ours while their service is down.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the range that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 12_000..32_000;

/// A TCP port that no other user of this harness gets until this process ends.
pub fn free_port() -> u16 {
    free_ports(&[0])
}

/// A port that gives another such port when any of `offsets` is added to it.
pub fn free_ports(offsets: &[u16]) -> u16 {
    let bases = PORTS.start..PORTS.end - offsets.iter().max().unwrap();
    let (count, first) = (bases.len(), RandomState::new().hash_one(0) as usize);
    for base in bases.cycle().skip(first % count).take(count) {
        let reservations = offsets.iter().map(|offset| reserve(base + offset));
        if let Some(reservations) = reservations.collect::<Option<Vec<_>>>() {
            std::mem::forget(reservations);
            return base;
        }
    }
    panic!("no loopback port in {PORTS:?} is free");
}

/// The UDP port of the same number serves as a machine-wide lock on the TCP port.
fn reserve(port: u16) -> Option<UdpSocket> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let reservation = UdpSocket::bind(address).ok()?;
    // The probe does not listen. A child that another thread is starting shares it until it has
    // called exec, and a listener would keep the port's owner out for that long.
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    probe.bind(&address.into()).is_ok().then_some(reservation)
}
