//! Random histories of writes and DDL, read only after they are over, with SELECT as the oracle.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::site::{BOTH_FAMILIES, Site, on_each, rule};

const TABLES: usize = 24;

/// Every column of `$t` is an INT, so that a table map tells little of what has moved.
const CREATE: &str = "
    CREATE TABLE $p (id INT PRIMARY KEY, pad INT); INSERT INTO $p VALUES (1, 3), (2, 1), (3, 2);
    CREATE TABLE $t (id INT PRIMARY KEY, a INT, p INT, x INT);
    INSERT INTO $t VALUES (1, 11, 2, 21), (2, 12, 3, 22), (3, 13, 1, 23)";

const WRITES: [&str; 6] = [
    "UPDATE $t SET a = a + 100 WHERE id = $n",
    "UPDATE $t SET id = id + 100 WHERE id = $n",
    "DELETE FROM $t WHERE id = $n",
    "REPLACE INTO $t (id, a, p) VALUES (7, $n, $n)",
    "DELETE FROM $p WHERE id = $n",
    "UPDATE $p SET id = id + 100 WHERE id = $n",
];

const CASCADE: &str = "ALTER TABLE $t ADD CONSTRAINT f$t FOREIGN KEY (p) REFERENCES $p (id)
    ON DELETE CASCADE ON UPDATE CASCADE";

/// These sweep nothing by themselves, and so cannot hide a row that was misread.
const QUIET_DDL: [&str; 8] = [
    "ALTER TABLE $t ADD y$n INT DEFAULT 5 FIRST",
    "ALTER TABLE $t ADD y$n INT DEFAULT 6 AFTER id",
    "ALTER TABLE $t ADD y$n INT DEFAULT 8",
    "ALTER TABLE $t ADD y$n INT DEFAULT 4 FIRST, ADD INDEX (a)",
    "ALTER TABLE $t DROP FOREIGN KEY f$t",
    "ALTER TABLE $p ADD y$n INT DEFAULT 9 FIRST",
    "ALTER TABLE $p ADD y$n INT DEFAULT 9",
    CASCADE,
];

const OTHER_DDL: [&str; 9] = [
    "ALTER TABLE $t MODIFY a INT FIRST",
    "ALTER TABLE $t MODIFY id INT AFTER x",
    "ALTER TABLE $t CHANGE x x BIGINT FIRST",
    "ALTER TABLE $t RENAME COLUMN a TO x, RENAME COLUMN x TO a",
    "ALTER TABLE $t DROP y$n",
    "ALTER TABLE $t ADD CONSTRAINT f$t FOREIGN KEY (p) REFERENCES $p (id) ON DELETE SET NULL",
    "ALTER TABLE $p MODIFY pad INT FIRST",
    "RENAME TABLE $p TO old$p; DELETE FROM old$p WHERE id = $n; RENAME TABLE old$p TO $p",
    "RENAME TABLE $t TO old$t; DELETE FROM old$t WHERE id = $n; RENAME TABLE old$t TO $t",
];

fn any_ddl(rng: &mut Rng) -> String {
    let choices: &[&str] = if rng.u8(..4) > 0 {
        &QUIET_DDL
    } else {
        &OTHER_DDL
    };
    choices[rng.usize(..choices.len())].to_owned()
}

fn any_write(rng: &mut Rng) -> String {
    let image = if rng.u8(..5) > 0 { "FULL" } else { "MINIMAL" };
    format!(
        "SET binlog_row_image = {image}; {}",
        rng.choice(WRITES).unwrap()
    )
}

/// One table and its parent.
struct History {
    number: usize,
    statements: Vec<String>,
    /// The keys of every row that some statement changed.
    stale: BTreeSet<String>,
}

impl History {
    /// A statement that the server refuses is no part of the history.
    fn run(&mut self, site: &mut Site, template: &str, rng: &mut Rng) {
        let sql = template
            .replace("$t", &format!("t{}", self.number))
            .replace("$p", &format!("p{}", self.number))
            .replace("$n", &rng.u8(1..=3).to_string());
        if site.session.try_execute(&sql).is_ok() {
            self.statements.push(sql);
        }
    }

    fn rows(&self, site: &mut Site) -> BTreeSet<Vec<String>> {
        let sql = format!("SELECT id, a, p FROM t{}", self.number);
        site.session.rows(&sql).into_iter().collect()
    }

    fn step(&mut self, site: &mut Site, template: &str, rng: &mut Rng) {
        let before = self.rows(site);
        self.run(site, template, rng);
        for row in before.symmetric_difference(&self.rows(site)) {
            let named = ["id", "a", "p"]
                .iter()
                .zip(row)
                .filter(|(_, value)| *value != "NULL");
            self.stale
                .extend(named.map(|(name, value)| format!("t{}:{name}:{value}", self.number)));
        }
    }
}

fn assert_no_key_is_left(site: &mut Site, rng: &mut Rng) {
    let history = |number| History {
        number,
        statements: Vec::new(),
        stale: BTreeSet::new(),
    };
    let mut histories: Vec<_> = (0..TABLES).map(history).collect();
    for history in &mut histories {
        history.run(site, CREATE, rng);
        if rng.bool() {
            history.run(site, CASCADE, rng);
        }
    }
    site.start(&rule("shop.t{n:int}", "t{n}:id:{id} t{n}:a:{a} t{n}:p:{p}"));
    assert!(site.reader().terminate().success());
    for history in &mut histories {
        for step in 0..rng.u8(2..=5) {
            let template = if step % 2 == 0 {
                any_ddl(rng)
            } else {
                any_write(rng)
            };
            history.step(site, &template, rng);
        }
    }
    assert!(histories.iter().any(|history| !history.stale.is_empty()));
    site.cache
        .fill(histories.iter().flat_map(|history| &history.stale));
    site.reader().restart();
    site.settle();
    for history in &histories {
        site.expect(
            &history.statements.join(";\n"),
            &Vec::from_iter(history.stale.iter().cloned()).join(" "),
            "",
        );
    }
}

#[test]
fn no_history_of_writes_and_ddl_leaves_a_changed_rows_key() {
    let rounds =
        std::env::var("UNSTALE_FUZZ_SCALE").map_or(1, |scale| scale.parse::<u64>().unwrap());
    for seed in 0..rounds {
        on_each(&BOTH_FAMILIES, |site| {
            if seed % 4 == 3 {
                site.execute("SET GLOBAL binlog_row_metadata = FULL");
            }
            let mut rng = Rng::with_seed(2 * seed + u64::from(site.is_mariadb()));
            assert_no_key_is_left(site, &mut rng);
        });
    }
}
