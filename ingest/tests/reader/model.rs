//! Random writes, cascades and DDL, live and as a backlog, with SELECT as the judge.
//!
//! `UNSTALE_FUZZ_SCALE` multiplies the rounds, and `UNSTALE_FUZZ_SEED` chooses others.

use std::collections::BTreeMap;

use fastrand::Rng;
use unstale_tests::{MySql, MySqlVersion, Session};

use crate::rig::Rig;

const SCHEMA: &str = "CREATE TABLE teams (id INT PRIMARY KEY);
    CREATE TABLE users (id INT NOT NULL PRIMARY KEY, code INT NOT NULL, team INT, visits INT NOT NULL)";
const RULES: &str =
    "[[rule]]\ntable = '$db.users'\ndelete = ['user:{id}', 'code:{code}', 'team:{team}']";

/// What an application would cache under each key.
fn cached_values(session: &mut Session) -> BTreeMap<String, String> {
    let mut values = BTreeMap::<String, String>::new();
    for row in session.rows("SELECT id, code, team, visits FROM users ORDER BY id") {
        for (prefix, value) in ["user", "code", "team"].iter().zip(&row) {
            if value != "NULL" {
                *values.entry(format!("{prefix}:{value}")).or_default() += &format!("{row:?}");
            }
        }
    }
    values
}

fn write(rng: &mut Rng) -> String {
    let (id, code, team) = (rng.u8(1..5), rng.u8(10..15), rng.u8(20..23));
    match rng.u8(..7) {
        0..3 => format!(
            "INSERT IGNORE INTO teams (id) VALUES ({team});
             REPLACE INTO users (id, code, team, visits) VALUES ({id}, {code}, {team}, {})",
            rng.u8(30..)
        ),
        3 => format!("UPDATE users SET code = {code}, visits = visits + 1 WHERE id <= {id}"),
        4 => format!("DELETE FROM users WHERE id = {id}"),
        5 => format!("DELETE FROM teams WHERE id = {team}"),
        _ => format!("UPDATE teams SET id = {} WHERE id = {team}", rng.u8(20..26)),
    }
}

/// Most of these leave the table map as it was, so only the DDL itself can give them away.
fn define(rng: &mut Rng) -> String {
    let column = rng
        .choice([
            "id INT NOT NULL",
            "code INT NOT NULL",
            "visits INT NOT NULL",
        ])
        .unwrap();
    let reaction = rng.choice(["CASCADE", "SET NULL"]).unwrap();
    match rng.u8(..16) {
        0..4 => format!("ALTER TABLE users MODIFY {column} FIRST"),
        4 => "ALTER TABLE users ADD spare INT FIRST".into(),
        5 => "ALTER TABLE users ADD spare INT".into(),
        6 => "ALTER TABLE users DROP spare".into(),
        7 => "ALTER TABLE teams ADD spare INT FIRST".into(),
        8 => "ALTER TABLE teams DROP spare".into(),
        9..12 => format!(
            "INSERT IGNORE INTO teams (id) SELECT team FROM users WHERE team IS NOT NULL;
             ALTER TABLE users ADD CONSTRAINT member FOREIGN KEY (team) REFERENCES teams (id)
             ON DELETE {reaction} ON UPDATE {reaction}"
        ),
        12 => "ALTER TABLE users DROP FOREIGN KEY member".into(),
        13 => {
            "RENAME TABLE teams TO squads; DELETE FROM squads LIMIT 1; RENAME TABLE squads TO teams"
                .into()
        }
        14 => format!(
            "SET binlog_row_image = {}",
            rng.choice(["MINIMAL", "FULL"]).unwrap()
        ),
        _ => "ALTER TABLE users COMMENT 'harmless'".into(),
    }
}

fn no_changed_key_is_missed(version: MySqlVersion) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let seed = setting("UNSTALE_FUZZ_SEED", 1) + version as u64;
    let (mysql, mut rng) = (MySql::shared(version), Rng::with_seed(seed));
    let mut rig = Rig::new(mysql, SCHEMA, RULES).started();
    let mut session = rig.session(mysql);
    for round in 0..15 * setting("UNSTALE_FUZZ_SCALE", 1) {
        let is_live = rng.u8(..4) == 0;
        match (is_live, rng.bool()) {
            (true, _) => {}
            (false, true) => rig.kill(),
            (false, false) => rig.stop(),
        }
        let (mut script, mut changed) = (Vec::new(), Vec::new());
        for _ in 0..rng.u8(2..7) {
            let sql = if rng.u8(..5) < 2 {
                define(&mut rng)
            } else {
                write(&mut rng)
            };
            let before = cached_values(&mut session);
            // Some of it does not apply to the tables as they are.
            script.push((session.try_execute(&sql).is_ok(), sql));
            let after = cached_values(&mut session);
            let keys = before.keys().chain(after.keys());
            changed.extend(
                keys.filter(|key| before.get(*key) != after.get(*key))
                    .cloned(),
            );
        }
        if !is_live {
            rig.start();
        }
        let seen = rig.settle();
        changed.retain(|key| !seen.deletes(key));
        assert!(
            changed.is_empty(),
            "seed {seed}, round {round}: missed {changed:?} of {script:#?}"
        );
        assert!(!seen.deletes("user:settings"));
    }
}

#[test]
fn no_changed_key_is_missed_in_mysql() {
    no_changed_key_is_missed(MySqlVersion::V8_4);
}

#[test]
fn no_changed_key_is_missed_in_mysql_9() {
    no_changed_key_is_missed(MySqlVersion::V9);
}

#[test]
fn no_changed_key_is_missed_in_mariadb() {
    no_changed_key_is_missed(MySqlVersion::MariaDb);
}
