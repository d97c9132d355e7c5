//! Reads the users from redis.conf's `user` lines or from the ACL file.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{DEFAULT_USER, User, Users, Vocabulary};
use crate::config::{Config, ConfigError, Origin};
use crate::engine::Commands;

type Declarations = Vec<(Origin, Vec<Vec<u8>>)>;

pub fn load_users(config: &Config, commands: &Commands) -> Result<Users, ConfigError> {
    let declarations = match (config.resolve(&config.aclfile), config.users.first()) {
        (Some(_), Some((origin, _))) => {
            return Err(origin.error("users are declared both here and by aclfile; use only one"));
        }
        (Some(path), None) => read_file(&path)?,
        (None, _) => config.users.clone(),
    };
    let vocabulary = Vocabulary::new(commands, config);
    let mut users = Users::new();
    // A later file, or a flag, overrides. Within one file, a second line is a mistake.
    let mut declared = BTreeSet::new();
    for (origin, words) in &declarations {
        let (name, rules) = words
            .split_first()
            .ok_or(origin.error("the user has no name"))?;
        let user = User::new(name, vocabulary).with_rules(rules, vocabulary);
        let user = user.map_err(|error| origin.error(error.discreet()))?;
        users.insert(name.clone(), Arc::new(user));
        if !declared.insert((origin.file(), name)) {
            return Err(origin.error("this user is declared twice"));
        }
    }
    let unconfigured = || Arc::new(User::unconfigured(&config.requirepass, vocabulary));
    let default = users
        .entry(DEFAULT_USER.into())
        .or_insert_with(unconfigured);
    if default.is_open() && !config.requirepass.is_empty() {
        tracing::warn!("requirepass has no effect, because the default user is declared nopass");
    }
    Ok(users)
}

/// The file has one `user` line for each user, and knows nothing of quotes.
fn read_file(path: &Path) -> Result<Declarations, ConfigError> {
    let text = std::fs::read(path).map_err(|error| {
        Origin::File(path.to_owned()).error(format!("cannot read the ACL file: {error}"))
    })?;
    let mut declarations = Vec::new();
    for (origin, line) in Origin::lines(path, &text) {
        let mut words = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        match words.next() {
            None | Some([b'#', ..]) => {}
            Some(word) if word.eq_ignore_ascii_case(b"user") => {
                declarations.push((origin, words.map(Vec::from).collect()));
            }
            Some(_) => return Err(origin.error("the line should start with 'user'")),
        }
    }
    Ok(declarations)
}
