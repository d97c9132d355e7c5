//! `register_function`, which a library calls while FUNCTION LOAD runs it.

use super::redis::server_error;
use crate::script::lua::{Kind, NOTHING, Native, Outcome, Slot, Stack};
use crate::script::session::{Function, ScriptFlags};

pub const FUNCTIONS: &[(&str, Native)] = &[("register_function", register_function)];

type Checked<T> = Result<T, &'static str>;

/// Checks the name of a library or of a function.
pub fn valid_name(name: &[u8]) -> Checked<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    match !name.is_empty() && name.iter().all(is_plain) {
        true => Ok(String::from_utf8_lossy(name).into()),
        false => Err(
            "Library names can only contain letters, numbers, or underscores(_) \
                      and must be at least one character long",
        ),
    }
}

fn register_function(stack: &mut Stack) -> Outcome {
    match register(stack) {
        Ok(()) => NOTHING,
        Err(problem) => Err(server_error(stack, &format!("ERR {problem}"))),
    }
}

/// What a call declares. The callback is left on top of the stack.
#[derive(Default)]
struct Declaration {
    name: Option<Vec<u8>>,
    description: Option<Vec<u8>>,
    flags: ScriptFlags,
}

fn register(stack: &mut Stack) -> Checked<()> {
    let mut session = stack.session.borrow_mut();
    let loading = session.loading.as_mut();
    let loading =
        loading.ok_or("server.register_function can only be called on FUNCTION LOAD command")?;
    let declared = match stack.top() {
        1 => named_arguments(stack)?,
        2 => positional_arguments(stack)?,
        _ => return Err("wrong number of arguments to server.register_function"),
    };
    let name = declared.name;
    let name = name.ok_or("server.register_function must get a function name argument")?;
    if stack.kind(stack.top()) != Kind::Function {
        return Err("server.register_function must get a callback argument");
    }
    let name = valid_name(&name)?;
    let mut known = loading.registered.iter();
    if known.any(|function| function.name.eq_ignore_ascii_case(&name)) {
        return Err("Function already exists in the library");
    }
    loading.registered.push(Function {
        name,
        description: declared.description,
        flags: declared.flags,
        callback: stack.keep(),
    });
    Ok(())
}

fn positional_arguments(stack: &Stack) -> Checked<Declaration> {
    let name = stack.bytes(1);
    let name = name.ok_or("first argument to server.register_function must be a string")?;
    if stack.kind(2) != Kind::Function {
        return Err("second argument to server.register_function must be a function");
    }
    Ok(Declaration {
        name: Some(name.to_vec()),
        ..Declaration::default()
    })
}

fn named_arguments(stack: &mut Stack) -> Checked<Declaration> {
    if stack.kind(1) != Kind::Table {
        return Err(
            "calling server.register_function with a single argument is only \
                    applicable to Lua table (representing named arguments).",
        );
    }
    let mut declared = Declaration::default();
    stack.push_nil();
    stack.for_each(1, |stack, key, value| {
        let text = |problem| stack.bytes(value).map(<[u8]>::to_vec).ok_or(problem);
        let key = stack.string(key).map(<[u8]>::to_ascii_lowercase);
        match key.as_deref().unwrap_or_default() {
            b"function_name" => {
                declared.name = Some(text(
                    "function_name argument given to server.register_function must be a string",
                )?);
            }
            b"description" => {
                declared.description = Some(text(
                    "description argument given to server.register_function must be a string",
                )?);
            }
            b"callback" if stack.kind(value) == Kind::Function => stack.replace(2),
            b"callback" => {
                Err("callback argument given to server.register_function must be a function")?;
            }
            b"flags" => declared.flags = flags(stack, value)?,
            _ => return Err("unknown argument given to server.register_function"),
        }
        Ok(true)
    })?;
    Ok(declared)
}

fn flags(stack: &mut Stack, list: Slot) -> Checked<ScriptFlags> {
    if stack.kind(list) != Kind::Table {
        return Err(
            "flags argument to server.register_function must be a table \
                    representing function flags",
        );
    }
    let mut flags = ScriptFlags::empty();
    stack.for_each::<&str>(list, |stack, _, name| {
        let flag = stack.string(name).and_then(ScriptFlags::named);
        flags |= flag.ok_or("unknown flag given")?;
        Ok(true)
    })?;
    Ok(flags)
}
