//! Loads the server's files when it starts.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::Instant;

use super::load::load_snapshot;
use super::rewrite::rewrite;
use crate::effects::Position;
use crate::engine::{Context, Replay};
use crate::persistence::{Directory, Error, Result, at};
use crate::rdb::{self, Decoder};
use crate::resp::{self, Argv, Parsed, Progress};
use crate::stats::Stat;
use crate::value::Limits;

const BUFFER_BYTES: usize = 256 << 10;
const MOST_STARTS_TRIED: usize = 16;

/// Returns the place in a replication stream that the data is at, if that is known.
pub fn restore(cx: &mut Context) -> Result<Option<Position>> {
    let (server, started) = (cx.server, Instant::now());
    if !cx.config.save.is_empty() {
        (server.persistence.claims).claim(&cx.config.snapshot_path())?;
    }
    let position = match cx.config.appendonly {
        true => restore_log(cx)?,
        false => read_snapshot_file(cx)?,
    };
    server.persistence.schedule.lock().saved_changes = server.stats.total(Stat::Changes);
    cx.enter_exclusive_mode();
    let keys: usize = (0..server.keyspace.databases)
        .map(|db| cx.db.census(db).keys)
        .sum();
    cx.db.unlock();
    if keys > 0 {
        let ms = started.elapsed().as_millis() as u64;
        tracing::info!(keys, ms, "loaded the data in {}", cx.config.dir.display());
    }
    Ok(position)
}

fn unreadable(path: &Path, offset: u64, problem: impl ToString) -> Error {
    Error::Unreadable {
        path: path.to_owned(),
        offset,
        problem: problem.to_string(),
    }
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(at(path))
}

/// Returns the snapshot's length too.
fn read_snapshot(cx: &mut Context, path: &Path) -> Result<(Option<Position>, u64)> {
    let file = File::open(path).map_err(at(path))?;
    let mut decoder = Decoder::new(file, Limits::from(&**cx.config));
    match load_snapshot(cx, &mut decoder, || Ok(())) {
        Ok(position) => Ok((position, decoder.offset())),
        Err(problem) => Err(unreadable(path, decoder.offset(), problem)),
    }
}

fn read_snapshot_file(cx: &mut Context) -> Result<Option<Position>> {
    let path = cx.config.snapshot_path();
    match exists(&path)? {
        true => Ok(read_snapshot(cx, &path)?.0),
        false => Ok(None),
    }
}

/// Tells a command that a damaged length makes seem unfinished from one that is.
fn ends_in_a_command(cx: &Context, remnant: &[u8]) -> bool {
    let limits = resp::Limits {
        argument_bytes: remnant.len(),
        authenticated: true,
    };
    let starts = memchr::memmem::rfind_iter(remnant, b"\r\n*").take(MOST_STARTS_TRIED);
    starts.map(|at| &remnant[at + 2..]).any(|rest| {
        let mut argv = Argv::new();
        let parsed = resp::parse(rest, Progress::default(), limits, &mut argv);
        parsed == Ok(Parsed::Array(rest.len())) && cx.server.commands.look_up(&argv).is_some()
    })
}

/// Reads a file of commands, which may start with a snapshot. Returns how much of it is whole. Only
/// the last of the files may have more than that.
fn read_log_file(cx: &mut Context, path: &Path, is_last: bool) -> Result<u64> {
    let failed = at(path);
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path).map_err(&failed)?);
    let mut start = 0;
    // An emptied snapshot must not pass for a file of no commands.
    let is_named_so = path.extension().is_some_and(|ending| ending == "rdb");
    let head = file.fill_buf().map_err(&failed)?;
    if rdb::is_snapshot(head) || is_named_so && head.is_empty() {
        start = read_snapshot(cx, path)?.1;
        file.seek(SeekFrom::Start(start)).map_err(&failed)?;
    }
    // A machine that loses power may leave zeros for what it had not written, so zeros are held
    // back until something follows them.
    let (mut replay, mut length, mut zeros) = (Replay::default(), start, 0);
    cx.db.select(0);
    while let bytes @ [_, ..] = file.fill_buf().map_err(&failed)? {
        let count = bytes.len();
        if let Some(last) = bytes.iter().rposition(|byte| *byte != 0) {
            let held = vec![0; std::mem::replace(&mut zeros, count - last - 1)];
            let outcome = (replay.feed(cx, &held)).and_then(|()| replay.feed(cx, &bytes[..=last]));
            outcome.map_err(|halt| unreadable(path, start + replay.applied_bytes(), halt))?;
        } else {
            zeros += count;
        }
        file.consume(count);
        length += count as u64;
    }
    let whole = start + replay.applied_bytes();
    let problem = match () {
        () if whole == length => return Ok(whole),
        () if !matches!(replay.remnant(), [] | [b'*' | b'#', ..]) => "this is no command",
        () if ends_in_a_command(cx, replay.remnant()) => {
            "a command has a wrong length, which takes in the commands after it"
        }
        () if !is_last => "the file ends in the middle of a command, and is not the last",
        () if !cx.config.aof_load_truncated => {
            "the file ends in the middle of a command, and aof-load-truncated is no"
        }
        () => {
            let (file, bytes) = (path.display(), length - whole);
            tracing::warn!(
                "{file} ends in an unfinished command or transaction; its {bytes} bytes from byte {whole} are cut"
            );
            return Ok(whole);
        }
    };
    Err(unreadable(path, whole, problem))
}

fn restore_log(cx: &mut Context) -> Result<Option<Position>> {
    let (persistence, effects) = (&cx.server.persistence, &cx.server.keyspace.effects);
    let directory = Directory::claim(cx.config, &persistence.claims)?;
    let manifest = directory.manifest()?;
    let paths: Vec<_> = manifest
        .parts()
        .map(|part| directory.path_of(part))
        .collect();
    let length = |path: &Path| path.metadata().map(|file| file.len()).map_err(at(path));
    let lengths: Vec<u64> = paths
        .iter()
        .map(|path| length(path))
        .collect::<Result<_>>()?;
    let mut whole_lengths = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        // A rewrite lists its increment just before it starts to use it.
        let is_last = lengths[index + 1..].iter().all(|length| *length == 0);
        let is_base = index == 0 && manifest.base.is_some() && paths.len() > 1;
        whole_lengths.push(read_log_file(cx, path, is_last && !is_base)?);
    }

    // Before version 7, Redis kept one file. With neither kind, the snapshot is all that there is.
    let (single_file, mut position) = (cx.config.dir.join(&cx.config.appendfilename), None);
    if paths.is_empty() && exists(&single_file)? {
        read_log_file(cx, &single_file, true)?;
    } else if paths.is_empty() {
        position = read_snapshot_file(cx)?;
    }
    persistence.appender.start_over(effects, Some(directory));
    if manifest.increments.is_empty() {
        return rewrite(cx).map(|()| position);
    }
    let epoch = persistence.appender.status().epoch;
    for (index, (path, &whole)) in paths.iter().zip(&whole_lengths).enumerate() {
        let open = || File::options().write(true).open(path).map_err(at(path));
        if whole < lengths[index] {
            open()?.set_len(whole).map_err(at(path))?;
        }
        // What a killed server left in the system's cache counts as on disk from here on.
        (File::open(path).and_then(|file| file.sync_data())).map_err(at(path))?;
        if index + 1 == paths.len() {
            persistence.appender.cut(effects, epoch, open()?, whole);
            (persistence.appender).declare_whole(
                effects,
                epoch,
                whole_lengths[..index].iter().sum(),
            );
        }
    }
    Ok(None)
}
