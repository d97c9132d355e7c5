//! Users and their permissions.
//!
//! A user never changes: a new one takes its place, and a version number moves on. Each client
//! keeps the user that it last saw, so checking a command takes no lock.

mod load;
mod log;
mod selector;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

pub use load::load_users;
pub use log::{Reason, Refusal, RefusalLog};
pub use selector::{Denial, Selector, category_named};
pub use user::{DEFAULT_USER, User, Vocabulary};

/// By name. The default user is always among them.
pub type Users = BTreeMap<Vec<u8>, Arc<User>>;

const FIRST_VERSION: u64 = 1;

pub struct Acl {
    users: Mutex<Users>,
    version: AtomicU64,
    is_open: AtomicBool,
    pub log: Mutex<RefusalLog>,
}

impl Acl {
    pub fn new(users: Users) -> Self {
        Self {
            is_open: AtomicBool::new(users[DEFAULT_USER].is_open()),
            users: Mutex::new(users),
            version: AtomicU64::new(FIRST_VERSION),
            log: Mutex::default(),
        }
    }

    /// Never `0`.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub fn has_changed(&self) -> bool {
        self.version() != FIRST_VERSION
    }

    /// Whether a client needs no password to be the default user.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Acquire)
    }

    /// Whether a client has authenticated, or need not.
    #[inline]
    pub fn lets_in(&self, login: &Login) -> bool {
        login.authenticated || self.is_open()
    }

    pub fn read<T>(&self, look: impl FnOnce(&Users) -> T) -> T {
        look(&self.users.lock())
    }

    pub fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.read(|users| users.get(name).cloned())
    }

    pub fn declarations(&self) -> Vec<Vec<Vec<u8>>> {
        self.read(|users| users.values().map(|user| user.declaration()).collect())
    }

    /// The users as ACL LIST and the ACL file give them.
    pub fn lines(&self) -> Vec<Vec<u8>> {
        self.declarations()
            .iter()
            .map(|words| words.join(&b' '))
            .collect()
    }

    /// Every client sees the change from its next command on.
    pub fn change<T>(&self, change: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.lock();
        let result = change(&mut users);
        self.is_open.store(users[DEFAULT_USER].is_open(), Release);
        self.version.fetch_add(1, Release);
        result
    }
}

/// Who a client is.
#[derive(Default)]
pub struct Login {
    /// `None` until a connection is greeted.
    pub user: Option<Arc<User>>,
    pub authenticated: bool,
    /// The version of the users that `user` is from.
    pub version: u64,
    /// That same version if the client may do everything, and otherwise `0`.
    pub unchecked_version: u64,
}

impl Login {
    pub fn new(user: Arc<User>, authenticated: bool, version: u64) -> Self {
        let unchecked = authenticated && user.root.is_unrestricted();
        Self {
            user: Some(user),
            authenticated,
            version,
            unchecked_version: if unchecked { version } else { 0 },
        }
    }
}
