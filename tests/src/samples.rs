//! Column definitions of every type, each with a generator of SQL values.

use fastrand::Rng;

use crate::mysql::MySqlVersion;

pub type Generator = fn(&mut Rng) -> String;

pub fn columns(version: MySqlVersion) -> Vec<(String, Generator)> {
    let mut columns = Vec::new();
    let mut add = |definitions: &str, generator: Generator| {
        columns.extend(
            definitions
                .split(';')
                .map(|d| (d.trim().to_owned(), generator)),
        );
    };
    add("YEAR", |rng| pick(rng, &["0", "1901", "2024", "2155"]));
    add("POINT; GEOMETRY", |rng| {
        format!("POINT({}, 0.5)", rng.i16(..))
    });
    add("LINESTRING", |_| {
        "LINESTRING(POINT(0, 0), POINT(1, 2))".into()
    });
    match version {
        MySqlVersion::V9 => add("VECTOR(3)", |rng| {
            format!("TO_VECTOR('[{}, 0]')", rng.f32())
        }),
        MySqlVersion::MariaDb => {
            add("UUID; INET6", sixteen_bytes);
            add("INET4", |rng| {
                format!("'{}.0.{}.0'", rng.u8(..), rng.u8(..2))
            });
            add(
                "VARCHAR(255) COMPRESSED CHARSET latin1; VARCHAR(400) COMPRESSED; TEXT COMPRESSED",
                text,
            );
            add("BLOB COMPRESSED", bytes);
        }
        _ => {}
    }
    for size in ["TINY", "SMALL", "MEDIUM", "", "BIG"] {
        add(
            &format!("{size}INT; {size}INT UNSIGNED; {size}INT ZEROFILL"),
            integer,
        );
    }
    add(
        "BOOL; INT(5) ZEROFILL; BIT(1); BIT(8); BIT(9); BIT(33); BIT(64)",
        integer,
    );
    add(
        "DECIMAL; DECIMAL(1,1); DECIMAL(8,2); DECIMAL(9,9); DECIMAL(18,9); DECIMAL(20,10)",
        decimal,
    );
    add(
        "DECIMAL(65,0); DECIMAL(65,30); DECIMAL(8,2) ZEROFILL; DECIMAL(4,4) ZEROFILL",
        decimal,
    );
    add(
        "FLOAT; DOUBLE; FLOAT UNSIGNED; FLOAT ZEROFILL; DOUBLE ZEROFILL",
        float,
    );
    add(
        "FLOAT(7,2); FLOAT(30,10); DOUBLE(16,4); DOUBLE(60,25); DOUBLE(9,0) ZEROFILL",
        float,
    );
    add("DATE", |rng| format!("'{}'", date(rng)));
    add(&clocks("TIME"), time);
    add(&clocks("DATETIME"), datetime);
    add(&clocks("TIMESTAMP"), timestamp);
    let many = |count| Vec::from_iter((0..count).map(|n| format!("'m{n}'"))).join(",");
    let labels = r"'a','it''s','b\\c','ü','(x) unsigned','new\nline','nul\0'";
    add(
        &format!("ENUM({labels},'a,b',''); ENUM({labels}) CHARSET latin1"),
        |rng| rng.u8(..10).to_string(),
    );
    add(
        &format!("ENUM({labels}) CHARSET utf16; ENUM('p','q') CHARSET binary"),
        |rng| rng.u8(..8).to_string(),
    );
    add(&format!("ENUM({})", many(300)), |rng| {
        rng.u16(..302).to_string()
    });
    add(
        &format!("SET({labels}); SET({}); SET({})", many(33), many(64)),
        |rng| rng.u64(..).to_string(),
    );
    add(
        "CHAR(0); CHAR(4); CHAR(64); CHAR(255); CHAR(9) CHARSET latin1; CHAR(9) CHARSET ucs2",
        text,
    );
    add(
        "CHAR(9) CHARSET utf32; CHAR(9) CHARSET utf16le; CHAR(9) CHARSET utf8mb3",
        text,
    );
    add(
        "VARCHAR(63); VARCHAR(64); VARCHAR(255) CHARSET latin1; VARCHAR(256) CHARSET latin1",
        text,
    );
    add(
        "TINYTEXT; TEXT CHARSET utf16; MEDIUMTEXT CHARSET utf32; LONGTEXT",
        text,
    );
    add(
        "BINARY(1); BINARY(16); VARBINARY(16); VARBINARY(300)",
        bytes,
    );
    add("TINYBLOB; BLOB; MEDIUMBLOB; LONGBLOB", bytes);
    add("JSON; JSON", |rng| format!("JSON_ARRAY({})", json(rng, 3)));
    add("JSON", |rng| {
        format!("JSON_EXTRACT(JSON_ARRAY({}), '$[0]')", json(rng, 1))
    });
    columns
}

pub fn clocks(name: &str) -> String {
    Vec::from_iter((0..=6).map(|precision| format!("{name}({precision}) NULL"))).join(";")
}

fn pick(rng: &mut Rng, choices: &[&str]) -> String {
    rng.choice(choices).unwrap().to_string()
}

/// Of every magnitude, so that each width meets its limits, to which the server clamps.
fn integer(rng: &mut Rng) -> String {
    let magnitude = if rng.bool() { u64::MAX } else { rng.u64(..) } >> rng.u8(..64);
    format!("{}{magnitude}", pick(rng, &["", "", "-"]))
}

fn decimal(rng: &mut Rng) -> String {
    let mut digits = |most: usize| -> String {
        let count = rng.usize(..=most) >> rng.u8(..4);
        (0..count)
            .map(|_| if rng.bool() { '0' } else { rng.digit(10) })
            .collect()
    };
    let (whole, fraction) = (digits(48), digits(30));
    format!("{}0{whole}.{fraction}0", pick(rng, &["", "-"]))
}

fn float(rng: &mut Rng) -> String {
    let digits = rng.u64(..) >> rng.u8(..64) >> rng.u8(..2);
    let reach = *rng.choice(&[3, 25, 45, 280]).unwrap();
    let exponent = rng.i32(-reach..reach) - digits.to_string().len() as i32;
    format!("{}{digits}e{exponent}", pick(rng, &["", "", "-"]))
}

fn date(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 => pick(
            rng,
            &[
                "0000-00-00",
                "2024-00-15",
                "2024-02-00",
                "9999-12-31",
                "0001-01-01",
            ],
        ),
        _ => format!(
            "{:04}-{}-{}",
            rng.u16(..10_000),
            rng.u8(1..13),
            rng.u8(1..29)
        ),
    }
}

fn fraction(rng: &mut Rng) -> String {
    format!("{:06}", rng.u32(..1_000_000) >> rng.u8(..24))
}

pub fn time(rng: &mut Rng) -> String {
    let (sign, hours) = (pick(rng, &["", "-"]), rng.u16(..900) >> rng.u8(..14));
    let (minutes, seconds) = (rng.u8(..60) >> rng.u8(..8), rng.u8(..60) >> rng.u8(..8));
    format!("'{sign}{hours}:{minutes}:{seconds}.{}'", fraction(rng))
}

pub fn datetime(rng: &mut Rng) -> String {
    let (hours, minutes, seconds) = (rng.u8(..24), rng.u8(..60), rng.u8(..59));
    format!(
        "'{} {hours}:{minutes}:{seconds}.{}'",
        date(rng),
        fraction(rng)
    )
}

pub fn timestamp(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 => pick(
            rng,
            &[
                "0",
                "'2000-02-29'",
                "'2038-01-19 03:14:07'",
                "'1970-01-01 00:00:01'",
            ],
        ),
        _ => format!("FROM_UNIXTIME({}.{})", rng.i32(1..i32::MAX), fraction(rng)),
    }
}

fn hex(bytes: impl IntoIterator<Item = u8>) -> String {
    let digits: String = bytes
        .into_iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("x'{digits}'")
}

fn text(rng: &mut Rng) -> String {
    let length = rng.usize(..300) >> rng.u8(..8);
    let character = |_| {
        rng.choice(
            "ab  :*\"\\/\0\x01\x08\x0c\x1f\x7f\n\r\tü€\u{feff}漢😀"
                .chars()
                .collect::<Vec<_>>(),
        )
        .unwrap()
    };
    format!(
        "_utf8mb4 {}",
        hex((0..length).map(character).collect::<String>().into_bytes())
    )
}

fn bytes(rng: &mut Rng) -> String {
    let length = rng.usize(..300) >> rng.u8(..8);
    hex((0..length).map(|_| *rng.choice(&[0, 0, b' ', b'a', 0x80, 0xff]).unwrap()))
}

fn sixteen_bytes(rng: &mut Rng) -> String {
    let zeros = rng.usize(..8);
    let group = |index| match rng.u8(..4) {
        _ if index < zeros && zeros > 3 => 0,
        0 => 0,
        1 => 0xffff,
        _ => rng.u16(..),
    };
    hex((0..8).map(group).flat_map(u16::to_be_bytes))
}

/// An SQL expression whose value can go into a document.
pub fn json(rng: &mut Rng, depth: u8) -> String {
    let members = |rng: &mut Rng, keyed: bool| {
        let member = |_| match keyed {
            true => format!("LEFT({}, 9), {}", text(rng), json(rng, depth - 1)),
            false => json(rng, depth - 1),
        };
        Vec::from_iter((0..depth + 1).map(member))[depth as usize % 2..].join(",")
    };
    match rng.u8(..if depth == 0 { 10 } else { 16 }) {
        0 => pick(
            rng,
            &[
                "NULL",
                "TRUE",
                "FALSE",
                "JSON_ARRAY()",
                "JSON_OBJECT()",
                "1e0",
                "-0e0",
            ],
        ),
        1 | 2 => format!("JSON_EXTRACT('[{}]', '$[0]')", integer(rng)),
        3 => float(rng),
        4 => decimal(rng),
        5 => text(rng),
        6 => format!(
            "CAST({} AS {})",
            datetime(rng),
            pick(rng, &["DATE", "DATETIME(6)"])
        ),
        7 => format!("CAST({} AS TIME(6))", time(rng)),
        8 if rng.u8(..20) == 0 => "REPEAT('x', 70000)".into(),
        8 | 9 => format!("CAST(REPEAT('binary', {}) AS BINARY)", rng.u8(..30)),
        10..13 => format!("JSON_ARRAY({})", members(rng, false)),
        _ => format!("JSON_OBJECT({})", members(rng, true)),
    }
}

/// Creates `t`, with an `id` and then `columns`.
pub fn create_table(columns: &[(String, Generator)]) -> String {
    let column = |(index, (definition, _))| format!(", c{index} {definition}");
    let list: String = columns
        .iter()
        .map(|(d, g)| (d, g))
        .enumerate()
        .map(column)
        .collect();
    format!("CREATE TABLE t (id INT PRIMARY KEY {list})")
}

/// Fills `t`, with NULL for one value in ten.
pub fn insert_rows(columns: &[(String, Generator)], rows: usize, rng: &mut Rng) -> String {
    let row = |id| {
        let value = |(_, generator): &(_, Generator)| match rng.u8(..10) {
            0 => "NULL".to_owned(),
            _ => generator(rng),
        };
        format!(
            "({id}, {})",
            Vec::from_iter(columns.iter().map(value)).join(",")
        )
    };
    format!(
        "INSERT INTO t VALUES {}",
        Vec::from_iter((0..rows).map(row)).join(",")
    )
}
