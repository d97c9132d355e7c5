//! Tells the system that the server is running.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::{fs, io};

use socket2::{SockAddr, Socket};

use crate::config::{Config, Supervisor};

/// As in Redis, a pid file that cannot be written does not stop the server.
pub(super) fn write_pid(config: &Config) -> Option<PathBuf> {
    let path = config.resolve(&config.pidfile)?;
    let written = fs::write(&path, format!("{}\n", std::process::id()));
    let warn = |error: &_| tracing::warn!("cannot write the pid file {}: {error}", path.display());
    written.inspect_err(warn).ok().map(|()| path)
}

pub fn notify_supervisor(supervisor: Supervisor) {
    let sent = match (supervisor, std::env::var("NOTIFY_SOCKET")) {
        (Supervisor::No, _) | (Supervisor::Auto, Err(_)) => return,
        (_, Err(_)) => Err(io::Error::other("NOTIFY_SOCKET is not set")),
        (_, Ok(path)) => {
            // A leading @ stands for the zero byte of an abstract address.
            let path = path
                .strip_prefix('@')
                .map_or(path.clone(), |name| format!("\0{name}"));
            let socket = UnixDatagram::unbound().map(Socket::from);
            socket.and_then(|socket| socket.send_to(b"READY=1\n", &SockAddr::unix(path)?))
        }
    };
    if let Err(error) = sent {
        tracing::warn!("cannot tell systemd that the server is ready: {error}");
    }
}
