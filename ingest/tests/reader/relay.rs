//! An address in front of a server, as a load balancer or a bad network is.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use unstale_ingest::Server;
use unstale_tests::MySql;

use crate::rig::address;

pub struct Relay {
    pub address: Server,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    target: AtomicU16,
    /// Connections from an earlier era carry nothing more, and never close.
    era: AtomicU64,
    /// Likewise for binlog streams alone.
    stream_era: AtomicU64,
    /// Text whose first byte is changed on its way to the client, and how many more times.
    damage: Mutex<(Vec<u8>, u32)>,
    silenced: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn to(mysql: &MySql) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: Server {
                port: listener.local_addr().unwrap().port(),
                ..address(mysql)
            },
            state: Arc::default(),
        };
        relay.point_at(mysql);
        let state = Arc::clone(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", state.target.load(SeqCst))) {
                    state.carry(&client, &server);
                    state.carry(&server, &client);
                }
            }
        });
        relay
    }

    /// Only new connections go there.
    pub fn point_at(&self, mysql: &MySql) {
        self.state.target.store(mysql.port(), SeqCst);
    }

    pub fn drop_packets_of_open_connections(&self) {
        self.state.era.fetch_add(1, SeqCst);
    }

    pub fn drop_packets_of_open_streams(&self) {
        self.state.stream_era.fetch_add(1, SeqCst);
    }

    pub fn damage(&self, text: &str, times: u32) {
        *self.state.damage.lock().unwrap() = (text.into(), times);
    }
}

/// Whether the bytes begin with the packet of the rotate event that opens every binlog stream.
fn opens_stream(bytes: &[u8]) -> bool {
    bytes.get(4..10) == Some(&[0, 0, 0, 0, 0, 4])
}

impl State {
    fn carry(self: &Arc<Self>, from: &TcpStream, to: &TcpStream) {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        let (state, era) = (Arc::clone(self), self.era.load(SeqCst));
        thread::spawn(move || {
            let (mut buffer, mut stream_era) = (vec![0; 1 << 16], None);
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                if opens_stream(&buffer[..length]) {
                    stream_era.get_or_insert(state.stream_era.load(SeqCst));
                }
                let is_old_stream =
                    stream_era.is_some_and(|it| it != state.stream_era.load(SeqCst));
                if state.era.load(SeqCst) != era || is_old_stream {
                    return state.silenced.lock().unwrap().extend([from, to]);
                }
                state.spoil(&mut buffer[..length]);
                if length == 0 || to.write_all(&buffer[..length]).is_err() {
                    return drop(to.shutdown(Shutdown::Both));
                }
            }
        });
    }

    fn spoil(&self, bytes: &mut [u8]) {
        let (text, times) = &mut *self.damage.lock().unwrap();
        if *times > 0
            && let Some(at) = bytes.windows(text.len()).position(|window| window == text)
        {
            bytes[at] ^= 1;
            *times -= 1;
        }
    }
}
