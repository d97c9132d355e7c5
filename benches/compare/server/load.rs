//! A client that costs far less than the servers it measures: requests are encoded beforehand,
//! and replies only counted and checked for errors.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rand::prelude::*;
use unstale_tests::{PATIENCE, Redis};

const CONNECTIONS: usize = 50;
/// Keeps the encoded requests of large values within reason.
const MOST_REQUEST_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
pub struct Size {
    pub keys: usize,
    pub members: usize,
    pub value_bytes: usize,
}

/// Commands separated by ` ; `, in which `{k}` is a key's number, `{any}` another's, `{m}` a
/// member's, `{v}` a value, and `{degrees}` a member's coordinate.
fn encode(template: &str, (key, member): (usize, usize), size: Size, request: &mut Vec<u8>) {
    for command in template.split(" ; ") {
        write!(request, "*{}\r\n", command.split(' ').count()).unwrap();
        for word in command.split(' ') {
            let word = match word {
                "{v}" => "v".repeat(size.value_bytes),
                "{degrees}" => format!("{:.4}", member as f64 / 1000.0),
                _ if word.contains("{any}") => {
                    word.replace("{any}", &format!("{:012}", fastrand::usize(..size.keys)))
                }
                _ if word.contains("{k}") => word.replace("{k}", &format!("{key:012}")),
                _ => word.replace("{m}", &member.to_string()),
            };
            write!(request, "${}\r\n{word}\r\n", word.len()).unwrap();
        }
    }
}

fn commands_in(template: &str) -> usize {
    template.split(" ; ").count()
}

/// Runs `template` for every member of every key.
pub fn populate(server: &Redis, template: &str, size: Size) -> Result<(), String> {
    let mut client = Client::connect(server);
    let total = size.keys * size.members;
    for first in (0..total).step_by(256) {
        let (batch, mut request) = (first..total.min(first + 256), Vec::new());
        for n in batch.clone() {
            encode(
                template,
                (n / size.members, n % size.members),
                size,
                &mut request,
            );
        }
        client.send(&request);
        client.receive(batch.len() * commands_in(template))?;
    }
    Ok(())
}

/// Pipelined requests on random keys, the same for every server.
pub struct Load {
    requests: Vec<Vec<u8>>,
    commands_per_request: usize,
}

impl Load {
    pub fn new(template: &str, size: Size, depth: usize) -> Self {
        let mut random = StdRng::seed_from_u64(1);
        let (mut requests, mut bytes) = (Vec::new(), 0);
        while requests.len() * depth < size.keys * size.members && bytes < MOST_REQUEST_BYTES {
            let mut request = Vec::new();
            for _ in 0..depth {
                let key = random.random_range(0..size.keys);
                let member = random.random_range(0..size.members);
                encode(template, (key, member), size, &mut request);
            }
            bytes += request.len();
            requests.push(request);
        }
        Self {
            requests,
            commands_per_request: depth * commands_in(template),
        }
    }

    /// Commands per second of the server's CPU time, or its first error.
    pub fn run(&self, server: &Redis, duration: Duration) -> Result<f64, String> {
        let mut started = None;
        self.run_until(server, || {
            started.get_or_insert_with(Instant::now).elapsed() >= duration
        })
    }

    pub fn run_until(
        &self,
        server: &Redis,
        mut is_over: impl FnMut() -> bool,
    ) -> Result<f64, String> {
        let mut clients: Vec<Client> = (0..CONNECTIONS).map(|_| Client::connect(server)).collect();
        for client in &mut clients {
            client.send(b"*1\r\n$4\r\nPING\r\n");
            client.receive(1)?;
        }
        let mut requests = self.requests.iter().cycle();
        let cpu_before = server.cpu_time();
        for client in &mut clients {
            client.send(requests.next().unwrap());
        }
        // Each connection always has one request in flight.
        let mut sent = CONNECTIONS;
        while !is_over() {
            let client = &mut clients[sent % CONNECTIONS];
            client.receive(self.commands_per_request)?;
            client.send(requests.next().unwrap());
            sent += 1;
        }
        for client in &mut clients {
            client.receive(self.commands_per_request)?;
        }
        let cpu = server.cpu_time() - cpu_before;
        Ok((sent * self.commands_per_request) as f64 / cpu.as_secs_f64())
    }
}

struct Client {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Client {
    fn connect(server: &Redis) -> Self {
        let stream = TcpStream::connect(server.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            line: Vec::new(),
        }
    }

    fn send(&mut self, request: &[u8]) {
        self.stream.get_mut().write_all(request).unwrap();
    }

    /// Reads past that many RESP2 replies.
    fn receive(&mut self, mut replies: usize) -> Result<(), String> {
        self.await_reply();
        while replies > 0 {
            replies -= 1;
            self.line.clear();
            self.stream.read_until(b'\n', &mut self.line).unwrap();
            let (kind, rest) = self.line.split_first().expect("the server stays connected");
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
            let length = || digits.fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
            match kind {
                b'-' => return Err(String::from_utf8_lossy(rest).trim_end().to_owned()),
                b'*' => replies += length(),
                b'$' if rest[0] != b'-' => self.skip(length() + 2),
                _ => {}
            }
        }
        Ok(())
    }

    /// Spins, because a server pays to wake a client on its own machine, and not one on another.
    #[expect(unsafe_code, reason = "the standard library cannot poll a socket")]
    fn await_reply(&self) {
        let mut socket = libc::pollfd {
            fd: self.stream.get_ref().as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let started = Instant::now();
        // SAFETY: the pointer is to one `pollfd`, as the count says.
        while self.stream.buffer().is_empty() && unsafe { libc::poll(&mut socket, 1, 0) } == 0 {
            assert!(started.elapsed() < PATIENCE, "the server does not answer");
        }
    }

    fn skip(&mut self, mut bytes: usize) {
        while bytes > 0 {
            let taken = self.stream.fill_buf().unwrap().len().min(bytes);
            assert!(taken > 0, "the server closed the connection");
            self.stream.consume(taken);
            bytes -= taken;
        }
    }
}
