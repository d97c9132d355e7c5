//! The directory of the append-only file: a base, the increments after it, and the manifest that
//! lists them. Only replacing the manifest changes what a restart will load.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::disk::{Claims, Draft, Error, Result, at, sync_parent};
use crate::config::{Config, is_file_name};
use crate::words;

/// Stands in for a manifest until the first base is whole, so that a lost one can be noticed.
const NO_FILES: &[u8] = b"# no files yet\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub base: Option<Part>,
    pub increments: Vec<Part>,
}

impl Manifest {
    /// In the order of loading.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    /// An error gives the offset of its line.
    fn parse(text: &[u8]) -> std::result::Result<Self, (usize, &'static str)> {
        let mut manifest = Self::default();
        let mut offset = 0;
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let content = line
                .strip_prefix(b"\xef\xbb\xbf")
                .unwrap_or(line)
                .trim_ascii();
            if !content.is_empty() && !content.starts_with(b"#") {
                manifest.add(content).map_err(|problem| (offset, problem))?;
            }
            offset += line.len();
        }
        if manifest.parts().next().is_none() && text != NO_FILES {
            return Err((0, "the manifest lists no file"));
        }
        Ok(manifest)
    }

    fn add(&mut self, line: &[u8]) -> std::result::Result<(), &'static str> {
        let words = words::split(line).ok_or("unbalanced quotes")?;
        let value = |key: &str| {
            let mut pairs = words.as_chunks().0.iter();
            let [_, value] = pairs.find(|[name, _]| name.eq_ignore_ascii_case(key.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let name = value("file").filter(|name| is_file_name(name));
        let sequence = value("seq").and_then(|text| text.parse::<u32>().ok());
        let part = Part {
            name: name.ok_or("a line needs the plain name of a file")?.into(),
            sequence: sequence.ok_or("a line needs a sequence number")?.into(),
        };
        let follows = |last: &Part| last.sequence < part.sequence;
        match value("type") {
            Some("b") if self.base.is_none() => self.base = Some(part),
            Some("b") => return Err("there are two base files"),
            Some("i") if self.increments.last().is_none_or(follows) => self.increments.push(part),
            Some("i") => return Err("the increments are out of order"),
            // History: a file that Redis has replaced and not yet deleted.
            Some("h") => {}
            _ => return Err("a line needs the type b, i or h"),
        }
        Ok(())
    }

    fn text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        let kinds = self.base.iter().map(|_| "b").chain(std::iter::repeat("i"));
        for (part, kind) in self.parts().zip(kinds) {
            let sequence = part.sequence.to_string();
            text.extend(words::join(&[
                "file", &part.name, "seq", &sequence, "type", kind,
            ]));
            text.push(b'\n');
        }
        if text.is_empty() {
            NO_FILES.to_vec()
        } else {
            text
        }
    }
}

#[derive(Clone)]
pub struct Directory {
    path: PathBuf,
    /// What the name of each file starts with.
    stem: String,
}

impl Directory {
    /// Creates the directory if need be, and reserves it.
    pub fn claim(config: &Config, claims: &Claims) -> Result<Self> {
        let path = config.dir.join(&config.appenddirname);
        let stem = config.appendfilename.clone();
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created
                .map_err(at(&path))
                .and_then(|()| sync_parent(&path))?,
        }
        claims.claim(&path.join(&stem))?;
        Ok(Self { path, stem })
    }

    pub fn path_of(&self, part: &Part) -> PathBuf {
        self.path.join(&part.name)
    }

    fn own_file(&self, ending: &str) -> PathBuf {
        self.path.join(format!("{}.{ending}", self.stem))
    }

    pub fn draft_base(&self) -> Result<Draft> {
        Draft::create(self.own_file("base.tmp"))
    }

    /// The files that are named as bases and increments are, whether listed or not.
    fn present(&self) -> Result<Vec<Part>> {
        let part = |name: String| {
            let rest = name.strip_prefix(&self.stem)?.strip_prefix('.')?;
            let (sequence, ending) = rest.split_once('.')?;
            let sequence = sequence.parse::<u32>().ok()?.into();
            matches!(ending, "base.rdb" | "base.aof" | "incr.aof").then_some(())?;
            Some(Part { name, sequence })
        };
        let entries = fs::read_dir(&self.path).map_err(at(&self.path))?.flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter_map(part).collect())
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let path = self.own_file("manifest");
        match fs::read(&path) {
            Ok(text) => Manifest::parse(&text).map_err(|(offset, problem)| Error::Unreadable {
                path,
                offset: offset as u64,
                problem: problem.to_owned(),
            }),
            Err(error) if error.kind() == ErrorKind::NotFound && self.present()?.is_empty() => {
                Ok(Manifest::default())
            }
            Err(error) => Err(at(&path)(error)),
        }
    }

    pub fn store(&self, manifest: &Manifest) -> Result {
        let mut draft = Draft::create(self.own_file("manifest.tmp"))?;
        draft.write(&manifest.text())?;
        draft.install(&self.own_file("manifest"))
    }

    /// Names for a new base and its increment, which no file has had.
    pub fn next_parts(&self, manifest: &Manifest) -> Result<[Part; 2]> {
        let present = self.present()?;
        let used = present.iter().chain(manifest.parts());
        let sequence = used.map(|part| part.sequence).max().unwrap_or(0) + 1;
        Ok(["base.rdb", "incr.aof"].map(|ending| Part {
            name: format!("{}.{sequence}.{ending}", self.stem),
            sequence,
        }))
    }

    /// Deletes those of `parts` that the manifest does not list.
    pub fn discard(&self, parts: impl IntoIterator<Item = Part>) -> Result {
        let manifest = self.manifest()?;
        for part in parts {
            if manifest.parts().all(|listed| listed.name != part.name) {
                let _ = fs::remove_file(self.path_of(&part));
            }
        }
        Ok(())
    }

    /// Deletes what the `former` manifest listed, and what crashes have left.
    pub fn tidy(&self, former: &Manifest) -> Result {
        self.discard(self.present()?.into_iter().chain(former.parts().cloned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_unknown_keys_and_history_are_passed_over() {
        let text = "\u{feff}# note\r\nfile a seq 1 type h\r\nfile \"b c\" seq 2 type b\r\n\
                    file d seq 2 type i startoffset 7\r\n";
        let manifest = Manifest::parse(text.as_bytes()).unwrap();
        let names: Vec<_> = manifest.parts().map(|part| &part.name).collect();
        assert_eq!(names, ["b c", "d"]);
    }

    #[test]
    fn paths_and_empty_manifests_are_refused() {
        assert!(Manifest::parse(b"file ../x seq 1 type i\n").is_err());
        assert!(Manifest::parse(b"").is_err());
    }

    proptest! {
            #[test]
            fn whatever_is_read_is_written_back_the_same(
                text in r#"((file [a./"\\]{0,3} |seq -?[0-9]{0,2} |type [bihx] ){2,4}\n){0,4}"#,
            ) {
                if let Ok(manifest) = Manifest::parse(text.as_bytes()) {
                    prop_assert_eq!(Manifest::parse(&manifest.text()), Ok(manifest));
    }
            }
        }
}
