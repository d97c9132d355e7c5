//! Partitions between local processes, without privileges.
//!
//! A server announces a *door* in place of its port, and a proxy joins the two. The proxy learns
//! from the kernel which process is at either end of a connection. While they are apart it passes
//! nothing, and closes nothing. What was sent meanwhile arrives afterwards, as TCP would have it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use socket2::{Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// The processes that reach only each other.
#[derive(Clone, Default)]
struct Island {
    number: u64,
    pids: Vec<u32>,
}

pub struct Network {
    island: watch::Sender<Island>,
    runtime: Option<Runtime>,
}

impl Default for Network {
    fn default() -> Self {
        let mut runtime = Builder::new_multi_thread();
        Self {
            island: watch::Sender::default(),
            runtime: Some(runtime.worker_threads(1).enable_io().build().unwrap()),
        }
    }
}

impl Network {
    /// Passes connections to `door` on to `port`.
    pub fn forward(&self, door: u16, port: u16) {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, door)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let island = self.island.subscribe();
        self.runtime.as_ref().unwrap().spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            loop {
                let Ok((client, from)) = listener.accept().await else {
                    continue;
                };
                let passage = Passage {
                    client: (from.port(), door),
                    server: (port, 0),
                    island: island.clone(),
                    open_under: AtomicU64::new(0),
                };
                tokio::spawn(async move { passage.carry(client).await });
            }
        });
    }

    /// Cuts these processes off from all others, in place of any earlier partition.
    /// Connections that do not go through a door are left alone.
    pub fn isolate(&self, pids: impl IntoIterator<Item = u32>) {
        self.island.send_modify(|island| {
            island.number += 1;
            island.pids = pids.into_iter().collect();
        });
    }

    pub fn heal(&self) {
        self.isolate([]);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// A socket's own port and its peer's, which is 0 for a listener.
type Ports = (u16, u16);

/// One connection through a door.
struct Passage {
    client: Ports,
    server: Ports,
    island: watch::Receiver<Island>,
    /// The last island that was found not to part the two ends.
    open_under: AtomicU64,
}

impl Passage {
    async fn carry(&self, mut client: TcpStream) -> io::Result<()> {
        self.await_open().await?;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server.0)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            self.pump(requests, to_server),
            self.pump(replies, to_client)
        )?;
        Ok(())
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let outcome = from.read(&mut buffer).await;
            self.await_open().await?;
            match outcome? {
                0 => return to.shutdown().await,
                length => to.write_all(&buffer[..length]).await?,
            }
        }
    }

    async fn await_open(&self) -> io::Result<()> {
        let mut islands = self.island.clone();
        loop {
            let island = islands.borrow_and_update().clone();
            if island.pids.is_empty()
                || island.number == self.open_under.load(Relaxed)
                || !self.is_parted_by(&island)
            {
                self.open_under.store(island.number, Relaxed);
                return Ok(());
            }
            islands.changed().await.map_err(io::Error::other)?;
        }
    }

    /// A client that has closed its socket cannot be placed, so its last words are held back.
    fn is_parted_by(&self, island: &Island) -> bool {
        let sockets = sockets_of(&island.pids);
        let is_on_island = |ports| Some(sockets.contains(&format!("socket:[{}]", inode(ports)?)));
        is_on_island(self.client) != is_on_island(self.server).or(Some(false))
    }
}

/// Of the open loopback socket with these ports. Asks by sock_diag(7), since reading all of
/// `/proc/net/tcp` for each connection would itself stall the network.
fn inode((own, peer): Ports) -> Option<u32> {
    const BY_FAMILY: u16 = 20;
    const INODE_OFFSET: usize = 84;
    let host = [&Ipv4Addr::LOCALHOST.octets()[..], &[0; 12]].concat();
    let request = [
        // The length, the kind, the flags, and no sequence number or sender.
        &72_u32.to_ne_bytes()[..],
        &BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // The protocol, and any state.
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &own.to_be_bytes(),
        &peer.to_be_bytes(),
        &host,
        &host,
        // Any interface, and no cookie.
        &[0; 4],
        &[0xff; 8],
    ];
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut kernel = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, protocol).unwrap();
    kernel.send(&request.concat()).unwrap();
    let mut reply = [0; 1024];
    let length = kernel.read(&mut reply).unwrap();
    let inode = reply[..length].get(INODE_OFFSET..)?.first_chunk()?;
    Some(u32::from_ne_bytes(*inode)).filter(|&it| it != 0 && reply[4..6] == *request[1])
}

fn sockets_of(pids: &[u32]) -> HashSet<String> {
    let folders = pids
        .iter()
        .map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
    let files = folders.flatten().flatten().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.map(|it| it.display().to_string()).collect()
}
