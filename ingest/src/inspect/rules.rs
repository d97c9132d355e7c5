//! Checks what only the server can tell of lookups, mirrors and Bloom filters.

use std::collections::{BTreeMap, HashSet};

use unstale_schemas::{
    mapping::{Form, Mappings, Rule},
    sql::qualified,
    table::{Captures, TableName, same_name},
};

use crate::{
    error::{Error, Result},
    mysql::{Connection, Definition, Lookup},
};

/// Also teaches each lookup the columns of its result. The connection is of no other use afterwards.
pub(super) async fn vet(
    server: &mut Connection,
    source: &str,
    mappings: &Mappings,
    tables: &BTreeMap<TableName, Lookup>,
) -> Result<()> {
    let mut tried = HashSet::new();
    for (name, table) in tables
        .iter()
        .filter_map(|(name, it)| Some((name, it.definition()?)))
    {
        for (rule, captures) in Vec::from_iter(mappings.rules_for(source, name)) {
            if let Some((cause, mend)) = unfit_table(rule, name, table) {
                return Err(server.unfit(format!("{}: {cause}", rule.location()), mend));
            }
            // Shards are alike, so one stands for them all.
            if rule.reads_database() && tried.insert(rule.index) {
                try_query(server, rule, &captures).await?;
                warn_without_index(server, rule, name).await?;
            }
        }
    }
    Ok(())
}

fn unfit_table(
    rule: &Rule,
    name: &TableName,
    table: &Definition,
) -> Option<(String, &'static str)> {
    rule.copy()?;
    let is_float = |column: &String| {
        let mysql_type = table.column(column).map_or("", |it| &it.0.mysql_type);
        mysql_type.starts_with("float") || mysql_type.starts_with("double")
    };
    let has_query = rule.mirror().is_some_and(|mirror| mirror.query.is_some());
    if !has_query && (table.primary_key.is_empty() || table.primary_key.iter().any(is_float)) {
        let cause = format!("{name} has no primary key that `warm` could page through");
        return Some((cause, "Give it one, of any type but FLOAT and DOUBLE"));
    }
    let mirror = rule.mirror()?;
    let is_exact = |column: &str| {
        let mut uses = mirror.identity().filter(|it| same_name(&it.name, column));
        uses.any(|it| it.is_reversible && !it.folds_case)
    };
    let minds_case = |column: &str| {
        table.column(column).is_some_and(|(layout, traits)| {
            let is_bytes =
                layout.mysql_type.contains("binary") || layout.mysql_type.ends_with("blob");
            is_bytes || !(traits.collation.is_empty() || traits.collation.ends_with("_ci"))
        })
    };
    let mut columns = mirror.identity().map(|it| it.name.as_str());
    let column = columns.find(|column| minds_case(column) && !is_exact(column))?;
    let cause = format!("{name}.{column} tells case apart, and the mirror's key does not");
    Some((cause, "Remove `lower` or `upper` from the key"))
}

async fn try_query(server: &mut Connection, rule: &Rule, captures: &Captures<'_>) -> Result<()> {
    let of_mirror = rule.mirror().and_then(|mirror| mirror.query.as_ref());
    let Some(query) = rule.lookup.as_ref().map(|it| &it.query).or(of_mirror) else {
        return Ok(());
    };
    let place = rule.location_of(query.span());
    let answer = match server
        .answer(&query.get_ref().render(&[], captures), 0)
        .await
    {
        Err(Error::Refused { cause, .. }) => {
            let mend = "Mend the query, or grant SELECT on the tables that it reads";
            return Err(server.unfit(format!("{place}: {cause}"), mend));
        }
        outcome => outcome?,
    };
    if rule.mirror().is_some_and(|it| it.form == Form::Zset) && answer.columns.len() != 2 {
        let cause = format!("{place}: the query of a sorted set gives two columns");
        return Err(server.unfit(cause, "Select the member, and then the score"));
    }
    rule.lookup.iter().for_each(|lookup| lookup.learn(&answer));
    Ok(())
}

async fn warn_without_index(server: &mut Connection, rule: &Rule, name: &TableName) -> Result<()> {
    let identity = rule.mirror().into_iter().flat_map(|it| it.identity());
    let mut columns = Vec::from_iter(identity.map(|it| it.name.as_str()));
    columns.retain(|column| !rule.table.get_ref().has_capture(column));
    if columns.is_empty() {
        return Ok(());
    }
    let sql = format!("SHOW KEYS FROM {} WHERE Seq_in_index = 1", qualified(name));
    let keys = server.answer(&sql, 1000).await?.rows;
    let mut leading = keys
        .iter()
        .filter_map(|key| str::from_utf8(key.get(4)?.as_ref()?).ok());
    if !leading.any(|first| columns.iter().any(|column| same_name(column, first))) {
        tracing::warn!(
            rule = rule.location(),
            table = name.to_string(),
            columns = columns.join(", "),
            "each change to this mirror scans its table; add an index on the columns of its key"
        );
    }
    Ok(())
}
