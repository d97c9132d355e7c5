//! `math.random` as POSIX's `lrand48`, so that a seed gives the sequence that it gives in Redis.

use crate::script::lua::{NOTHING, Native, ONE, Outcome, Stack};

pub const FUNCTIONS: &[(&str, Native)] = &[("random", random), ("randomseed", seed)];

fn random(stack: &mut Stack) -> Outcome {
    let fraction = next_fraction(&mut stack.session.borrow_mut().random);
    let bound = |slot| stack.number_argument(slot).map(f64::trunc);
    let (low, high) = match stack.top() {
        0 => {
            stack.push_number(fraction);
            return ONE;
        }
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err("wrong number of arguments".into()),
    };
    if low > high {
        return Err(stack.bad_argument(stack.top(), "interval is empty"));
    }
    stack.push_number((fraction * (high - low + 1.0)).floor() + low);
    ONE
}

fn next_fraction(state: &mut Option<u64>) -> f64 {
    const RANGE: u64 = i32::MAX as u64;
    let state = state.get_or_insert_with(|| fastrand::u64(..));
    *state = state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(11) & ((1 << 48) - 1);
    ((*state >> 17) % RANGE) as f64 / RANGE as f64
}

fn seed(stack: &mut Stack) -> Outcome {
    let seed = stack.number_argument(1)? as i64 as u32;
    stack.session.borrow_mut().random = Some(u64::from(seed) << 16 | 0x330E);
    NOTHING
}
