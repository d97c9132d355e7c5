//! Files that appear whole or not at all, and that only one server writes.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

const BUFFER_BYTES: usize = 256 << 10;
const WRITEBACK_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: at byte {offset}: {problem}. The file is left as it is", path.display())]
    Unreadable {
        path: PathBuf,
        offset: u64,
        problem: String,
    },
    #[error("another server is using {}; give each its own dir", .0.display())]
    InUse(PathBuf),
    #[error("{0}")]
    Unwritable(String),
    #[error("the work was called off")]
    Interrupted,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Names the file in an error.
pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let path = path.to_owned();
        Error::Io { path, cause }
    }
}

/// Creates or empties a file that strangers cannot read.
pub fn create(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o660);
    options.open(path).map_err(at(path))
}

/// The files that this server has reserved, until it stops.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<PathBuf, File>>);

impl Claims {
    /// The lock is on a file beside `path`, which itself is replaced at each save.
    pub fn claim(&self, path: &Path) -> Result {
        let mut claims = self.0.lock();
        if !claims.contains_key(path) {
            let lock_path = path.with_added_extension("lock");
            let lock = create(&lock_path)?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => Error::InUse(path.to_owned()),
                TryLockError::Error(error) => at(&lock_path)(error),
            })?;
            claims.insert(path.to_owned(), lock);
        }
        Ok(())
    }

    pub fn release(&self) {
        self.0.lock().clear();
    }
}

/// A file under a temporary name, which goes unless it is installed.
pub struct Draft {
    file: BufWriter<File>,
    path: PathBuf,
    length: u64,
}

impl Draft {
    /// The name is fixed, so what a crash leaves behind is replaced by the next attempt.
    pub fn create(path: PathBuf) -> Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, create(&path)?),
            path,
            length: 0,
        })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result {
        self.file.write_all(bytes).map_err(at(&self.path))?;
        let before = self.length;
        self.length += bytes.len() as u64;
        if before / WRITEBACK_BYTES != self.length / WRITEBACK_BYTES {
            start_writeback(self.file.get_ref());
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result {
        let flushed = self.file.flush();
        flushed
            .and_then(|()| self.file.get_ref().sync_all())
            .map_err(at(&self.path))
    }

    pub fn install(mut self, path: &Path) -> Result {
        self.sync()?;
        fs::rename(&self.path, path).map_err(at(path))?;
        sync_parent(path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Makes a file's name durable.
pub fn sync_parent(path: &Path) -> Result {
    let parent = path.parent().unwrap_or(path);
    File::open(parent)
        .and_then(|parent| parent.sync_all())
        .map_err(at(parent))
}

/// Lets the disk work while the rest is written, so that the final sync is short.
#[allow(unsafe_code)]
fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        // SAFETY: the call touches no memory, and any failure shows again in the final sync.
        unsafe { libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}
