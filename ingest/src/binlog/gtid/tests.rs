use std::collections::BTreeSet;

use unstale_tests::MySqlVersion;

use super::*;
use crate::binlog::xid::Xid;
use crate::statement::{Query, Statement};
use crate::testing::recorder::on_each;

const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const B: &str = "f0000000-0000-0000-0000-000000000001";

fn set(text: &str) -> GtidSet {
    text.parse().unwrap()
}

/// Every transaction of a small universe, with two UUIDs and a tag.
fn universe() -> Vec<Gtid> {
    let all = set(&format!("{A}:1:blue:1,{B}:1"));
    let numbered = |(&uuid, tag, _)| (1..40).map(move |number| Gtid { uuid, tag, number });
    all.iter().flat_map(numbered).collect()
}

#[test]
fn text_is_normalised_as_the_server_prints_it() {
    let text = format!(
        " {B}:7,\n{}:9:1-5:6:Blue:3-4:_a:1,{A}:blue:5,",
        A.to_uppercase()
    );
    assert_eq!(
        set(&text).to_string(),
        format!("{A}:1-6:9:_a:1:blue:3-5,{B}:7")
    );
    assert!(set("").is_empty());
}

#[test]
fn bad_text_is_refused_with_the_part_at_fault() {
    for tail in [
        "",
        ":",
        ":0",
        ":5-2",
        ":1-",
        ":tag",
        ":a-b:1",
        ":9223372036854775807",
    ] {
        assert!(format!("{A}{tail}").parse::<GtidSet>().is_err(), "{tail}");
    }
    let error = "binlog.1:4".parse::<GtidSet>().unwrap_err();
    assert_eq!(
        error.to_string(),
        "`binlog.1` in a GTID set is not a server UUID"
    );
}

#[test]
fn sets_agree_with_a_plain_set_of_transactions() {
    let universe = universe();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sample = || {
        let picks: Vec<_> = (0..rng.usize(..300))
            .map(|_| rng.usize(..universe.len()))
            .collect();
        let mut set = GtidSet::default();
        picks.iter().for_each(|&pick| set.add(universe[pick]));
        (set, BTreeSet::from_iter(picks))
    };
    for _ in 0..200 {
        let ((mut ours, mut model), (other, other_model)) = (sample(), sample());
        assert_eq!(ours.covers(&other), model.is_superset(&other_model));
        ours.merge(&other);
        model.extend(other_model);
        assert!(ours.covers(&other));
        for (index, &gtid) in universe.iter().enumerate() {
            let mut single = GtidSet::default();
            single.add(gtid);
            assert_eq!(ours.covers(&single), model.contains(&index));
        }
        assert_eq!(set(&ours.to_string()), ours);
    }
}

#[test]
fn events_add_up_to_what_mysql_has_executed() {
    on_each(&[MySqlVersion::V9], |db| {
        db.execute("SET gtid_next = 'AUTOMATIC:early'; CREATE TABLE t (id INT)");
        let mut executed = set(&db.session.value("SELECT @@global.gtid_executed"));
        let events = db.record(&format!(
            "SET gtid_next = '{A}:Blue:9000000000'; INSERT INTO t VALUES (1);
             SET gtid_next = '{B}:7'; INSERT INTO t VALUES (2);
             SET gtid_next = AUTOMATIC; INSERT INTO t VALUES (3)"
        ));
        for event in events {
            match event.kind {
                33 => executed.add(Gtid::from_event(&event.body).unwrap()),
                42 => executed.add(Gtid::from_tagged_event(&event.body).unwrap()),
                _ => {}
            }
        }
        let theirs = db.session.value("SELECT @@global.gtid_executed");
        assert_eq!(executed.to_string(), theirs.replace('\n', ""));
    });
}

#[test]
fn events_add_up_to_mariadbs_position() {
    on_each(&[MySqlVersion::MariaDb], |db| {
        db.execute("SET gtid_domain_id = 5, server_id = 9; CREATE TABLE t (id INT)");
        db.execute("SET server_id = 8; INSERT INTO t VALUES (1)");
        let mut position: MariaGtidSet = db
            .session
            .value("SELECT @@gtid_binlog_pos")
            .parse()
            .unwrap();
        for event in db.record("SET gtid_domain_id = 3; INSERT INTO t VALUES (2)") {
            if event.kind == 162 {
                position.add(
                    MariaGtidEvent::parse(event.server, &event.body)
                        .unwrap()
                        .gtid,
                );
            }
        }
        assert_eq!(
            position.to_string(),
            db.session.value("SELECT @@gtid_binlog_pos")
        );
    });
}

#[test]
fn a_mariadb_position_keeps_the_last_gtid_of_each_domain() {
    let mut position: MariaGtidSet = "1-2-30, 0-1-7".parse().unwrap();
    let other = "0-3-9,1-2-4".parse().unwrap();
    assert!(!position.covers(&other));
    position.merge(&other);
    assert!(position.covers(&other));
    assert_eq!(position.to_string(), "0-3-9,1-2-30");
    assert!("0-1".parse::<MariaGtidSet>().is_err());
}

#[test]
fn every_event_of_an_xa_transaction_gives_the_same_xid() {
    on_each(&MySqlVersion::ALL, |db| {
        db.execute("CREATE TABLE t (id INT)");
        let sql = "XA START $; INSERT INTO t VALUES (1); XA END $; XA PREPARE $; XA COMMIT $";
        let mut xids = Vec::new();
        for event in db.record(&sql.replace('$', "'a', x'00ff', 7")) {
            match event.kind {
                38 => xids.push(Xid::from_prepare_event(&event.body).unwrap().0),
                162 => {
                    let event = MariaGtidEvent::parse(event.server, &event.body).unwrap();
                    xids.extend(event.prepares_xa.filter(|_| !event.standalone));
                }
                2 => match Query::parse(2, &event.body).unwrap().classify() {
                    Statement::XaStart(xid) | Statement::XaEnd(xid) | Statement::XaCommit(xid) => {
                        xids.push(xid)
                    }
                    other => panic!("{other:?}"),
                },
                _ => {}
            }
        }
        assert_eq!(
            Vec::from_iter(xids.iter().map(Xid::to_string)),
            ["X'61',X'00ff',7"; 4]
        );
    });
}

#[test]
fn mutated_input_is_refused_or_gives_a_set_that_round_trips() {
    let text = format!("{A}:1-6:9:blue:3-5,{B}:7");
    let tagged_event = [
        &[2, 120, 0, 0, 2, 2][..],
        &[2; 16],
        b"\x04\x61\x09\x06\x08blue",
    ]
    .concat();
    assert!(Gtid::from_tagged_event(&tagged_event).is_ok());
    let seeds = [tagged_event, text.into_bytes(), b"0-1-7,1-2-3".to_vec()];
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..crate::testing::mutation::rounds(20_000) {
        let bytes = crate::testing::mutation::mutate(&mut rng, &seeds[round % seeds.len()]);
        let text = String::from_utf8_lossy(&bytes);
        if let Ok(parsed) = text.parse::<GtidSet>() {
            assert_eq!(set(&parsed.to_string()), parsed);
        }
        if let Ok(parsed) = text.parse::<MariaGtidSet>() {
            assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
        let _ = (Gtid::from_event(&bytes), Gtid::from_tagged_event(&bytes));
        let _ = (
            MariaGtidEvent::parse(1, &bytes),
            Xid::from_prepare_event(&bytes),
        );
    }
}
