use proptest::prelude::*;
use unstale_schemas::foreign::{Declared, Decoder, Definition, Format, Notice, Value};
use unstale_schemas::pattern::{Pattern, printable};
use unstale_schemas::table::TableName;
use unstale_schemas::value::ColumnType;

const SOURCE: &str = r#""source":{"db":"d","table":"t","ts_ms":1,"snapshot":"false"}"#;

fn definition(columns: &[(&str, &str)]) -> Definition {
    let column = |&(name, mysql_type): &(&str, &str)| {
        let (mysql_type, charset) = mysql_type
            .split_once(" in ")
            .unwrap_or((mysql_type, "utf8mb4"));
        Declared {
            name: name.into(),
            mysql_type: mysql_type.into(),
            charset: Some(charset.into()),
            nullable: true,
        }
    };
    Definition {
        columns: columns.iter().map(column).collect(),
        primary_key: vec!["id".into()],
        has_partial_images: false,
    }
}

/// Each column of a message's first row as `old>new`, with `?` for a lost value, and those that changed.
fn read(format: Format, message: &[u8], definition: Option<Definition>) -> (String, Vec<usize>) {
    let Ok(Notice::Rows(rows)) = format.parse(message) else {
        return Default::default();
    };
    let mut decoder = Decoder::new(definition);
    decoder.prepare(&rows);
    let wanted = Vec::from_iter(0..decoder.columns().count());
    let decoded = decoder.decode(&rows, &rows.rows[0], &wanted);
    let columns = decoded.values.iter().zip(decoder.columns());
    let show = |(pair, column): (&[Value; 2], &Declared)| {
        let [old, new] = pair.each_ref().map(|value| {
            let mut key = Vec::new();
            match value {
                Value::Null => "NULL".to_owned(),
                Value::Lost(_) => "?".to_owned(),
                Value::Exact(text) => {
                    ColumnType::parse(&column.mysql_type).key_text(text, &mut key);
                    printable(&key)
                }
            }
        });
        if old == new {
            new
        } else {
            format!("{old}>{new}")
        }
    };
    (Vec::from_iter(columns.map(show)).join(" "), decoded.changed)
}

/// An inserted row of one column. `schema` is that column's node, if the message has schemas.
fn insert(format: Format, json: &str, schema: &str) -> String {
    let payload = format!(r#"{{"op":"c","after":{{"v":{json}}},{SOURCE}}}"#);
    let row = format!(r#"{{"field":"after","fields":[{{"field":"v",{schema}}}]}}"#);
    let named = r#""database":"d","table":"t""#;
    match format {
        Format::Canal => format!(r#"{{{named},"type":"INSERT","data":[{{"v":{json}}}]}}"#),
        Format::Maxwell => format!(r#"{{{named},"type":"insert","data":{{"v":{json}}}}}"#),
        Format::Debezium if schema.is_empty() => payload,
        Format::Debezium => format!(r#"{{"schema":{{"fields":[{row}]}},"payload":{payload}}}"#),
    }
}

/// A line is: the format, MySQL's type or nothing, the JSON, Debezium's schema or nothing, the key.
const VALUES: &str = r#"
Canal    | decimal(20,10)  | "1.500000000"      | | 1.5000000000
Canal    | timestamp       | "0000-00-00 00:00:00" | | 0000-00-00 00:00:00
Canal    | text in latin1  | "ascii"            | | ascii
Canal    | text in latin1  | "é"                | | ?
Canal    | text in utf16   | "\u0000a"          | | ?
Canal    | enum('?','b')   | "1"                | | ?
Canal    | json            | "JSON_REPLACE(@1, '$.a', 1)" | | ?
Canal    | int             | "1x"               | | ?
Canal    |                 | "2"                | | ?
Maxwell  | decimal(9,8)    | 1.0E-7             | | 0.00000010
Maxwell  | decimal(30,2)   | 1234567890123456789012345678.90 | | 1234567890123456789012345678.90
Maxwell  | decimal(4,1)    | 1.25               | | ?
Maxwell  | bit(32)         | 1                  | | ?
Maxwell  | enum('a')       | null               | | ?
Maxwell  | set('a','b')    | []                 | |
Maxwell  | json            | null               | | ?
Maxwell  | json            | {"a":"x,y:\u00e9"} | | {"a": "x,y:é"}
Maxwell  | json            | [1.0E20]           | | ?
Debezium | json            | "[125981100000]"   | | ?
Debezium | json            | "[-9999999]"       | | [-9999999]
Canal    | json            | "[125981100000]"   | | [125981100000]
Maxwell  | point           | "POINT(1 2)"       | | ?
Maxwell  | year            | 0                  | | 0000
Maxwell  | text in sjis    | "〜"               | | ?
Maxwell  |                 | 42                 | | 42
Maxwell  |                 | 10.0               | | ?
Maxwell  |                 | "a-b"              | | a-b
Maxwell  |                 | "AP9B"             | | ?
Maxwell  |                 | "06:07:08"         | | ?
Debezium | bigint unsigned | -1                 | | 18446744073709551615
Debezium | bigint unsigned | "AP//////////"     | | 18446744073709551615
Debezium | decimal(8,2)    | "+x4="             | | -12.50
Debezium | decimal(8,2)    | "12.50"            | | 12.50
Debezium | decimal(8,2)    | 12.5               | | 12.50
Debezium | decimal(30,2)   | 12.5               | | ?
Debezium | decimal(8,0)    | "1234"             | | ?
Debezium | decimal(8,0)    | "1234"             | "type":"string" | 1234
Debezium | tinyint(1)      | true               | | ?
Debezium | tinyint(1)      | false              | | 0
Debezium | date            | 0                  | | ?
Debezium | date            | null               | | ?
Debezium | datetime(6)     | 1709618828000      | | ?
Debezium | datetime        | 1709618828000000   | | ?
Debezium | datetime        | 1709618828000000   | "type":"int64","name":"io.debezium.time.MicroTimestamp" | 2024-03-05 06:07:08
Debezium | datetime(6)     | 1709618828000      | "type":"int64","name":"org.apache.kafka.connect.data.Timestamp" | ?
Debezium | timestamp       | "1970-01-01T00:00:00Z" | | ?
Debezium | blob            | "00ff"             | | ?
Debezium | text            | "__debezium_unavailable_value" | | ?
Debezium | vector(1)       | [2.0]              | | \x00\x00\x00@
Debezium |                 | -1                 | "type":"int64" | ?
Debezium |                 | -1                 | "type":"int32" | -1
Debezium |                 | 19787              | | ?
Debezium |                 | "a-b"              | | a-b
"#;

#[test]
fn a_value_gives_its_key_or_is_lost() {
    for line in VALUES.trim().lines() {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [format, mysql_type, json, schema, expected] = fields[..] else {
            panic!("{line}");
        };
        let format = serde_json::from_value(format.to_lowercase().into()).unwrap();
        let definition = (!mysql_type.is_empty()).then(|| definition(&[("v", mysql_type)]));
        let (key, _) = read(format, insert(format, json, schema).as_bytes(), definition);
        assert_eq!(key, expected.replace("\\x00", &printable(b"\0")), "{line}");
    }
}

#[test]
fn an_update_that_may_hide_previous_values_loses_them() {
    let table = definition(&[("id", "int"), ("a", "int"), ("b", "int")]);
    let update = |rest: &str, has_partial_images| {
        let message = format!(r#"{{"database":"d","table":"t","type":"update",{rest}}}"#);
        let table = Definition {
            has_partial_images,
            ..table.clone()
        };
        read(Format::Maxwell, message.as_bytes(), Some(table))
    };
    let whole = r#""data":{"id":1,"a":2,"b":3},"old":{"a":null}"#;
    assert_eq!(update(whole, false), ("1 NULL>2 3".into(), vec![1]));
    assert_eq!(update(whole, true), ("1 NULL>2 ?>3".into(), vec![1, 2]));
    let minimal = r#""data":{"id":1,"a":2}"#;
    assert_eq!(update(minimal, false), ("1 ?>2 ?".into(), vec![1, 2]));
    let moved = r#""data":{"id":1,"a":2},"old":{"id":5}"#;
    assert_eq!(update(moved, false), ("5>1 ?>2 ?".into(), vec![0, 1, 2]));
    let grown = r#""data":{"id":1,"a":2,"b":3,"c":4},"old":{"a":1,"c":5}"#;
    assert_eq!(update(grown, false), ("1 1>2 3".into(), vec![0, 1, 2]));
}

#[test]
fn messages_without_rows_are_told_apart() {
    let snapshot = SOURCE.replace("false", "true");
    let canal = crate::canal::recorded();
    let cases = [
        (Format::Debezium, "", "Nothing"),
        (
            Format::Debezium,
            r#"{"schema":null,"payload":null}"#,
            "Nothing",
        ),
        (Format::Debezium, r#"{"ts_ms":1}"#, "Nothing"),
        (
            Format::Debezium,
            r#"{"status":"END","id":"x","event_count":1}"#,
            "Nothing",
        ),
        (
            Format::Debezium,
            &format!(r#"{{"op":"t",{SOURCE}}}"#),
            "Changed",
        ),
        (
            Format::Debezium,
            &format!(r#"{{"ddl":"DROP TABLE t",{SOURCE}}}"#),
            "Statement",
        ),
        (
            Format::Debezium,
            &format!(r#"{{"ddl":"DROP TABLE t",{snapshot}}}"#),
            "Nothing",
        ),
        (
            Format::Debezium,
            &format!(r#"{{"ddl":"SET a=b",{snapshot}}}"#),
            "Snapshot",
        ),
        (Format::Debezium, r#"{"id":42,"sku":"a"}"#, "Unreadable"),
        (Format::Debezium, r#"{"id":42}"#, "Unreadable"),
        (Format::Debezium, canal[1], "Unreadable"),
        (Format::Canal, canal[6], "Statement"),
        (
            Format::Canal,
            r#"{"type":"XACOMMIT","isDdl":false,"sql":"XA COMMIT 'a'"}"#,
            "Nothing",
        ),
        (Format::Canal, maxwell()[0], "Unreadable"),
        (Format::Maxwell, maxwell()[3], "Nothing"),
        (Format::Maxwell, maxwell()[4], "Statement"),
        (Format::Maxwell, canal[1], "Unreadable"),
    ];
    for (format, message, expected) in cases {
        let notice = format.parse(message.as_bytes());
        let text = notice.map_or("Unreadable".into(), |it| format!("{it:?}"));
        assert!(text.starts_with(expected), "{text} for {message}");
    }
    let damaged = format!(r#"{{"op":"c","after":["secret"],{SOURCE}}}"#);
    let error = Format::Debezium.parse(damaged.as_bytes()).unwrap_err();
    assert_eq!(error.table, Some(TableName::new("d", "t")));
    assert!(!error.to_string().contains("secret"));
}

#[test]
fn figures_of_an_unknown_type_fit_numbers_and_times_and_no_more() {
    let shape = Pattern::from_iter(ColumnType::Figures.shape(b":"));
    for fits in [
        "-1",
        "1.5e-20",
        "2024-03-05",
        "2024-03-05 06:07:08.5",
        "-838:59:59",
    ] {
        assert!(shape.matches(fits.as_bytes()), "{fits}");
    }
    for other in ["", "admin", "42:7", "42:session"] {
        assert!(!shape.matches(other.as_bytes()), "{other}");
    }
}

#[test]
fn deep_nesting_and_too_many_columns_do_no_harm() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let payloads = format!(
        "{}1{}",
        r#"{"payload":"#.repeat(100_000),
        "}".repeat(100_000)
    );
    let wide = format!("1{}", r#","v":1"#.repeat(5000));
    for format in FORMATS {
        let json = definition(&[("v", "json")]);
        read(format, insert(format, &deep, "").as_bytes(), Some(json));
        assert!(format.parse(payloads.as_bytes()).is_err());
        assert!(format.parse(insert(format, &wide, "").as_bytes()).is_err());
    }
}

const FORMATS: [Format; 3] = [Format::Canal, Format::Debezium, Format::Maxwell];

fn maxwell() -> Vec<&'static str> {
    include_str!("fixtures/maxwell-messages.jsonl")
        .lines()
        .collect()
}

const TYPES: [&str; 15] = [
    "bigint unsigned",
    "bit(64)",
    "decimal(65,30)",
    "float(7,2)",
    "enum('1','a')",
    "set('1','a')",
    "binary(4)",
    "geometry",
    "json",
    "date",
    "datetime(3)",
    "timestamp(6)",
    "time(2)",
    "year",
    "text in gbk",
];
const ANY_JSON: &str = r#"null|true|-?[0-9]{1,21}(\.[0-9]{1,3})?([eE]-?[0-9]{1,11})?|"[0-9a=/+:TZ. ,é\[\]-]{0,27}"|\[[0-9]{0,2}\]|\{"wkb":"[Aa=]{0,4}"\}"#;

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn any_value_is_lost_or_makes_a_key_that_a_sweep_would_take(
        format in prop::sample::select(&FORMATS),
        mysql_type in prop::sample::select(&TYPES),
        json in ANY_JSON,
    ) {
        let message = insert(format, &json, "");
        if let Ok(Notice::Rows(rows)) = format.parse(message.as_bytes()) {
            let table = definition(&[("v", mysql_type)]);
            let column_type = ColumnType::parse(&table.columns[0].mysql_type);
            let mut decoder = Decoder::new(Some(table));
            decoder.prepare(&rows);
            if let [Value::Exact(text), _] = &decoder.decode(&rows, &rows.rows[0], &[0]).values[0] {
                let mut key = Vec::new();
                prop_assert!(column_type.key_text(text, &mut key).is_some());
                prop_assert!(Pattern::from_iter(column_type.shape(&[])).matches(&key));
            }
        }
    }

    #[test]
    fn damaged_messages_are_refused_or_read(
        which in 0..6usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9a-zé\"{}\\[\\](),:.-]?"), 1..4),
    ) {
        let decimal = r#""type":"bytes","name":"a.Decimal","parameters":{"scale":"2"}"#;
        let (format, message) = match which {
            0 | 1 => (Format::Canal, crate::canal::recorded()[1 + 2 * which].to_owned()),
            2 | 3 => (Format::Maxwell, maxwell()[which - 2].to_owned()),
            _ => (Format::Debezium, insert(Format::Debezium, r#""BOI=""#, [decimal, ""][which - 4])),
        };
        let mut body = message.into_bytes();
        for (at, text) in edits {
            let at = at.index(body.len());
            body.splice(at..=at, text.bytes());
        }
        let (_, changed) = read(format, &body, None);
        prop_assert!(changed.is_sorted());
    }
}
