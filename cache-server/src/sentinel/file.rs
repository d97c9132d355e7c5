//! The configuration file, which is also where a Sentinel keeps its state.

use std::io;
use std::path::Path;

use super::machine::Machine;
use super::scripts;
use crate::config::{Config, ConfigError};
use crate::{text_file, words};

pub fn load(machine: &mut Machine, config: &Config) -> Result<(), ConfigError> {
    let declared = config.sentinel.as_deref().unwrap_or_default();
    let mut lines = Vec::new();
    for (origin, words) in declared {
        if origin.file() != config.file.as_deref() {
            let problem = "sentinel directives belong in the main file, which is rewritten";
            return Err(origin.error(problem));
        }
        let line: Result<Vec<_>, _> = words.iter().cloned().map(String::from_utf8).collect();
        let line = line.map_err(|_| origin.error("the line is not valid UTF-8"))?;
        if let [name, _, script] = &line[..]
            && name.to_ascii_lowercase().ends_with("-script")
        {
            scripts::check(&config.dir, script).map_err(|problem| origin.error(problem))?;
        }
        lines.push(line);
    }
    machine.load(&lines).map_err(|(index, problem)| {
        let name = lines[index].first().map_or("", String::as_str);
        let problem = format!("sentinel {}: {problem}", name.escape_debug());
        declared[index].0.error(problem)
    })
}

/// Replaces the `sentinel` lines, and the `user` lines if `users` are given. The rest is kept.
pub fn save(machine: &Machine, path: &Path, users: Option<&[Vec<u8>]>) -> io::Result<()> {
    let old = std::fs::read(path)?;
    let is_replaced = |line: &[u8]| {
        let name = line.trim_ascii().split(u8::is_ascii_whitespace).next();
        let is = |word: &str| name.is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        is("sentinel") || users.is_some() && is("user")
    };
    let kept = text_file::lines(&old).filter(|line| !is_replaced(line));
    let mut lines: Vec<_> = kept.map(Vec::from).collect();
    lines.extend_from_slice(users.unwrap_or_default());
    let spell = |line: &Vec<String>| [&b"sentinel "[..], &words::join(line)].concat();
    lines.extend(machine.lines().iter().map(spell));
    text_file::replace(path, &lines)
}
