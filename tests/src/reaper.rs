//! Clean-up that needs no destructor.
//!
//! Two shells wait on pipes that only this process holds open. However it ends, one then kills
//! the process group that all services join, and the other removes their files.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

struct Reaper {
    root: PathBuf,
    killer: Child,
    _remover: Child,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let root = TempDir::with_prefix("unstale-").unwrap().keep();
    Reaper {
        killer: after_we_end("kill -9 0", &root),
        _remover: after_we_end(r#"sleep 1; rm -rf "$0""#, &root),
        root,
    }
});

fn after_we_end(action: &str, root: &Path) -> Child {
    // An orphaned group that holds a frozen process is sent SIGHUP.
    Command::new("sh")
        .arg("-c")
        .arg(format!("trap '' HUP; read -r _; {action}"))
        .arg(root)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("sh starts")
}

/// The process group whose members die with this process.
pub(crate) fn doomed_group() -> i32 {
    REAPER.killer.id() as i32
}

/// A new directory that is removed when dropped, or else when this process ends.
pub fn scratch(name: &str) -> TempDir {
    TempDir::with_prefix_in(format!("{name}-"), &REAPER.root).unwrap()
}
