//! One row of the directive tables: how a name reads and writes a [`Config`].

use super::Config;
use super::values::Parsed;

/// When a directive may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Live,
    /// Only where `enable-protected-configs` allows it, since it names a file.
    Protected,
    Startup,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Field {
        get: fn(&Config) -> String,
        set: fn(&mut Config, &str) -> Parsed<()>,
    },
    /// Tunes something that this server does not have. The value is checked and remembered.
    Inert {
        default: &'static str,
        check: fn(&str) -> Parsed<String>,
    },
    /// Asks for something that this server cannot do, unless its value is `off`.
    Unsupported {
        off: &'static str,
        reason: &'static str,
    },
}

#[derive(Clone, Copy)]
pub struct Directive {
    pub name: &'static str,
    /// Older and Valkey's names.
    pub aliases: &'static [&'static str],
    pub access: Access,
    /// The value is kept out of logs, SLOWLOG and MONITOR.
    pub secret: bool,
    /// A line may give several words, which are joined by spaces.
    pub(super) many_words: bool,
    pub(super) kind: Kind,
}

impl Directive {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub fn get(&self, config: &Config) -> String {
        match self.kind {
            Kind::Field { get, .. } => get(config),
            Kind::Inert { default, .. } => {
                let given = config.inert.get(self.name);
                given.map_or(default, String::as_str).to_owned()
            }
            Kind::Unsupported { off, .. } => off.to_owned(),
        }
    }

    /// Stores `value`, or says what is wrong with it and leaves `config` as it was.
    pub fn set(&self, config: &mut Config, value: &[u8]) -> Result<(), String> {
        let text = str::from_utf8(value).map_err(|_| "argument must be valid UTF-8")?;
        match self.kind {
            Kind::Field { set, .. } => set(config, text),
            Kind::Inert { check, .. } => {
                config.inert.insert(self.name, check(text)?);
                Ok(())
            }
            Kind::Unsupported { off, .. } if text.eq_ignore_ascii_case(off) => Ok(()),
            Kind::Unsupported { off, reason } => {
                Err(format!("{reason}, so the only value accepted is \"{off}\""))
            }
        }
    }

    pub(super) const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            aliases: &[],
            access: Access::Live,
            secret: false,
            many_words: false,
            kind,
        }
    }

    pub(super) const fn alias(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    pub(super) const fn startup(mut self) -> Self {
        self.access = Access::Startup;
        self
    }

    pub(super) const fn protected(mut self) -> Self {
        self.access = Access::Protected;
        self
    }

    pub(super) const fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    pub(super) const fn many_words(mut self) -> Self {
        self.many_words = true;
        self
    }
}
