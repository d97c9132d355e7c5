//! The types of settings, with their spelling in redis.conf.
//!
//! Errors are worded as Redis words them, because CONFIG SET returns them to clients.

use std::path::PathBuf;

pub type Parsed<T> = Result<T, String>;

/// The text that CONFIG GET gives for a value.
pub trait Show {
    fn show(&self) -> String;
}

macro_rules! show_by_display {
    ($($type:ty),*) => {$(
        impl Show for $type {
            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
show_by_display!(u16, u32, u64, usize, i64, String);

impl Show for bool {
    fn show(&self) -> String {
        if *self { "yes" } else { "no" }.to_owned()
    }
}

impl Show for PathBuf {
    fn show(&self) -> String {
        self.display().to_string()
    }
}

pub fn yes_no(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("argument must be 'yes' or 'no'".to_owned()),
    }
}

pub fn text<T: for<'a> From<&'a str>>(text: &str) -> Parsed<T> {
    Ok(text.into())
}

pub fn integer<T: TryFrom<i64>>(text: &str, min: i64, max: i64) -> Parsed<T> {
    let number = text.parse().ok().filter(|_| !text.starts_with('+'));
    let number = number.ok_or("argument couldn't be parsed into an integer")?;
    within(number, min, max)
}

pub fn count<T: TryFrom<i64>>(text: &str) -> Parsed<T> {
    integer(text, 0, i64::MAX)
}

pub fn port(text: &str) -> Parsed<u16> {
    integer(text, 0, u16::MAX.into())
}

/// From zero to the most that a C `int` holds.
pub fn int<T: TryFrom<i64>>(text: &str) -> Parsed<T> {
    integer(text, 0, i32::MAX.into())
}

pub fn positive<T: TryFrom<i64>>(text: &str) -> Parsed<T> {
    integer(text, 1, i32::MAX.into())
}

fn within<T: TryFrom<i64>>(number: i64, min: i64, max: i64) -> Parsed<T> {
    let converted = T::try_from(number).ok();
    converted
        .filter(|_| (min..=max).contains(&number))
        .ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

/// A size such as `512`, `1k` (1000) or `1kb` (1024).
pub fn memory(text: &str) -> Parsed<usize> {
    memory_from(text, 0)
}

pub fn memory_from(text: &str, min: i64) -> Parsed<usize> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let scale: Option<i64> = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" => Some(1_000),
        "kb" => Some(1 << 10),
        "m" => Some(1_000_000),
        "mb" => Some(1 << 20),
        "g" => Some(1_000_000_000),
        "gb" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| scale.checked_mul(number.parse().ok()?));
    let bytes = bytes.ok_or("argument must be a memory value")?;
    within(bytes, min, i64::MAX)
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let mut known = choices.iter();
    let found = known.find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let names = names.join(", ");
        format!("argument(s) must be one of the following: {names}")
    })
}

macro_rules! choice {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($variant),*
        }

        impl $type {
            /// The spelling in redis.conf.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }

            pub(super) fn parse(text: &str) -> Parsed<Self> {
                super::values::one_of(text, &[$(($name, Self::$variant)),*])
            }
        }

        impl Show for $type {
            fn show(&self) -> String {
                self.name().to_owned()
            }
        }
    };
}

pub(super) use choice;

choice!(EvictionPolicy {
    VolatileLru = "volatile-lru",
    VolatileLfu = "volatile-lfu",
    VolatileRandom = "volatile-random",
    VolatileTtl = "volatile-ttl",
    AllKeysLru = "allkeys-lru",
    AllKeysLfu = "allkeys-lfu",
    AllKeysLhd = "allkeys-lhd",
    AllKeysRandom = "allkeys-random",
    NoEviction = "noeviction",
});
choice!(LogLevel {
    Debug = "debug",
    Verbose = "verbose",
    Notice = "notice",
    Warning = "warning",
    Nothing = "nothing",
});
choice!(
    /// Which connections may do something dangerous.
    Permit { No = "no", Yes = "yes", Local = "local" }
);

impl Permit {
    pub fn allows(self, is_local: bool) -> bool {
        self == Self::Yes || self == Self::Local && is_local
    }
}

choice!(TlsClientAuth { No = "no", Yes = "yes", Optional = "optional" });
choice!(
    /// The pub/sub channels that a new user starts with.
    ChannelDefault { All = "allchannels", None = "resetchannels" }
);
choice!(Supervisor { Systemd = "systemd", Auto = "auto", No = "no" });

/// One word of `bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An address or a host name. `*` and `::*` are every IPv4 and every IPv6 address.
    pub host: String,
    /// Written with a leading `-`: skipped if this machine lacks the address.
    pub optional: bool,
}

impl BindAddress {
    pub(super) fn loopback() -> Vec<Self> {
        Self::list("127.0.0.1 -::1")
    }

    pub(super) fn list(text: &str) -> Vec<Self> {
        let address = |word: &str| Self {
            host: word.strip_prefix('-').unwrap_or(word).to_owned(),
            optional: word.starts_with('-'),
        };
        text.split_whitespace().map(address).collect()
    }

    /// The host as a resolver takes it.
    pub fn resolvable(&self) -> &str {
        match self.host.as_str() {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        }
    }
}

impl Show for Vec<BindAddress> {
    fn show(&self) -> String {
        let word = |address: &BindAddress| {
            let mark = if address.optional { "-" } else { "" };
            format!("{mark}{}", address.host)
        };
        self.iter().map(word).collect::<Vec<_>>().join(" ")
    }
}
