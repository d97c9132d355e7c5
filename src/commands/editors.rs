//! `unstale schema` and `unstale completions`: files for editors and shells.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::output::print;
use crate::arguments::{Arguments, FileKind};

pub fn schema(kind: FileKind) -> Result<()> {
    print(match kind {
        FileKind::Settings => include_bytes!("../../packaging/schema/settings.json"),
        FileKind::Mapping => include_bytes!("../../packaging/schema/mapping.json"),
    })
}

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "unstale", &mut script);
    print(&script)
}
