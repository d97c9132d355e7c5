//! Keeps Lua's own functions from crashing the server or outlasting a kill.

use crate::script::lua::{DELEGATE, Outcome, Stack};

/// Lua's matcher recurses once for each repetition or capture in a pattern, without a limit.
const MAX_PATTERN_RECURSION: usize = 2000;

/// Keeps `unpack` from overflowing a C `int` when it counts its results.
pub fn bound_range(stack: &mut Stack) -> Outcome {
    const BOUND: f64 = (1 << 29) as f64;
    let is_wild = |slot| {
        stack
            .number(slot)
            .is_some_and(|index| !(-BOUND..BOUND).contains(&index))
    };
    match is_wild(2) || is_wild(3) {
        true => Err("too many results to unpack".into()),
        false => DELEGATE,
    }
}

pub fn bound_pattern(stack: &mut Stack) -> Outcome {
    let pattern = stack.string(2).unwrap_or_default();
    let recursions = pattern.iter().filter(|byte| b"?*+-()".contains(byte));
    match pattern.len() > MAX_PATTERN_RECURSION && recursions.count() > MAX_PATTERN_RECURSION {
        true => Err("pattern too complex".into()),
        false => DELEGATE,
    }
}

/// Each coroutine counts its own instructions, so a tree of short ones would never be checked.
pub fn check_in(stack: &mut Stack) -> Outcome {
    match stack.may_continue() {
        true => DELEGATE,
        false => Err("the script was stopped".into()),
    }
}
