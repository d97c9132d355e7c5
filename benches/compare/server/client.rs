//! A client that costs far less than the servers it measures: replies are only counted and checked
//! for errors.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Instant;

use unstale_tests::{PATIENCE, Redis};

pub struct Client {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Client {
    pub fn connect(server: &Redis) -> Self {
        let stream = TcpStream::connect(server.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            line: Vec::new(),
        }
    }

    pub fn send(&mut self, request: &[u8]) {
        self.stream.get_mut().write_all(request).unwrap();
    }

    /// Reads past that many RESP2 replies.
    pub fn receive(&mut self, mut replies: usize) -> Result<(), String> {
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

    /// Waits for a reply without sleeping. A server pays to wake a client on its own machine, and
    /// not one on another.
    #[expect(unsafe_code, reason = "the standard library cannot poll a socket")]
    pub fn spin(&self) {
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
