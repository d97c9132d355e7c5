//! The small files of lines that hold settings, users, and a node's or a Sentinel's state.

use std::io::{self, Write};
use std::path::Path;

/// The lines of `text`, less any byte-order mark and line ends.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    text.split_inclusive(|byte| *byte == b'\n')
        .flat_map(|line| line.trim_ascii_end().split(|byte| *byte == b'\r'))
}

/// Replaces a file's lines in one step, so that a crash leaves the old ones or the new.
///
/// It keeps the file's mode. A new file is private, as these files hold passwords.
pub fn replace(path: &Path, lines: &[Vec<u8>]) -> io::Result<()> {
    swap(path, lines, true)
}

/// Like [`replace`], but it outlasts a loss of power only if it `syncs`.
pub fn swap(path: &Path, lines: &[Vec<u8>], syncs: bool) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let dir = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    let mut text = lines.join(&b'\n');
    text.push(b'\n');
    draft.write_all(&text)?;
    if syncs {
        draft.as_file().sync_all()?;
    }
    draft.persist(&path)?;
    if syncs {
        std::fs::File::open(dir)?.sync_all()?;
    }
    Ok(())
}
