//! `unstale why KEY`: what last invalidated a key.

use anyhow::{Result, bail};
use unstale_schemas::guard::Explanation;
use unstale_schemas::now_ms;

use super::output::{ago, counted, say};
use crate::arguments::WhyArguments;
use crate::settings::Settings;

pub async fn run(settings: &Settings, arguments: WhyArguments) -> Result<()> {
    let key = arguments.key.as_encoded_bytes();
    let mut has_answer = false;
    for cache in settings.caches.iter().map(|cache| &cache.options) {
        let Some(explanation) = unstale_worker::explain(cache, arguments.db, key).await? else {
            continue;
        };
        has_answer = true;
        if arguments.json {
            let mut object = serde_json::to_value(&explanation)?;
            object["cache"] = cache.name.as_str().into();
            say(object.to_string())?;
        } else {
            show(&cache.name, &explanation)?;
        }
    }
    if !has_answer {
        bail!(
            "only the included server remembers invalidations; on other caches, `unstale tail` shows them as they happen"
        );
    }
    Ok(())
}

fn show(cache: &str, explanation: &Explanation) -> Result<()> {
    let state = if explanation.is_cached {
        "cached"
    } else {
        "not cached"
    };
    match &explanation.rule {
        Some(rule) => say(format!("cache {cache}: {state}, under rule {rule}"))?,
        None => say(format!(
            "cache {cache}: {state}, and no registered rule claims it"
        ))?,
    }
    let Some(age_ms) = explanation.invalidated_ms_ago else {
        return say("  no invalidation of it is remembered");
    };
    let cause = explanation
        .cause
        .as_deref()
        .unwrap_or("a repeated deletion");
    say(format!(
        "  invalidated {}: {cause}",
        ago(now_ms().saturating_sub(age_ms))
    ))?;
    if explanation.refused_fills > 0 {
        say(format!(
            "  {} refused since",
            counted(explanation.refused_fills as usize, "fill")
        ))?;
    }
    match explanation.probation_ms_left {
        Some(ms) => say(format!("  the value is on probation, and goes in {ms} ms")),
        None => Ok(()),
    }
}
