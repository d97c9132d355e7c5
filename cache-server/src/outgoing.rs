//! A blocking connection to another server.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use crate::config::{Address, Config};
use crate::resp::Reply;
use crate::tls;

const BUFFER_BYTES: usize = 128 << 10;
const LONGEST_LINE: u64 = 4 << 10;
/// A server that is slower to accept is taken to be down, so that a failover need not wait for it.
const CONNECT_TIME: Duration = Duration::from_secs(3);

pub trait Duplex: Read + Write + Send + Sync {}

impl<T: Read + Write + Send + Sync> Duplex for T {}

pub struct Outgoing {
    pub stream: BufReader<Box<dyn Duplex>>,
    /// What lies under any TLS.
    pub socket: TcpStream,
}

impl Outgoing {
    /// Each read and write may take `timeout`.
    pub fn connect(address: &Address, config: &Config, timeout: Duration) -> io::Result<Self> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for candidate in (&*address.host, address.port).to_socket_addrs()? {
            outcome = outcome
                .or_else(|_| TcpStream::connect_timeout(&candidate, timeout.min(CONNECT_TIME)));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let plain = socket.try_clone()?;
        let stream: Box<dyn Duplex> = match tls::client_config(config).map_err(io::Error::other)? {
            None => Box::new(plain),
            Some(settings) => {
                let name = ServerName::try_from(address.host.clone());
                let name = name.unwrap_or(ServerName::from(socket.peer_addr()?.ip()));
                let session = ClientConnection::new(settings, name).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(session, plain))
            }
        };
        let stream = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(Self { stream, socket })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.stream.get_mut();
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Reply::default();
        request.bulks(command);
        self.write(request.bytes())
    }

    /// The next line, past the empty ones with which a primary shows that it is alive.
    pub fn line(&mut self) -> io::Result<String> {
        loop {
            let mut line = Vec::new();
            self.stream
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)?;
            match line.strip_suffix(b"\n").map(<[u8]>::trim_ascii_end) {
                Some([]) => {}
                Some(line) => return Ok(String::from_utf8_lossy(line).into_owned()),
                None => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "the connection ended",
                    ));
                }
            }
        }
    }

    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<String> {
        self.send(command).and_then(|()| self.line())
    }

    /// Gives only the code of a refusal, since a server without AUTH would repeat the password.
    pub fn log_in(
        &mut self,
        user: Option<&[u8]>,
        password: &[u8],
    ) -> io::Result<Result<(), String>> {
        let words = [Some(&b"AUTH"[..]), user, Some(password)];
        let reply = self.call(&Vec::from_iter(words.into_iter().flatten()))?;
        let code = reply
            .strip_prefix('-')
            .and_then(|error| error.split(' ').next());
        Ok(code.map_or(Ok(()), |code| {
            Err(format!("{code} the password was refused"))
        }))
    }
}
