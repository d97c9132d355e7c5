//! One connection of the cluster bus, which turns bytes into events and back.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::cluster::{Endpoint, Link, Message, Via, wire};
use crate::config::{Config, TlsClientAuth};
use crate::tls;

/// How long a new connection may take to bring its first message.
const GREETING_TIME: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 16 << 10;
const WRITTEN_AT_ONCE: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub enum Event {
    Accepted(TcpStream),
    Opened(Link),
    Heard(Via, Box<Message>),
    Closed(Link),
}

pub enum Origin {
    Dialled(Endpoint),
    Accepted(TcpStream),
}

pub async fn listen(listener: TcpListener, events: mpsc::Sender<Event>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => _ = events.send(Event::Accepted(socket)).await,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

/// Dropping it closes the connection.
pub struct Connection {
    outbox: mpsc::UnboundedSender<Bytes>,
    pub backlog_bytes: Arc<AtomicUsize>,
    task: AbortHandle,
}

impl Connection {
    pub fn open(
        link: Link,
        origin: Origin,
        config: Arc<Config>,
        events: mpsc::Sender<Event>,
    ) -> Self {
        let (outbox, unsent) = mpsc::unbounded_channel();
        let backlog_bytes = Arc::default();
        let mut carrier = Carrier {
            link,
            config,
            events,
            unsent,
            backlog_bytes: Arc::clone(&backlog_bytes),
        };
        let task = tokio::spawn(async move {
            if let Err(error) = carrier.run(origin).await {
                tracing::debug!("a link of the cluster bus has ended: {error}");
            }
            let _ = carrier.events.send(Event::Closed(link)).await;
        });
        Self {
            outbox,
            backlog_bytes,
            task: task.abort_handle(),
        }
    }

    /// Returns false if more than `limit` bytes were waiting already.
    pub fn send(&self, bytes: Bytes, limit: usize) -> bool {
        let waiting = self.backlog_bytes.fetch_add(bytes.len(), Relaxed);
        let _ = self.outbox.send(bytes);
        waiting <= limit
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Carrier {
    link: Link,
    config: Arc<Config>,
    events: mpsc::Sender<Event>,
    unsent: mpsc::UnboundedReceiver<Bytes>,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Carrier {
    async fn run(&mut self, origin: Origin) -> io::Result<()> {
        let socket = match origin {
            Origin::Dialled(to) => TcpStream::connect((&*to.host, to.bus_port)).await?,
            Origin::Accepted(socket) => socket,
        };
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let host = |address: SocketAddr| address.ip().to_canonical().to_string().into();
        let via = Via {
            link: self.link,
            remote: host(socket.peer_addr()?),
            local: host(socket.local_addr()?),
        };
        if !self.config.cluster.tls {
            return self.exchange(socket, via).await;
        }
        let secured = tokio::time::timeout(GREETING_TIME, secure(socket, self.link, &self.config));
        let stream = secured.await??;
        self.exchange(stream, via).await
    }

    async fn exchange(&mut self, stream: impl AsyncRead + AsyncWrite, via: Via) -> io::Result<()> {
        let _ = self.events.send(Event::Opened(self.link)).await;
        let (input, mut output) = tokio::io::split(stream);
        let mut input = BufReader::with_capacity(READ_BYTES, input);
        let longest = self.config.proto_max_bulk_len.saturating_mul(2);
        let reading = async {
            let mut message = tokio::time::timeout(GREETING_TIME, read(&mut input, 0)).await??;
            while self
                .events
                .send(Event::Heard(via.clone(), message))
                .await
                .is_ok()
            {
                message = read(&mut input, longest).await?;
            }
            Ok(())
        };
        let writing = async {
            let mut messages = Vec::new();
            while self.unsent.recv_many(&mut messages, WRITTEN_AT_ONCE).await > 0 {
                let bytes = std::mem::take(&mut messages).concat();
                output.write_all(&bytes).await?;
                output.flush().await?;
                self.backlog_bytes.fetch_sub(bytes.len(), Relaxed);
            }
            Ok(())
        };
        tokio::select! {
            outcome = reading => outcome,
            outcome = writing => outcome,
        }
    }
}

/// Memory is taken as the bytes come, and never on the word of the length.
async fn read(input: &mut (impl AsyncRead + Unpin), longest: usize) -> io::Result<Box<Message>> {
    let mut prefix = [0; wire::PREFIX_BYTES];
    input.read_exact(&mut prefix).await?;
    let length = wire::length(&prefix, longest).map_err(io::Error::other)?;
    let mut bytes = prefix.to_vec();
    let rest = (length - prefix.len()) as u64;
    bytes.reserve(length.min(8 << 10));
    input.take(rest).read_to_end(&mut bytes).await?;
    if bytes.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    wire::decode(bytes.into())
        .map(Box::new)
        .map_err(io::Error::other)
}

/// Nodes show certificates to each other, whatever is asked of clients.
pub fn acceptor(config: &Config) -> Result<Option<TlsAcceptor>, tls::TlsError> {
    let strict = Config {
        tls_auth_clients: TlsClientAuth::Yes,
        ..config.clone()
    };
    Ok(tls::server_config(&strict)?.map(TlsAcceptor::from))
}

async fn secure(
    socket: TcpStream,
    link: Link,
    config: &Config,
) -> io::Result<TlsStream<TcpStream>> {
    let is_off = || io::Error::other("TLS has been turned off");
    if let Link::Accepted(_) = link {
        let acceptor = acceptor(config).map_err(io::Error::other)?;
        return Ok(acceptor.ok_or_else(is_off)?.accept(socket).await?.into());
    }
    let settings = tls::client_config(config).map_err(io::Error::other)?;
    let connector = TlsConnector::from(settings.ok_or_else(is_off)?);
    let name = socket.peer_addr()?;
    Ok(connector.connect(name.ip().into(), socket).await?.into())
}
