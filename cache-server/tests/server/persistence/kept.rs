//! Files that each version wrote, in `tests/files`, must open in every later one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use unstale_tests::output_of;

use super::{Home, LOGGED};
use crate::fixture::{Client, start};
use crate::wire::Frame;

const READS: [&str; 12] = [
    "TYPE KEY",
    "PEXPIRETIME KEY",
    "GET KEY",
    "LRANGE KEY 0 -1",
    "ZRANGE KEY 0 -1 WITHSCORES",
    "SORT_RO KEY ALPHA",
    "HMGET KEY a b c",
    "HPEXPIRETIME KEY FIELDS 3 a b c",
    "XRANGE KEY - +",
    "XINFO GROUPS KEY",
    "XPENDING KEY g",
    "BF.MEXISTS KEY a b c z",
];

pub fn versions() -> Vec<PathBuf> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let entries = fs::read_dir(files).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

pub fn copy_of(version: &Path) -> Home {
    let (home, mut copy) = (Home::new(), Command::new("cp"));
    output_of(copy.arg("-R").arg(version.join(".")).arg(home.0.path()));
    home
}

fn contents(client: &mut Client) -> Vec<(String, Frame)> {
    let mut reads = vec!["FUNCTION LIST WITHCODE".to_owned()];
    for db in 0..2 {
        reads.push(format!("SELECT {db}"));
        client.call(&reads[reads.len() - 1]);
        let mut keys = client.call("KEYS *").items().to_vec();
        keys.sort();
        for key in keys {
            let key = str::from_utf8(key.text()).unwrap();
            reads.extend(READS.map(|read| read.replace("KEY", key)));
        }
    }
    let replies = client.pipeline(&reads);
    reads.into_iter().zip(replies).collect()
}

#[test]
fn the_files_of_every_version_hold_what_their_commands_make() {
    assert!(!versions().is_empty());
    for version in versions() {
        let commands = fs::read_to_string(version.join("commands.txt")).unwrap();
        let original = start("");
        let mut client = original.client();
        for db in 0..2 {
            client.call(&format!("SELECT {db}"));
            for reply in client.pipeline(commands.lines()) {
                assert!(!matches!(reply, Frame::Line(b'-', _)), "{reply:?}");
            }
        }
        let (expected, home) = (contents(&mut client), copy_of(&version));
        let snapshots = ["redis-7.0", "redis-7.4", "valkey-9.0"];
        let snapshots = snapshots.map(|format| format!("--dbfilename {format}.rdb"));
        for flags in snapshots.iter().map(String::as_str).chain([LOGGED]) {
            let (_server, mut client) = home.start(flags);
            assert_eq!(contents(&mut client), expected, "{version:?} {flags}");
        }
    }
}
