//! A queue whose length costs disk instead of memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

/// Entries are packed into chunks. One chunk is being filled and one read; the rest are on disk.
const CHUNK_BYTES: usize = 2 << 20;
/// A file is freed once all its chunks are read.
const FILE_BYTES: u64 = 64 << 20;
const LENGTH_BYTES: usize = size_of::<u64>();

/// A first-in, first-out queue of byte strings: about 4 MiB in memory, and the rest in unlinked
/// files. It does not outlive the process.
pub struct Spool {
    dir: PathBuf,
    reading: Bytes,
    files: VecDeque<ChunkFile>,
    filling: Vec<u8>,
    entries: u64,
    bytes: u64,
}

struct ChunkFile {
    file: File,
    chunk_sizes: VecDeque<usize>,
    read: u64,
    written: u64,
}

impl Spool {
    /// `dir` is made when it is first needed.
    pub fn new(dir: &Path) -> Spool {
        Spool {
            dir: dir.to_owned(),
            reading: Bytes::new(),
            files: VecDeque::new(),
            filling: Vec::new(),
            entries: 0,
            bytes: 0,
        }
    }

    /// After an error the queue is as it was.
    pub fn push(&mut self, entry: &[u8]) -> io::Result<()> {
        let size = self.filling.len() + LENGTH_BYTES + entry.len();
        if size > CHUNK_BYTES && !self.filling.is_empty() {
            self.set_chunk_aside()?;
        }
        self.filling.put_u64_le(entry.len() as u64);
        self.filling.put_slice(entry);
        self.entries += 1;
        self.bytes += entry.len() as u64;
        Ok(())
    }

    pub fn pop(&mut self) -> io::Result<Option<Bytes>> {
        if self.is_empty() {
            return Ok(None);
        }
        if self.reading.is_empty() {
            self.reading = self.next_chunk()?;
        }
        let length = self.reading.get_u64_le();
        self.entries -= 1;
        self.bytes -= length;
        Ok(Some(self.reading.split_to(length as usize)))
    }

    /// The total length of the entries.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.entries == 0
    }

    fn set_chunk_aside(&mut self) -> io::Result<()> {
        if self.reading.is_empty() && self.files.is_empty() {
            self.reading = std::mem::take(&mut self.filling).into();
            return Ok(());
        }
        match self.files.back_mut() {
            Some(last) if last.written < FILE_BYTES => last.write(&self.filling)?,
            _ => {
                let mut file = ChunkFile::create(&self.dir)?;
                file.write(&self.filling)?;
                self.files.push_back(file);
            }
        }
        self.filling.clear();
        self.filling.shrink_to(CHUNK_BYTES);
        Ok(())
    }

    fn next_chunk(&mut self) -> io::Result<Bytes> {
        let Some(first) = self.files.front_mut() else {
            return Ok(std::mem::take(&mut self.filling).into());
        };
        let chunk = first.read()?;
        if first.chunk_sizes.is_empty() {
            self.files.pop_front();
        }
        Ok(chunk)
    }
}

impl ChunkFile {
    fn create(dir: &Path) -> io::Result<ChunkFile> {
        fs::create_dir_all(dir)?;
        Ok(ChunkFile {
            file: tempfile::tempfile_in(dir)?,
            chunk_sizes: VecDeque::new(),
            read: 0,
            written: 0,
        })
    }

    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.file.write_all_at(chunk, self.written)?;
        self.written += chunk.len() as u64;
        self.chunk_sizes.push_back(chunk.len());
        Ok(())
    }

    fn read(&mut self) -> io::Result<Bytes> {
        let mut chunk = vec![0; self.chunk_sizes[0]];
        self.file.read_exact_at(&mut chunk, self.read)?;
        self.read += chunk.len() as u64;
        self.chunk_sizes.pop_front();
        Ok(chunk.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_like_a_queue_in_bounded_memory() {
        let dir = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut spool = Spool::new(&dir.path().join("made-on-demand"));
        let mut model = VecDeque::new();
        let mut most_files = 0;
        for step in 0..12_000_u32 {
            let push_percent = [90, 10, 60, 5][step as usize / 3_000];
            if random.u32(..100) < push_percent {
                let length = [0, 9, 5_000, 120_000][random.usize(..4)];
                spool.push(&vec![step as u8; length]).unwrap();
                model.push_back((step as u8, length));
            } else {
                let expected = model.pop_front().map(|(byte, n)| vec![byte; n].into());
                assert_eq!(spool.pop().unwrap(), expected);
            }
            assert_eq!(spool.is_empty(), model.is_empty());
            assert!(spool.reading.len() + spool.filling.len() <= 2 * CHUNK_BYTES);
            most_files = most_files.max(spool.files.len());
        }
        assert!(most_files > 1);
        assert!(spool.files.is_empty());
        let left: usize = model.iter().map(|(_, length)| length).sum();
        assert_eq!(spool.bytes(), left as u64);
    }

    #[test]
    fn a_failed_push_loses_nothing() {
        let not_a_directory = tempfile::NamedTempFile::new().unwrap();
        let mut spool = Spool::new(not_a_directory.path());
        spool.push(&vec![1; CHUNK_BYTES]).unwrap();
        spool.push(&vec![2; CHUNK_BYTES]).unwrap();
        assert!(spool.push(b"refused").is_err());
        assert_eq!(spool.pop().unwrap().unwrap()[0], 1);
        assert_eq!(spool.pop().unwrap().unwrap()[0], 2);
        assert_eq!(spool.pop().unwrap(), None);
    }
}
