//! Sorts statements by their first words, and finds the targets of those that write rows.

use std::collections::BTreeSet;

use unstale_schemas::table::TableName;

use super::parser::Parser;
use super::token::Token;
use super::{Statement, ddl};
use crate::binlog::xid::Xid;

const HARMLESS: &str = "SAVEPOINT RELEASE GRANT REVOKE FLUSH OPTIMIZE INSTALL UNINSTALL";
const DML_MODIFIERS: &str = "LOW_PRIORITY HIGH_PRIORITY DELAYED IGNORE";

/// `None` when the statement is not understood.
pub(super) fn classify(mut parser: Parser) -> Option<Statement> {
    let whole = parser;
    let p = &mut parser;
    while p.eat_phrase("SET STATEMENT") {
        p.skip_to("FOR")?;
        p.next();
    }
    if p.eat("WITH") {
        p.skip_to("UPDATE DELETE")?;
    }
    let Some(first) = p.next() else {
        return Some(Statement::Harmless);
    };
    match first {
        _ if first.is(HARMLESS) => Some(Statement::Harmless),
        _ if first.is("BEGIN") => (!p.at("NOT")).then_some(Statement::Begin),
        _ if first.is("START") => p.eat("TRANSACTION").then_some(Statement::Begin),
        _ if first.is("COMMIT") => Some(Statement::Commit),
        _ if first.is("ROLLBACK") => Some(match p.skip_to("TO") {
            Some(()) => Statement::Harmless,
            None => Statement::Rollback,
        }),
        _ if first.is("XA") => xa(p),
        _ if first.is("INSERT REPLACE") => dml(vec![insert_target(p)?], whole),
        _ if first.is("UPDATE") => dml(targets(p, "SET")?, whole),
        _ if first.is("DELETE") => dml(targets(p, "WHERE RETURNING")?, whole),
        _ if first.is("LOAD") => dml(vec![load_target(p)?], whole),
        _ if first.is("CREATE") => ddl::create(p),
        _ if first.is("ALTER") => ddl::alter(p),
        _ if first.is("DROP") => ddl::drop(p),
        _ if first.is("RENAME") => ddl::rename(p),
        _ if first.is("TRUNCATE") => ddl::truncate(p),
        _ if first.is("REPAIR") => ddl::repair(p),
        // MariaDB's `ANALYZE UPDATE ...` runs the update.
        _ if first.is("ANALYZE") => p.at("TABLE TABLES").then_some(Statement::Harmless),
        _ if first.is("SET") => p.at("PASSWORD DEFAULT ROLE").then_some(Statement::Harmless),
        _ => None,
    }
}

/// The server always logs an XID as `X'..',X'..',n`.
fn xa(p: &mut Parser) -> Option<Statement> {
    let verb = p.next()?;
    let (gtrid, bqual) = (hex_and_comma(p)?, hex_and_comma(p)?);
    let format = p.name()?.parse::<u64>().ok()? as u32;
    let xid = Xid {
        format,
        gtrid,
        bqual,
    };
    match verb {
        _ if verb.is("START BEGIN") => Some(Statement::XaStart(xid)),
        _ if verb.is("END") => Some(Statement::XaEnd(xid)),
        _ if verb.is("COMMIT") => Some(Statement::XaCommit(xid)),
        _ if verb.is("ROLLBACK") => Some(Statement::XaRollback(xid)),
        _ => None,
    }
}

fn hex_and_comma(p: &mut Parser) -> Option<Vec<u8>> {
    p.expect("X")?;
    let Token::Text(digits) = p.next()? else {
        return None;
    };
    p.eat_symbol(b',').then_some(())?;
    let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    digits.chunks(2).map(byte).collect()
}

/// Adds to a write's `targets` the functions that it calls, any of which may be a stored one.
fn dml(targets: Vec<TableName>, mut p: Parser) -> Option<Statement> {
    const NOT_FUNCTIONS: &str =
        "AND AS FROM IN JOIN NOT ON OR STRAIGHT_JOIN UPDATE USING VALUES WHERE";

    let mut names = BTreeSet::from_iter(targets);
    while let Some(token) = p.peek() {
        if p.at_call() && !token.is(NOT_FUNCTIONS) {
            names.insert(p.possible_table()?);
        } else {
            p.next();
        }
    }
    names.retain(|name| !name.database.is_empty());
    (!names.is_empty()).then(|| Statement::Dml(Vec::from_iter(names)))
}

fn insert_target(p: &mut Parser) -> Option<TableName> {
    while p.eat(DML_MODIFIERS) {}
    p.eat("INTO");
    p.table()
}

fn load_target(p: &mut Parser) -> Option<TableName> {
    p.skip_to("INTO")?;
    p.eat_phrase("INTO TABLE").then_some(())?;
    p.table()
}

/// Every name in a place where a table can stand, up to one of the keywords in `end`. That takes
/// in aliases and tables that are only read, which costs less than missing a target.
fn targets(p: &mut Parser, end: &str) -> Option<Vec<TableName>> {
    const BEFORE_A_TABLE: &str = "FROM JOIN STRAIGHT_JOIN USING";

    while p.eat(DML_MODIFIERS) {}
    let mut tables = Vec::new();
    let mut table_may_follow = true;
    while let Some(token) = p.peek().filter(|_| !p.at_outer(end)) {
        let is_name = matches!(token, Token::Word(_) | Token::Quoted { .. });
        if table_may_follow && is_name && !token.is(BEFORE_A_TABLE) {
            tables.push(p.possible_table()?);
            // These two are not reserved: each is either a table, or a word that comes before one.
            table_may_follow = token.is("QUICK OJ") || token.is(DML_MODIFIERS);
        } else {
            p.next();
            table_may_follow = match token {
                Token::Symbol(b'.') => table_may_follow,
                Token::Symbol(symbol) => b",({".contains(&symbol),
                _ => token.is(BEFORE_A_TABLE),
            };
        }
    }
    Some(tables)
}
