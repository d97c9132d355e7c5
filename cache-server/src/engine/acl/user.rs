//! A user: passwords, and selectors of which any one may allow a command.

use sha2::{Digest, Sha256};

use super::selector::{Denial, SYNTAX, Selector, has_spaces};
use crate::config::{ChannelDefault, Config};
use crate::engine::Commands;
use crate::engine::spec::Command;
use crate::error::lossy;

/// SHA-256, in hexadecimal.
pub type PasswordHash = [u8; 64];

pub const DEFAULT_USER: &[u8] = b"default";

/// What rules are read against.
#[derive(Clone, Copy)]
pub struct Vocabulary<'a> {
    commands: &'a Commands,
    all_channels: bool,
}

impl<'a> Vocabulary<'a> {
    pub fn new(commands: &'a Commands, config: &Config) -> Self {
        Self {
            commands,
            all_channels: config.acl_pubsub_default == ChannelDefault::All,
        }
    }

    fn selector(self) -> Selector {
        Selector::new(self.commands, self.all_channels)
    }
}

#[derive(Clone)]
pub struct User {
    pub name: Vec<u8>,
    enabled: bool,
    no_password: bool,
    /// Only remembered: this server checks every RESTORE payload.
    sanitizes: bool,
    pub passwords: Vec<PasswordHash>,
    pub root: Selector,
    pub selectors: Vec<Selector>,
}

#[derive(Debug)]
pub enum RuleError {
    BadName(&'static str),
    Unmatched(String),
    Refused {
        /// Counted from 1, for messages that must not repeat the rule: it may be a password.
        position: usize,
        rule: String,
        problem: &'static str,
    },
}

impl RuleError {
    /// For a client, which has just sent the rule.
    pub fn reply(&self) -> String {
        match self {
            Self::BadName(problem) => format!("Usernames {problem}"),
            Self::Unmatched(rule) => {
                format!("Unmatched parenthesis in acl selector starting at '{rule}'.")
            }
            Self::Refused { rule, problem, .. } => {
                format!("Error in ACL SETUSER modifier '{rule}': {problem}")
            }
        }
    }

    /// For a log.
    pub fn discreet(&self) -> String {
        match self {
            Self::Refused {
                position, problem, ..
            } => format!("rule {position} of the user: {problem}"),
            other => other.reply(),
        }
    }
}

fn hash(password: &[u8]) -> PasswordHash {
    let mut text = [0; 64];
    hex::encode_to_slice(Sha256::digest(password), &mut text).expect("a digest has 32 bytes");
    text
}

fn parse_hash(text: &[u8]) -> Result<PasswordHash, &'static str> {
    let is_hex = text
        .iter()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.try_into().ok().filter(|_| is_hex).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase \
         hexadecimal characters",
    )
}

impl User {
    /// Is off, and may do nothing.
    pub fn new(name: &[u8], vocabulary: Vocabulary) -> Self {
        Self {
            name: name.to_vec(),
            enabled: false,
            no_password: false,
            sanitizes: true,
            passwords: Vec::new(),
            root: vocabulary.selector(),
            selectors: Vec::new(),
        }
    }

    /// The default user, unless rules say otherwise. It may do everything.
    pub fn unconfigured(password: &str, vocabulary: Vocabulary) -> Self {
        let user = Self::new(DEFAULT_USER, vocabulary);
        let user = user.with_rules(&["on", "~*", "&*", "+@all"], vocabulary);
        user.expect("these rules are valid")
            .with_only_password(password)
    }

    /// What `requirepass` does. An empty password is none.
    pub fn with_only_password(mut self, password: &str) -> Self {
        self.no_password = password.is_empty();
        self.passwords = Vec::from_iter((!self.no_password).then(|| hash(password.as_bytes())));
        self
    }

    /// A selector in parentheses may be spread over several of `rules`.
    pub fn with_rules(
        mut self,
        rules: &[impl AsRef<[u8]>],
        vocabulary: Vocabulary,
    ) -> Result<Self, RuleError> {
        if has_spaces(&self.name) {
            return Err(RuleError::BadName(
                "can't contain spaces or null characters",
            ));
        } else if str::from_utf8(&self.name).is_err() || self.name.is_empty() {
            return Err(RuleError::BadName("must be UTF-8 and not empty"));
        }
        let mut rules = rules.iter().map(AsRef::as_ref).zip(1..);
        while let Some((first, position)) = rules.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let (next, _) = rules
                    .next()
                    .ok_or(RuleError::Unmatched(lossy(first).into()))?;
                rule.push(b' ');
                rule.extend_from_slice(next);
            }
            self.apply(&rule, vocabulary)
                .map_err(|problem| RuleError::Refused {
                    position,
                    rule: lossy(&rule).into(),
                    problem,
                })?;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], vocabulary: Vocabulary) -> Result<(), &'static str> {
        match (rule.to_ascii_lowercase().as_slice(), rule) {
            (b"", _) => {}
            (b"on", _) => self.enabled = true,
            (b"off", _) => self.enabled = false,
            (b"sanitize-payload", _) => self.sanitizes = true,
            (b"skip-sanitize-payload", _) => self.sanitizes = false,
            (b"nopass", _) => (self.no_password, self.passwords) = (true, Vec::new()),
            (b"resetpass", _) => (self.no_password, self.passwords) = (false, Vec::new()),
            (b"clearselectors", _) => self.selectors.clear(),
            (b"reset", _) => *self = Self::new(&self.name, vocabulary),
            (_, [b'>', password @ ..]) => self.add_password(hash(password)),
            (_, [b'#', text @ ..]) => self.add_password(parse_hash(text)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash(password))?,
            (_, [b'!', text @ ..]) => self.remove_password(parse_hash(text)?)?,
            (_, [b'(', inner @ .., b')']) => {
                let mut selector = vocabulary.selector();
                for rule in inner
                    .split(|byte| *byte == b' ')
                    .filter(|rule| !rule.is_empty())
                {
                    // Listed among other rules, it would seem to end the selector.
                    if rule.ends_with(b")") {
                        return Err(SYNTAX);
                    }
                    selector.apply(rule, vocabulary.commands)?;
                }
                self.selectors.push(selector);
            }
            _ => self.root.apply(rule, vocabulary.commands)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: PasswordHash) {
        self.no_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: PasswordHash) -> Result<(), &'static str> {
        let index = self.passwords.iter().position(|known| *known == hash);
        let index =
            index.ok_or("The password you are trying to remove from the user does not exist")?;
        self.passwords.remove(index);
        Ok(())
    }

    /// Only hashes are compared, so the time taken says nothing of a password.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let hash = hash(password);
        self.enabled && (self.no_password || self.passwords.contains(&hash))
    }

    /// Whether anyone at all can be this user.
    pub fn is_open(&self) -> bool {
        self.enabled && self.no_password
    }

    pub fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.root).chain(&self.selectors)
    }

    pub fn check(&self, command: &Command, argv: &[&[u8]]) -> Result<(), Denial> {
        let mut reason = Denial::Command;
        for selector in self.all_selectors() {
            match selector.check(command, argv) {
                Ok(()) => return Ok(()),
                Err(denial) => reason = reason.max(denial),
            }
        }
        Err(reason)
    }

    pub fn explain(&self, denial: Denial, command: &Command, argv: &[&[u8]]) -> String {
        let (reason, object) = denial.subject(command, argv);
        let verb = if denial == Denial::Command {
            "run"
        } else {
            "access"
        };
        let name = lossy(&self.name);
        let object = lossy(object);
        let kind = reason.name();
        format!("User {name} has no permissions to {verb} the '{object}' {kind}")
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.enabled { "on" } else { "off" }];
        flags.extend(self.no_password.then_some("nopass"));
        flags.push(match self.sanitizes {
            true => "sanitize-payload",
            false => "skip-sanitize-payload",
        });
        flags
    }

    /// The words of a `user` line that makes this user.
    pub fn declaration(&self) -> Vec<Vec<u8>> {
        let mut words = vec![b"user".to_vec(), self.name.clone()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.passwords.iter().map(|hash| [b"#", &hash[..]].concat()));
        words.extend(self.root.rules());
        let bracketed = |own: &Selector| [b"(", &own.rules().join(&b' ')[..], b")"].concat();
        words.extend(self.selectors.iter().map(bracketed));
        words
    }
}
