use std::collections::BTreeSet;

use super::*;
use crate::xid::Xid;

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
            assert_eq!(ours.contains(gtid), model.contains(&index));
        }
        assert_eq!(set(&ours.to_string()), ours);
        assert_eq!(GtidSet::decode(&ours.encode()).unwrap(), ours);
    }
}

#[test]
fn a_tagged_event_gives_its_gtid() {
    let mut body = vec![2, 120, 0, 0, 2, 2];
    body.extend([0xc1, 0x03]);
    body.extend([0; 14]);
    body.extend([2, 4, 0x61, 0x09, 6, 8]);
    body.extend(b"blue");
    let gtid = Gtid::from_tagged_event(&body).unwrap();
    assert_eq!(gtid.to_string(), format!("{B}:blue:300"));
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
fn a_mariadb_event_names_the_xa_transaction_that_it_prepares() {
    let mut body = vec![9, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 64];
    body.extend([1, 0, 0, 0, 1, 1, b'a', b'b']);
    let event = MariaGtidEvent::parse(5, &body).unwrap();
    assert_eq!(event.gtid.to_string(), "2-5-9");
    assert_eq!(event.prepares_xa.unwrap().to_string(), "X'61',X'62',1");
    assert_eq!(event.completes_xa, None);
}

#[test]
fn mutated_input_is_refused_or_gives_a_set_that_round_trips() {
    let text = format!("{A}:1-6:9:blue:3-5,{B}:7");
    let seeds = [
        set(&text).encode(),
        text.into_bytes(),
        b"0-1-7,1-2-3".to_vec(),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..crate::mutation::rounds(20_000) {
        let bytes = crate::mutation::mutate(&mut rng, &seeds[round % seeds.len()]);
        let text = String::from_utf8_lossy(&bytes);
        for parsed in [GtidSet::decode(&bytes), text.parse()]
            .into_iter()
            .flatten()
        {
            assert_eq!(set(&parsed.to_string()), parsed);
        }
        for parsed in [MariaGtidSet::decode(&bytes), text.parse()]
            .into_iter()
            .flatten()
        {
            assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
        let _ = (Gtid::from_event(&bytes), Gtid::from_tagged_event(&bytes));
        let _ = (
            MariaGtidEvent::parse(1, &bytes),
            Xid::from_prepare_event(&bytes),
        );
    }
}
