//! Questions that operators' commands put to a cache. They change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use unstale_schemas::guard::Explanation;
use unstale_schemas::mapping::Mappings;

use super::error::{CacheError, Failure};
use super::layout::Member;
use super::options::CacheOptions;
use super::target::{Cache, try_deleting};

pub(super) async fn connect(
    options: &CacheOptions,
) -> Result<(Arc<Cache>, Option<Failure>), CacheError> {
    let (cache, mut watch) = Cache::new(options, "probe")?;
    let failures = watch.refresh().await.into_iter();
    Ok((
        cache,
        failures.max_by_key(|failure| matches!(failure, Failure::Refused(_))),
    ))
}

/// Checks that every node can be reached and lets the worker do what the rules ask. Describes each.
pub async fn probe(options: &CacheOptions, mappings: &Mappings) -> Result<Vec<String>, CacheError> {
    let named = |failure| CacheError::new(options, failure);
    let (cache, failure) = connect(options).await?;
    failure.map_or(Ok(()), Err).map_err(named)?;
    let rules = || {
        mappings
            .rules()
            .iter()
            .filter(|rule| rule.deletes_from(&cache.name))
    };
    let dbs: BTreeSet<u32> = rules()
        .filter_map(|rule| rule.db)
        .chain([cache.db()])
        .collect();
    let special = rules().find_map(|rule| Some((rule, rule.protection.server_option()?)));
    let layout = cache.layout();
    for member in &layout.members {
        if let Some((rule, option)) = special.filter(|_| !member.node.facts.is_unstale) {
            return Err(named(Failure::Refused(format!(
                "{}: `{option}` of the rule at {} needs the included server; remove it, or move to `unstale cache`",
                member.node.address,
                rule.location()
            ))));
        }
        for &db in &dbs {
            try_deleting(member, db).await.map_err(named)?;
            let scan = redis::cmd("SCAN").arg(0).arg("COUNT").arg(1).clone();
            member.node.ask::<()>(db, scan).await.map_err(named)?;
        }
    }
    Ok(layout.members.iter().map(describe).collect())
}

fn describe(member: &Member) -> String {
    let (address, facts) = (&member.node.address, &member.node.facts);
    match facts.is_unstale {
        true => format!("{address} (the included server, with the fill guard)"),
        false => format!("{address} (version {})", facts.version),
    }
}

/// What the included server knows of a key, in the URL's database unless `db` is given. Any other
/// server gives `None`.
pub async fn explain(
    options: &CacheOptions,
    db: Option<u32>,
    key: &[u8],
) -> Result<Option<Explanation>, CacheError> {
    let (cache, failure) = connect(options).await?;
    let answer = cache.explain(db.unwrap_or(cache.db()), key).await;
    answer.map_err(|own| CacheError::new(options, failure.unwrap_or(own)))
}
