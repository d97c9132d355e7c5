//! What lasts for one run of Lua code, and the server as that code sees it.

use std::time::Instant;

use bitflags::bitflags;

use crate::resp::Reply;

/// The server, from inside a script.
pub trait Host {
    /// Runs a command and gives its reply in RESP, be it an error.
    fn call(&mut self, argv: &[&[u8]], resp3: bool) -> &[u8];
    /// Records a call that was malformed, and gives `error` in RESP.
    fn refuse(&mut self, error: &'static str) -> &[u8];
    /// Whether the user may run a command, or `None` if there is no such command.
    fn is_allowed(&mut self, argv: &[&[u8]]) -> Option<bool>;
    /// Where the script's own result goes.
    fn reply(&mut self) -> &mut Reply;
    /// Called now and then while Lua runs. Once it gives `false`, it must keep doing so.
    fn may_continue(&mut self) -> bool;
}

#[derive(Default)]
pub struct Session<'a> {
    /// `None` while code is only being loaded.
    pub host: Option<&'a mut dyn Host>,
    /// Set while a library loads.
    pub loading: Option<Loading>,
    /// Whether the script has asked for replies in RESP3.
    pub resp3: bool,
    /// Starts afresh for each script, so that one cannot change what another does.
    pub json: JsonSettings,
    /// The state of `math.random`, seeded on first use.
    pub random: Option<u64>,
    /// The source and line at which the script failed.
    pub failed_at: Option<String>,
}

pub struct Loading {
    pub deadline: Instant,
    pub registered: Vec<Function>,
}

impl Session<'_> {
    pub fn may_continue(&mut self) -> bool {
        match (&mut self.host, &self.loading) {
            (Some(host), _) => host.may_continue(),
            (_, Some(loading)) => Instant::now() < loading.deadline,
            _ => true,
        }
    }
}

#[derive(Clone, Copy)]
pub struct JsonSettings {
    pub convert_sparse: bool,
    pub sparse_ratio: i32,
    pub sparse_safe: i32,
    pub encode_depth: i32,
    pub decode_depth: i32,
    pub precision: i32,
    pub keep_buffer: bool,
    pub encode_invalid: InvalidNumbers,
    pub decode_invalid: bool,
}

/// What infinity and NaN become in JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum InvalidNumbers {
    Refused,
    Printed,
    Null,
}

impl Default for JsonSettings {
    fn default() -> Self {
        Self {
            convert_sparse: false,
            sparse_ratio: 2,
            sparse_safe: 10,
            encode_depth: 1000,
            decode_depth: 1000,
            precision: 14,
            keep_buffer: true,
            encode_invalid: InvalidNumbers::Refused,
            decode_invalid: true,
        }
    }
}

/// A Lua value that is kept alive in its interpreter's registry.
#[derive(Clone, Copy)]
pub struct Handle(pub i32);

/// A function that a library has registered.
pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: ScriptFlags,
    pub callback: Handle,
}

bitflags! {
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    /// One name for each bit, lowest first.
    const NAMES: [&str; 5] = [
        "no-writes",
        "allow-oom",
        "allow-stale",
        "no-cluster",
        "allow-cross-slot-keys",
    ];

    pub fn named(name: &[u8]) -> Option<Self> {
        let mut names = Self::NAMES.iter();
        let bit = names.position(|known| known.as_bytes().eq_ignore_ascii_case(name))?;
        Self::from_bits(1 << bit)
    }

    pub fn names(self) -> Vec<&'static str> {
        let name = |flag: Self| Self::NAMES[flag.bits().ilog2() as usize];
        self.iter().map(name).collect()
    }
}
