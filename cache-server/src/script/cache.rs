//! The scripts that EVALSHA can name.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::gauges::Gauges;
use super::interpreter::Interpreter;
use super::session::{Handle, ScriptFlags};
use crate::error::lossy;
use crate::words;

/// An application that builds a script per call would otherwise fill memory.
const MOST_EVALUATED: usize = 500;

/// A SHA-1 digest in lower-case hexadecimal.
pub type Sha = [u8; 40];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// SCRIPT LOAD's promise.
    UntilFlush,
    WhileRecent,
}

pub struct Script {
    pub body: Box<[u8]>,
    pub code: Handle,
    /// `None` without a shebang, which is more lenient than no flags.
    pub flags: Option<ScriptFlags>,
    last_use: u64,
}

#[derive(Default)]
pub struct ScriptCache {
    interpreter: Option<Interpreter>,
    loaded: HashMap<Sha, Script>,
    evaluated: HashMap<Sha, Script>,
    uses: u64,
    evictions: usize,
}

impl ScriptCache {
    pub fn get(&self, sha: &Sha) -> Option<&Script> {
        self.loaded.get(sha).or_else(|| self.evaluated.get(sha))
    }

    /// Finds a script in order to run it.
    pub fn take_up(&mut self, sha: &Sha) -> Option<(&Script, &mut Interpreter)> {
        let script = self
            .loaded
            .get_mut(sha)
            .or_else(|| self.evaluated.get_mut(sha))?;
        self.uses += 1;
        script.last_use = self.uses;
        Some((script, self.interpreter.as_mut()?))
    }

    pub fn add(&mut self, sha: Sha, body: &[u8], retention: Retention) -> Result<(), String> {
        if retention == Retention::UntilFlush {
            self.loaded.extend(self.evaluated.remove_entry(&sha));
        }
        if self.get(&sha).is_some() {
            return Ok(());
        }
        let (flags, source) = read_shebang(body)?;
        let script = Script {
            body: body.into(),
            code: self.interpreter.get_or_insert_default().compile(source)?,
            flags,
            last_use: self.uses,
        };
        match retention {
            Retention::UntilFlush => self.loaded.insert(sha, script),
            Retention::WhileRecent => {
                self.make_room();
                self.evaluated.insert(sha, script)
            }
        };
        Ok(())
    }

    fn make_room(&mut self) {
        if self.evaluated.len() < MOST_EVALUATED {
            return;
        }
        let oldest = self
            .evaluated
            .iter()
            .min_by_key(|(_, script)| script.last_use);
        let oldest = oldest.map(|(sha, _)| *sha);
        let evicted = oldest.and_then(|sha| self.evaluated.remove(&sha));
        let interpreter = self.interpreter.get_or_insert_default();
        interpreter.release(evicted.map(|script| script.code));
        self.evictions += 1;
    }

    pub fn report(&mut self, gauges: &Gauges) {
        let bytes = self.interpreter.as_ref().map_or(0, Interpreter::used_bytes);
        gauges.script_bytes.store(bytes, Relaxed);
        gauges
            .scripts
            .store(self.loaded.len() + self.evaluated.len(), Relaxed);
        if self.evictions > 0 {
            gauges
                .evicted_scripts
                .fetch_add(std::mem::take(&mut self.evictions), Relaxed);
        }
    }
}

/// Splits `#!engine option ...` off a body. The line's end stays, to keep the line numbers.
pub(super) fn split_shebang(body: &[u8]) -> Option<(Vec<Vec<u8>>, &[u8])> {
    let (line, source) = body.split_at(memchr::memchr(b'\n', body)?);
    Some((words::split(line)?, source))
}

fn read_shebang(body: &[u8]) -> Result<(Option<ScriptFlags>, &[u8]), String> {
    if !body.starts_with(b"#!") {
        return Ok((None, body));
    }
    let (words, source) = split_shebang(body).ok_or("ERR Invalid script shebang")?;
    if words[0] != b"#!lua" {
        let engine = lossy(&words[0]);
        return Err(format!("ERR Unexpected engine in script shebang: {engine}"));
    }
    let mut flags = ScriptFlags::empty();
    for option in &words[1..] {
        let names = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| format!("ERR Unknown lua shebang option: {}", lossy(option)))?;
        for name in names
            .split(|byte| *byte == b',')
            .filter(|_| !names.is_empty())
        {
            flags |= ScriptFlags::named(name)
                .ok_or_else(|| format!("ERR Unexpected flag in script shebang: {}", lossy(name)))?;
        }
    }
    Ok((Some(flags), source))
}
