//! The libraries of FUNCTION LOAD, and their functions by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::cache::split_shebang;
use super::gauges::Gauges;
use super::interpreter::Interpreter;
use super::library::register::valid_name;
use super::session::Function;
use crate::error::lossy;

pub struct Library {
    pub name: String,
    pub code: Box<[u8]>,
    pub functions: Vec<Arc<Function>>,
}

/// What to do with a library whose name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Refuse,
    Replace,
}

#[derive(Default)]
pub struct Libraries {
    interpreter: Option<Interpreter>,
    libraries: BTreeMap<String, Library>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Arc<Function>>,
}

fn key(function: &Function) -> Vec<u8> {
    function.name.to_ascii_lowercase().into()
}

impl Libraries {
    pub fn all(&self) -> impl Iterator<Item = &Library> {
        self.libraries.values()
    }

    /// Finds a function in order to run it.
    pub fn take_up(&mut self, name: &[u8]) -> Option<(&Function, &mut Interpreter)> {
        let name: SmallVec<[u8; 64]> = name.iter().map(u8::to_ascii_lowercase).collect();
        Some((self.functions.get(&*name)?, self.interpreter.as_mut()?))
    }

    /// Loads all of `sources` or none, and gives their names. With `replays`, they come from a file
    /// or a primary.
    pub fn load(
        &mut self,
        sources: &[&[u8]],
        rule: OnConflict,
        replays: bool,
    ) -> Result<Vec<String>, String> {
        let mut new = Vec::new();
        let outcome = sources.iter().try_for_each(|code| {
            let library = self.evaluate(code, &new, rule, replays)?;
            new.push(library);
            Ok(())
        });
        if let Err(problem) = outcome.and_then(|()| self.check_function_names(&new)) {
            new.into_iter().for_each(|library| self.release(library));
            return Err(problem);
        }
        let names: Vec<_> = new.iter().map(|library| library.name.clone()).collect();
        names.iter().for_each(|name| _ = self.delete(name));
        for library in new {
            let functions = library.functions.iter();
            self.functions
                .extend(functions.map(|function| (key(function), function.clone())));
            self.libraries.insert(library.name.clone(), library);
        }
        Ok(names)
    }

    fn evaluate(
        &mut self,
        code: &[u8],
        earlier: &[Library],
        rule: OnConflict,
        replays: bool,
    ) -> Result<Library, String> {
        let (name, source) = read_metadata(code).map_err(|problem| format!("ERR {problem}"))?;
        if earlier.iter().any(|library| library.name == name)
            || rule == OnConflict::Refuse && self.libraries.contains_key(&name)
        {
            return Err(format!("ERR Library '{name}' already exists"));
        }
        let functions = self
            .interpreter
            .get_or_insert_default()
            .load_library(source, replays)?;
        if functions.is_empty() {
            return Err("ERR No functions registered".to_owned());
        }
        Ok(Library {
            name,
            code: code.into(),
            functions: functions.into_iter().map(Arc::new).collect(),
        })
    }

    fn check_function_names(&self, new: &[Library]) -> Result<(), String> {
        let stays = |old: &&Library| new.iter().all(|library| library.name != old.name);
        let mut seen = foldhash::HashSet::default();
        let mut functions = self
            .all()
            .filter(stays)
            .chain(new)
            .flat_map(|own| &own.functions);
        match functions.find(|function| !seen.insert(key(function))) {
            Some(twice) => Err(format!("ERR Function {} already exists", twice.name)),
            None => Ok(()),
        }
    }

    /// Returns whether there was such a library.
    pub fn delete(&mut self, name: &str) -> bool {
        let Some(library) = self.libraries.remove(name) else {
            return false;
        };
        for function in &library.functions {
            self.functions.remove(&key(function));
        }
        self.release(library);
        true
    }

    fn release(&mut self, library: Library) {
        let callbacks = library.functions.iter().map(|function| function.callback);
        self.interpreter.get_or_insert_default().release(callbacks);
    }

    pub fn report(&self, gauges: &Gauges) {
        let bytes = self.interpreter.as_ref().map_or(0, Interpreter::used_bytes);
        gauges.function_bytes.store(bytes, Relaxed);
        gauges.libraries.store(self.libraries.len(), Relaxed);
        gauges.functions.store(self.functions.len(), Relaxed);
    }
}

/// The library's name, from `#!lua name=...`, and the source after that line.
fn read_metadata(code: &[u8]) -> Result<(String, &[u8]), String> {
    if !code.starts_with(b"#!") {
        return Err("Missing library metadata".to_owned());
    }
    let (words, source) = split_shebang(code).ok_or("Invalid library metadata")?;
    let mut name = None;
    for option in &words[1..] {
        let value = match option.split_at_checked(5) {
            Some((start, value)) if start.eq_ignore_ascii_case(b"name=") => value,
            _ => return Err(format!("Invalid metadata value given: {}", lossy(option))),
        };
        if name.replace(value).is_some() {
            Err("Invalid metadata value, name argument was given multiple times")?;
        }
    }
    let name = valid_name(name.ok_or("Library name was not given")?)?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, source)),
        engine => Err(format!("Engine '{}' not found", lossy(engine))),
    }
}
