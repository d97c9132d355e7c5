//! A server in this process, and a client whose commands and replies are single lines of text.

use std::collections::BTreeMap;

use unstale_cache_server::{Config, Server, words};
use unstale_tests::wait_until;

use crate::wire::{Frame, Wire, encode};

pub struct Fixture {
    pub server: Server,
}

/// Takes redis-server's flags. There are three threads unless they say otherwise.
pub fn start(flags: &str) -> Fixture {
    let words = split(&format!("--io-threads 3 {flags}"));
    let words = words
        .into_iter()
        .map(|word| String::from_utf8(word).unwrap());
    let mut config = Config::from_args(&words.collect::<Vec<_>>()).unwrap();
    config.any_port = true;
    let server = Server::start(config).unwrap();
    Fixture { server }
}

fn split(line: &str) -> Vec<Vec<u8>> {
    words::split(line.as_bytes()).unwrap()
}

impl Fixture {
    pub fn port(&self) -> u16 {
        self.server.address().unwrap().port()
    }

    pub fn client(&self) -> Client {
        Client(Wire::connect(self.port()))
    }
}

/// Words are quoted as for redis-cli. Replies read like `+OK`, `:1`, `$text`, `$-1` or `*[$a, $b]`.
pub struct Client(pub Wire);

impl Client {
    pub fn send(&mut self, command: &str) {
        self.0.send(&encode(&split(command))).unwrap();
    }

    pub fn call(&mut self, command: &str) -> Frame {
        self.0.call(&split(command))
    }

    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Frame> {
        let commands = commands.into_iter().map(|line| split(line.as_ref()));
        self.0.run(commands.collect::<Vec<_>>().iter())
    }

    #[track_caller]
    pub fn check(&mut self, command: &str, expected: &str) {
        assert_eq!(format!("{:?}", self.call(command)), expected, "{command}");
    }

    /// Checks the next reply or push.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        assert_eq!(format!("{:?}", self.0.receive().unwrap()), expected);
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        let error = self.0.receive().unwrap_err();
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
    }

    pub fn text(&mut self, command: &str) -> String {
        String::from_utf8_lossy(self.call(command).text()).into_owned()
    }

    #[track_caller]
    pub fn number(&mut self, command: &str) -> i64 {
        self.text(command).parse().unwrap()
    }

    pub fn info(&mut self) -> BTreeMap<String, String> {
        let text = self.text("INFO everything");
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        fields
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub fn stat(&mut self, name: &str) -> usize {
        self.info()[name].parse().unwrap()
    }

    pub fn wait_for(&mut self, stat: &str, value: usize) {
        wait_until(&format!("{stat} is {value}"), || self.stat(stat) == value);
    }
}
