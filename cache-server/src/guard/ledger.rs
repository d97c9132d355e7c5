//! One stripe's misses, notices and trials, and the hidden deadlines of the values on probation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::misses::{Answer, Misses};
use super::notices::{Notice, Notices};
use super::trial::{Stroke, Trial, Verdict};
use super::{FILL_MS, KeyId, WINDOW_MS};

/// For the whole server. Stripes share them out.
const MISS_BUCKETS: usize = 1 << 15;
const NOTICES_PER_GENERATION: usize = 112 << 10;
const MOST_CASES: usize = 1 << 20;

/// A key that has been written within W of an invalidation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    pub db: usize,
    pub key: Box<[u8]>,
    /// The invalidation that the trial follows.
    pub serial: u64,
    trial: Trial,
    /// The hidden deadline of the value that is stored, if one is.
    pub deadline: Option<i64>,
    /// Until then, more of a collection may come. If its start is gone, the rest must not be kept.
    building_until: i64,
    pub refused: u32,
}

impl Case {
    fn ends_at(&self) -> i64 {
        (self.trial.invalidated_at + WINDOW_MS).max(self.building_until)
    }
}

/// One unit of work's effect on one key.
pub struct Write<'a> {
    pub id: KeyId,
    pub db: usize,
    pub key: &'a [u8],
    pub stroke: Stroke,
    /// How long its rule's fills usually take at most.
    pub patience_ms: i64,
}

type Timers = BinaryHeap<Reverse<(i64, KeyId)>>;

#[derive(Clone)]
pub struct Ledger {
    pub misses: Misses,
    pub notices: Notices,
    cases: HashMap<KeyId, Case>,
    most_cases: usize,
    /// One for each case, no later than its end.
    endings: Timers,
    /// The deadlines that the valve gave. These are short, so lookups apply them too.
    valve_deadlines: Timers,
}

impl Ledger {
    pub fn new(stripes: usize, now: i64) -> Self {
        Self {
            misses: Misses::new(MISS_BUCKETS.div_ceil(stripes), now),
            notices: Notices::new(NOTICES_PER_GENERATION.div_ceil(stripes)),
            cases: HashMap::default(),
            most_cases: MOST_CASES.div_ceil(stripes),
            endings: Timers::new(),
            valve_deadlines: Timers::new(),
        }
    }

    /// The caller deletes the value.
    pub fn invalidate(&mut self, id: KeyId, mut notice: Notice) {
        notice.doomed = Some(self.misses.doom(id, notice.at, notice.at));
        self.notices.post(id, notice);
        if let Some(case) = self.cases.get_mut(&id) {
            case.deadline = None;
        }
    }

    /// Forgets the deadlines of a database's values, which have all been replaced.
    pub fn forget_values(&mut self, db: usize) {
        let cases = self.cases.values_mut().filter(|case| case.db == db);
        cases.for_each(|case| case.deadline = None);
    }

    pub fn case(&self, id: KeyId) -> Option<&Case> {
        self.cases.get(&id)
    }

    /// Judges a write, given the key's latest invalidation within W. The caller deletes a value
    /// that is refused.
    #[inline]
    pub fn judge(
        &mut self,
        write: &Write,
        notice: Option<&Notice>,
        now: i64,
        digest: impl FnOnce() -> u64,
    ) -> (Verdict, Answer) {
        let has_case = match notice {
            Some(notice) => self.open_case(write, notice, now),
            None => false,
        };
        let answer = self.misses.answer(write.id, now);
        let verdict = match notice {
            Some(_) if has_case => self.try_case(write, answer.open, now, digest),
            // A value that cannot be given a deadline is not kept.
            Some(_) => Verdict::Refused,
            None if self.cases.is_empty() => Verdict::Proven,
            None => self.judge_late(write, answer.open, now),
        };
        (verdict, answer)
    }

    /// Returns false when there is no room for it.
    fn open_case(&mut self, write: &Write, notice: &Notice, now: i64) -> bool {
        let Self { misses, cases, .. } = self;
        let mut trial = || {
            let doomed = notice
                .doomed
                .unwrap_or_else(|| misses.doom(write.id, notice.at, now));
            Trial::new(notice.at, doomed)
        };
        if let Some(case) = cases.get_mut(&write.id) {
            if case.serial < notice.serial {
                case.serial = notice.serial;
                case.trial = trial();
                case.refused = 0;
            }
            return true;
        }
        if cases.len() >= self.most_cases {
            return false;
        }
        let case = Case {
            db: write.db,
            key: write.key.into(),
            serial: notice.serial,
            trial: trial(),
            deadline: None,
            building_until: 0,
            refused: 0,
        };
        self.endings.push(Reverse((case.ends_at(), write.id)));
        cases.insert(write.id, case);
        true
    }

    fn try_case(
        &mut self,
        write: &Write,
        open: u16,
        now: i64,
        digest: impl FnOnce() -> u64,
    ) -> Verdict {
        let case = self.cases.get_mut(&write.id).expect("it was just opened");
        let is_remnant =
            write.stroke == Stroke::Foundation && open == 0 && now < case.building_until;
        let verdict = match is_remnant {
            true => Verdict::Refused,
            false => case
                .trial
                .judge(now, write.stroke, open, write.patience_ms, digest),
        };
        if write.stroke != Stroke::Whole {
            case.building_until = now + FILL_MS;
        }
        let probation_ends = case.trial.invalidated_at + WINDOW_MS;
        case.deadline = match verdict {
            Verdict::Proven if write.stroke != Stroke::Extension => Some(probation_ends),
            Verdict::Proven | Verdict::Inherited => case.deadline.or(Some(probation_ends)),
            Verdict::Kept(until)
                if case
                    .deadline
                    .is_some_and(|it| now < it && it <= until.min(probation_ends - 1)) =>
            {
                case.deadline
            }
            Verdict::Kept(until) => {
                let deadline = until.min(probation_ends);
                self.valve_deadlines.push(Reverse((deadline, write.id)));
                Some(deadline)
            }
            Verdict::Refused => {
                case.refused += 1;
                None
            }
        };
        verdict
    }

    /// After W, a case lasts only to absorb the rest of a collection that lost its start.
    fn judge_late(&mut self, write: &Write, open: u16, now: i64) -> Verdict {
        let Some(case) = self.cases.get_mut(&write.id) else {
            return Verdict::Proven;
        };
        let is_overdue = now >= case.trial.invalidated_at + 2 * WINDOW_MS;
        let is_remnant =
            write.stroke == Stroke::Foundation && open == 0 && now < case.building_until;
        if is_remnant && !is_overdue {
            case.building_until = now + FILL_MS;
            return Verdict::Refused;
        }
        if write.stroke == Stroke::Extension && case.deadline.is_some() {
            case.building_until = now + FILL_MS;
            return Verdict::Inherited;
        }
        case.deadline = None;
        case.building_until = 0;
        Verdict::Proven
    }

    /// From when a lookup must mind the hidden deadlines.
    pub fn next_valve_deadline(&self) -> i64 {
        self.valve_deadlines
            .peek()
            .map_or(i64::MAX, |Reverse((at, _))| *at)
    }

    /// Whether the key's value has reached its hidden deadline. If so, the caller deletes it.
    fn take_if_due(&mut self, id: KeyId, now: i64) -> bool {
        let case = self.cases.get_mut(&id);
        case.is_some_and(|case| case.deadline.take_if(|deadline| *deadline <= now).is_some())
    }

    /// Takes one timer that has run out, and calls `delete` if that ends a value. Returns false
    /// when none has.
    pub fn run_timer(&mut self, now: i64, delete: impl FnOnce(usize, &[u8])) -> bool {
        let has_run_out =
            |timers: &Timers| timers.peek().is_some_and(|Reverse((at, _))| *at <= now);
        let is_ending = !has_run_out(&self.valve_deadlines);
        let timers = if is_ending {
            &mut self.endings
        } else {
            &mut self.valve_deadlines
        };
        let Some(Reverse((_, id))) = has_run_out(timers).then(|| timers.pop()).flatten() else {
            return false;
        };
        let is_due = self.take_if_due(id, now);
        let Some(case) = self.cases.get(&id) else {
            return true;
        };
        if is_due {
            delete(case.db, &case.key);
        }
        if is_ending && now < case.ends_at() {
            let next = case.deadline.unwrap_or(i64::MAX).min(case.ends_at());
            self.endings.push(Reverse((next, id)));
        } else if is_ending {
            self.cases.remove(&id);
            if self.cases.is_empty() {
                (self.cases, self.endings) = Default::default();
            }
        }
        true
    }
}
