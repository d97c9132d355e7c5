use super::*;

/// In order.
type Model = Vec<(f64, Vec<u8>)>;

fn random_score(rng: &mut Rng, spread: i64) -> f64 {
    match rng.u8(..20) {
        _ if spread == 0 => 0.0,
        0 => [f64::INFINITY, f64::NEG_INFINITY, 2f64.powi(63), -1e300][rng.usize(..4)],
        1..8 => rng.i64(-spread..spread) as f64 / 8.0,
        _ => rng.i64(-spread..spread) as f64,
    }
}

#[test]
fn a_sorted_set_behaves_as_a_sorted_vector() {
    for_each_seed(|rng| {
        for (universe, spread) in [(40, 5), (400, 0), (2500, 1000)] {
            let (mut set, mut model) = (SortedSet::default(), Model::new());
            let steps = 3 * universe;
            for step in 0..steps {
                let member = text(rng.usize(..universe));
                let rank = model.iter().position(|(_, held)| *held == member);
                assert_eq!(set.rank(&member), rank.map(|rank| (rank, model[rank].0)));
                if should_add(rng, step, steps) {
                    let entry = (random_score(rng, spread), member);
                    let old = rank.map(|rank| model.remove(rank).0);
                    assert_eq!(set.insert(&entry.1, entry.0, &Limits::default()), old);
                    model.insert(model.partition_point(|held| *held < entry), entry);
                } else if rng.u8(..30) == 0 {
                    let ranks = random_range(rng, model.len(), 70);
                    set.remove_range(ranks.clone());
                    model.drain(ranks);
                } else {
                    assert_eq!(set.remove(&member), rank.is_some());
                    rank.map(|rank| model.remove(rank));
                }
                assert_eq!(set.len(), model.len());
                if step % 1700 == 50 {
                    set = SortedSet::from_ordered(
                        &set.iter().collect::<Vec<_>>(),
                        &Limits::default(),
                    );
                }
                if step % 20 == 0 {
                    compare(rng, &set, &model, spread);
                }
            }
        }
    });
}

fn compare(rng: &mut Rng, set: &SortedSet, model: &Model, spread: i64) {
    let (ranks, direction) = (random_range(rng, model.len(), 150), random_direction(rng));
    let walked = set.range(ranks.clone(), direction);
    let walked = walked.map(|(member, score)| (score, member.to_vec()));
    assert!(walked.eq(in_direction(&model[ranks], direction)));

    let score = random_score(rng, spread);
    let tied = set.ranks_between(Cut::BelowScore(score), Cut::AboveScore(score));
    assert_eq!(tied.start, model.partition_point(|held| held.0 < score));
    assert_eq!(tied.end, model.partition_point(|held| held.0 <= score));
    if spread == 0 {
        let member = text(rng.usize(..400));
        let tied = set.ranks_between(Cut::BelowMember(&member), Cut::AboveMember(&member));
        assert_eq!(tied.start, model.partition_point(|held| held.1 < member));
        assert_eq!(tied.end, model.partition_point(|held| held.1 <= member));
    }
}

#[test]
fn a_sorted_set_serves_as_a_queue_of_long_members() {
    let mut set = SortedSet::default();
    let member = |number: usize| format!("{number:x<width$}", width = number % 5 * 900);
    for number in 0..1500 {
        set.insert(member(number).as_bytes(), number as f64, &Limits::default());
    }
    for number in 0..1500 {
        assert_eq!(*set.iter().next().unwrap().0, *member(number).as_bytes());
        set.remove_range(0..1);
    }
    assert!(set.is_empty());
}
