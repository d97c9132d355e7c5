//! `cjson`: JSON, with Lua CJSON 2.1's interface, settings and leniency.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use crate::script::lua::{Kind, Native, ONE, Outcome, Raise, Return, Slot, Stack};
use crate::script::session::{InvalidNumbers, JsonSettings};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("encode", encode::encode),
    ("decode", decode::decode),
    ("encode_sparse_array", sparse_array),
    ("encode_invalid_numbers", invalid_numbers),
    ("encode_max_depth", |stack| {
        integer(stack, 1, 1..=i32::MAX, |json| &mut json.encode_depth)
    }),
    ("decode_max_depth", |stack| {
        integer(stack, 1, 1..=i32::MAX, |json| &mut json.decode_depth)
    }),
    ("encode_number_precision", |stack| {
        integer(stack, 1, 1..=14, |json| &mut json.precision)
    }),
    ("encode_keep_buffer", |stack| {
        switch(stack, |json| &mut json.keep_buffer)
    }),
    ("decode_invalid_numbers", |stack| {
        switch(stack, |json| &mut json.decode_invalid)
    }),
];

/// Sets a setting if `slot` holds a value, and gives the setting in any case.
fn integer(
    stack: &mut Stack,
    slot: Slot,
    range: RangeInclusive<i32>,
    setting: fn(&mut JsonSettings) -> &mut i32,
) -> Outcome {
    let mut session = stack.session.borrow_mut();
    let setting = setting(&mut session.json);
    let value = stack.integer_argument_or(slot, (*setting).into())?;
    let value = i32::try_from(value).ok();
    *setting = value.filter(|value| range.contains(value)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        stack.bad_argument(slot, &format!("expected integer between {low} and {high}"))
    })?;
    stack.push_number(*setting);
    ONE
}

fn given_switch(stack: &Stack) -> Result<Option<bool>, Raise> {
    match stack.kind(1) {
        Kind::Absent | Kind::Nil => Ok(None),
        Kind::Boolean => Ok(Some(stack.is_true(1))),
        _ => match stack.bytes_argument(1)? {
            b"on" => Ok(Some(true)),
            b"off" => Ok(Some(false)),
            other => {
                let problem = format!("invalid option '{}'", other.escape_ascii());
                Err(stack.bad_argument(1, &problem))
            }
        },
    }
}

fn switch(stack: &mut Stack, setting: fn(&mut JsonSettings) -> &mut bool) -> Outcome {
    let mut session = stack.session.borrow_mut();
    let setting = setting(&mut session.json);
    *setting = given_switch(stack)?.unwrap_or(*setting);
    stack.push_boolean(*setting);
    ONE
}

fn sparse_array(stack: &mut Stack) -> Outcome {
    while stack.top() < 3 {
        stack.push_nil();
    }
    switch(stack, |json| &mut json.convert_sparse)?;
    integer(stack, 2, 0..=i32::MAX, |json| &mut json.sparse_ratio)?;
    integer(stack, 3, 0..=i32::MAX, |json| &mut json.sparse_safe)?;
    Ok(Return::Values(3))
}

fn invalid_numbers(stack: &mut Stack) -> Outcome {
    let setting = &mut stack.session.borrow_mut().json.encode_invalid;
    *setting = match stack.string(1) {
        Some(b"null") => InvalidNumbers::Null,
        _ => match given_switch(stack)? {
            Some(true) => InvalidNumbers::Printed,
            Some(false) => InvalidNumbers::Refused,
            None => *setting,
        },
    };
    match *setting {
        InvalidNumbers::Null => stack.push_bytes(b"null"),
        other => stack.push_boolean(other == InvalidNumbers::Printed),
    }
    ONE
}
