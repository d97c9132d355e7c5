//! Finds and reads the mapping files that the settings name.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use glob::{MatchOptions, Pattern};
use tracing::warn;
use unstale_schemas::mapping::Mappings;
use unstale_schemas::problem::{Problem, SourceFile};

use crate::settings::{Settings, read_text};

/// Mistakes in mappings, each with its place in a file.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::summary).collect::<Vec<_>>().join(" | "))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Logs the warnings, and fails on the rest.
    pub fn refuse(problems: Vec<Problem>) -> Result<()> {
        let (warnings, errors): (Vec<_>, Vec<_>) =
            problems.into_iter().partition(Problem::is_warning);
        if !errors.is_empty() {
            bail!(Problems(errors));
        }
        for warning in warnings {
            warn!("{}", warning.summary());
        }
        Ok(())
    }
}

/// Differs once a mapping file has been written, replaced, added or removed.
#[derive(Clone, PartialEq)]
pub struct Fingerprint(Vec<(PathBuf, Option<[i64; 4]>)>);

impl Fingerprint {
    pub fn take(settings: &Settings) -> Self {
        let stamped = find(settings).unwrap_or_default().into_iter().map(|path| {
            let file = fs::metadata(&path).ok();
            let stamp = file.map(|it| {
                [
                    it.ino() as i64,
                    it.len() as i64,
                    it.ctime(),
                    it.ctime_nsec(),
                ]
            });
            (path, stamp)
        });
        Self(stamped.collect())
    }
}

/// Reads the mappings, and checks what needs no connection.
pub fn load(settings: &Settings) -> Result<Mappings> {
    let files = read(find(settings)?)?;
    let mappings = Mappings::parse(&files).map_err(Problems)?;
    if mappings.rules().is_empty() {
        let names: Vec<_> = files.iter().map(SourceFile::name).collect();
        bail!("there is no [[rule]] in {}", names.join(", "));
    }
    let sources: Vec<_> = settings.source_names.iter().map(String::as_str).collect();
    let caches: Vec<_> = settings.cache_names.iter().map(String::as_str).collect();
    Problems::refuse(mappings.verify_names(&sources, &caches))?;
    Ok(mappings)
}

/// The files that there are so far, for `init`.
pub fn existing(settings: &Settings) -> Result<Vec<SourceFile>> {
    let globs = settings.mappings.iter();
    let found = globs.flat_map(|it| expand(&settings.directory, &it.glob).unwrap_or_default());
    let mut paths: BTreeSet<_> = found.map(|path| identity(&path)).collect();
    paths.remove(&identity(&settings.file));
    read(paths)
}

fn read(paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<SourceFile>> {
    let read = |path: PathBuf| Ok(SourceFile::new(path.to_string_lossy(), read_text(&path)?));
    paths.into_iter().map(read).collect()
}

fn identity(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// Each file once, and never the settings file, which `*.toml` may match.
fn find(settings: &Settings) -> Result<Vec<PathBuf>> {
    let own = identity(&settings.file);
    let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
    for pattern in &settings.mappings {
        let refuse = |cause: String| anyhow!("{}: {cause}", pattern.place);
        let mut found = expand(&settings.directory, &pattern.glob).map_err(refuse)?;
        found.retain(|path| identity(path) != own);
        if found.is_empty() {
            return Err(refuse(format!(
                "no mapping file matches `{}`; paths are relative to the settings file",
                pattern.glob
            )));
        }
        files.extend(found.into_iter().filter(|path| seen.insert(identity(path))));
    }
    Ok(files)
}

fn expand(directory: &Path, glob: &str) -> Result<Vec<PathBuf>, String> {
    let literal = directory.join(glob);
    if literal.is_file() {
        return Ok(vec![literal]);
    }
    if literal.is_dir() {
        let inside = Path::new(glob).join("*.toml");
        return Err(format!("`{glob}` is a directory; write {inside:?}"));
    }
    // Editors keep their drafts and locks in hidden files.
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let pattern = Path::new(&Pattern::escape(&directory.to_string_lossy())).join(glob);
    let paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("`{glob}` is not a file pattern: {}", error.msg))?;
    let mut paths = paths
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;
    paths.retain(|path| !path.is_dir());
    Ok(paths)
}
