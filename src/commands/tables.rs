//! Tables as the command line names them.

use anyhow::{Result, anyhow, bail};
use unstale_schemas::mapping::TablePattern;
use unstale_schemas::problem::nearest;
use unstale_schemas::table::TableName;

/// Each text must match one of `known`. `kind` says what those are, and `hint` where to see them.
pub fn patterns(
    texts: &[String],
    known: &[&TableName],
    kind: &str,
    hint: &str,
) -> Result<Vec<TablePattern>> {
    let pattern = |text: &String| {
        let pattern = TablePattern::parse(text).map_err(|error| anyhow!("`{text}`: {error}"))?;
        if known.iter().any(|name| pattern.captures(name).is_some()) {
            return Ok(pattern);
        }
        let names = Vec::from_iter(known.iter().map(ToString::to_string));
        match nearest(text, names.iter().map(String::as_str)) {
            Some(name) => bail!("no {kind} matches `{text}`; did you mean `{name}`?"),
            None => bail!("no {kind} matches `{text}`; {hint}"),
        }
    };
    texts.iter().map(pattern).collect()
}
