use unstale_tests::MySqlVersion;

use crate::binlog::collation::charset_name;
use crate::row::charset::Charset;
use crate::testing::recorder::{Recorder, Seen, on_each};

const ASCII_ONLY: &str = "ascii armscii8 cp850 cp852 dec8 geostd8 hp8 keybcs2 macce swe7";

#[test]
fn every_collation_has_its_character_set() {
    on_each(&MySqlVersion::ALL, |db| {
        let table = match db.version {
            MySqlVersion::MariaDb => "COLLATION_CHARACTER_SET_APPLICABILITY",
            _ => "COLLATIONS",
        };
        for row in db.session.rows(&format!(
            "SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}"
        )) {
            assert_eq!(
                charset_name(row[0].parse().unwrap()),
                Some(&*row[1]),
                "{row:?}"
            );
        }
        for row in db.session.rows("SHOW CHARACTER SET") {
            assert_eq!(Charset::max_bytes(&row[0]).to_string(), row[3], "{row:?}");
        }
    });
}

/// SQL for the byte strings that may be one character of the set. `n` counts from 0 to 255.
fn candidates(charset: &str) -> String {
    let pairs = "FROM n a, n b";
    let mut queries = vec!["SELECT CHAR(n) c FROM n".to_owned()];
    match charset {
        _ if Charset::max_bytes(charset) == 1 => {}
        "utf8mb3" | "utf8mb4" => queries.push(format!(
            "SELECT CHAR(a.n, b.n, 128) {pairs} WHERE a.n >= 224"
        )),
        "ucs2" | "utf16" | "utf16le" => queries.push(format!(
            "SELECT CHAR(a.n, b.n) {pairs} WHERE b.n IN (0, 216, 254, 255)"
        )),
        "utf32" => queries.push(format!(
            "SELECT CHAR(0, a.n, b.n, 255) {pairs} WHERE a.n IN (0, 1, 16)"
        )),
        _ => queries.push(format!(
            "SELECT CHAR(a.n, b.n) {pairs} WHERE a.n > 128 AND b.n >= 64"
        )),
    }
    match charset {
        "ujis" | "eucjpms" => queries.push(format!("SELECT CHAR(143, a.n, b.n) {pairs} WHERE a.n > 160 AND b.n > 160")),
        "gb18030" => queries.push(format!(
            "SELECT CHAR(a.n, b.n, c.n, d.n) {pairs}, n c, n d WHERE (a.n BETWEEN 129 AND 132 OR a.n = 149)
             AND b.n BETWEEN 48 AND 57 AND c.n > 128 AND d.n BETWEEN 48 AND 57"
        )),
        _ => {}
    }
    queries.join(" UNION ALL ")
}

/// Checks each character that is decoded, and returns the share of the set that those are.
fn share_decoded(db: &mut Recorder, charset: &str) -> f64 {
    let rows = db.session.raw_rows(&format!(
        "SELECT c, CONVERT(CONVERT(c USING {charset}) USING utf8mb4) FROM ({}) candidates
         WHERE CAST(CONVERT(c USING {charset}) AS BINARY) = c",
        candidates(charset)
    ));
    let (decoder, mut decoded, mut assigned) = (Charset::named(charset), 0, 0);
    for row in rows {
        let [Some(stored), Some(selected)] = &row[..] else {
            panic!("{row:?}")
        };
        let is_assigned = u32::from(selected != b"?");
        assigned += is_assigned;
        if let Some(ours) = decoder.decode(stored, &mut String::new()) {
            assert_eq!(ours.as_bytes(), selected, "{charset} {stored:x?}");
            decoded += is_assigned;
        }
    }
    f64::from(decoded) / f64::from(assigned)
}

#[test]
fn every_character_of_every_set_is_decoded_exactly_or_not_at_all() {
    on_each(&MySqlVersion::ALL, |db| {
        let numbers: Vec<_> = (0..=255).map(|n| format!("({n})")).collect();
        db.execute(&format!(
            "CREATE TABLE n (n INT PRIMARY KEY); INSERT INTO n VALUES {}",
            numbers.join(",")
        ));
        for row in db
            .session
            .rows("SHOW CHARACTER SET WHERE Charset != 'binary'")
        {
            let least = match &*row[0] {
                "latin1" | "latin2" | "utf16" => 1.0,
                name if ASCII_ONLY.split(' ').any(|only| only == name) => 0.45,
                _ => 0.85,
            };
            let share = share_decoded(db, &row[0]);
            assert!(share >= least, "{}: {share}", row[0]);
        }
    });
}

#[test]
fn each_column_is_decoded_by_its_own_character_set() {
    on_each(&MySqlVersion::ALL, |db| {
        let charsets = db.session.rows("SHOW CHARACTER SET");
        let column = |row: &Vec<String>| format!(", c_{0} VARCHAR(20) CHARSET {0}", row[0]);
        db.execute(&format!(
            "CREATE TABLE t (id INT {})",
            String::from_iter(charsets.iter().map(column))
        ));
        let row = |text: &str| format!("(1 {})", format!(", '{text}'").repeat(charsets.len()));
        let changes = db.changes(&format!(
            "INSERT INTO t VALUES {}, {}",
            row("Key 7"),
            row("üжα漢ก")
        ));
        let selected = db.select("t");
        assert_eq!(changes[0].after, selected[0]);
        for (ours, theirs) in changes[1].after.iter().zip(&selected[1]) {
            assert!(
                ours == theirs || *ours == Seen::Unknown,
                "{ours:?} is not {theirs:?}"
            );
        }
    });
}
