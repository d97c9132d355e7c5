//! The globals that scripts see: no files, no bytecode, and nothing shared that they can change.
//!
//! Lua 5.1 has no read-only tables, so a shared table is shown through a *view*: an empty table
//! whose metatable forwards reads and refuses writes. The few library functions that bypass
//! metatables are guarded. The registry maps each view to its table.

use std::ffi::CString;
use std::sync::LazyLock;
use std::time::Instant;

use super::library::{bit, check_output, cjson, cmsgpack, random, redis, register, structs};
use super::lua::{Kind, Native, ONE, Outcome, Return, Slot, Stack};
use super::session::Handle;

/// Those of Lua's own globals that scripts get.
const KEPT: [&str; 18] = [
    "_VERSION",
    "assert",
    "collectgarbage",
    "error",
    "gcinfo",
    "getmetatable",
    "ipairs",
    "rawequal",
    "select",
    "tonumber",
    "tostring",
    "type",
    "xpcall",
    "unpack",
    "rawget",
    "rawset",
    "setmetatable",
    "next",
];

const READ_ONLY: &str = "Attempt to modify a readonly table";
const DELEGATE: Outcome = Ok(Return::Delegate);
/// Lua's matcher recurses once for each repetition or capture in a pattern, without a limit.
const MAX_PATTERN_RECURSION: usize = 2000;

pub struct Sandbox {
    /// The table behind the global view.
    pub globals: Handle,
    /// The far smaller globals of a library that is being loaded.
    pub loading_globals: Handle,
}

impl Sandbox {
    pub fn build(stack: &mut Stack) -> Self {
        let stock = stack.push_globals();
        let globals = stack.push_table(0, 40);
        add_base(stack, stock, globals);
        add_stock_libraries(stack, stock, globals);
        add_own_libraries(stack, globals);
        refuse_missing_names(stack, globals);

        stack.push_copy(globals);
        let view = into_view(stack);
        stack.push_copy(view);
        stack.set_field(globals, "_G");
        stack.set_globals();

        let loading_globals = stack.push_table(0, 2);
        let api = stack.push_table(0, 0);
        redis::add_common(stack, api);
        stack.set_natives(api, register::FUNCTIONS);
        refuse_missing_names(stack, api);
        publish(stack, loading_globals, &["redis", "server"]);
        refuse_missing_names(stack, loading_globals);
        Self {
            loading_globals: stack.keep(),
            globals: stack.keep(),
        }
    }

    /// Points the global view, and so all code, at `globals`.
    pub fn show(stack: &mut Stack, globals: Handle) {
        let view = stack.push_globals();
        if let Some(metatable) = stack.push_metatable(view) {
            stack.push_kept(globals);
            stack.set_field(metatable, "__index");
        }
        stack.truncate(view - 1);
    }
}

fn add_base(stack: &mut Stack, stock: Slot, globals: Slot) {
    for name in KEPT {
        stack.push_field(stock, name);
        stack.set_field(globals, name);
    }
    guard(stack, globals, &["rawget", "next"], see_through_view);
    guard(stack, globals, &["rawset", "setmetatable"], refuse_view);
    guard(stack, globals, &["unpack"], bound_range);
    let natives: [(_, Native); 4] = [
        ("pairs", pairs),
        ("pcall", pcall),
        ("load", load),
        ("loadstring", load_string),
    ];
    stack.set_natives(globals, &natives);

    let registry = stack.push_registry();
    for (name, source) in [("plain next", stock), ("guarded next", globals)] {
        stack.push_field(source, "next");
        stack.set_field(registry, name);
    }
    stack.truncate(registry - 1);
}

fn add_stock_libraries(stack: &mut Stack, stock: Slot, globals: Slot) {
    let table = stack.push_field(stock, "table");
    guard(stack, table, &["insert"], refuse_view);
    publish(stack, globals, &["table"]);

    let math = stack.push_field(stock, "math");
    stack.set_natives(math, random::FUNCTIONS);
    publish(stack, globals, &["math"]);

    let coroutine = stack.push_field(stock, "coroutine");
    guard(stack, coroutine, &["create", "wrap"], check_in);
    publish(stack, globals, &["coroutine"]);

    let string = stack.push_field(stock, "string");
    let matchers = ["match", "gmatch", "gfind", "gsub"];
    guard(stack, string, &matchers, bound_pattern);
    guard(stack, string, &["find"], |stack| match stack.is_true(4) {
        true => DELEGATE,
        false => bound_pattern(stack),
    });
    publish(stack, globals, &["string"]);

    // All strings share a metatable, which leads to the real `string`.
    stack.push_bytes(b"");
    if let Some(metatable) = stack.push_metatable(stack.top()) {
        stack.push_field(globals, "string");
        mask_metatable(stack, metatable);
    }
    stack.truncate(globals);
}

fn add_own_libraries(stack: &mut Stack, globals: Slot) {
    let libraries: [(_, &[(_, Native)]); 5] = [
        ("bit", bit::FUNCTIONS),
        ("cjson", cjson::FUNCTIONS),
        ("cmsgpack", cmsgpack::FUNCTIONS),
        ("struct", structs::FUNCTIONS),
        ("os", &[("clock", clock)]),
    ];
    for (name, functions) in libraries {
        let library = stack.push_table(0, functions.len());
        stack.set_natives(library, functions);
        if name == "cjson" {
            stack.push_null();
            stack.set_field(library, "null");
        }
        publish(stack, globals, &[name]);
    }
    let api = stack.push_table(0, 0);
    redis::add_common(stack, api);
    redis::add_calls(stack, api);
    publish(stack, globals, &["redis", "server"]);
}

fn guard(stack: &mut Stack, table: Slot, names: &[&str], guard: Native) {
    for name in names {
        stack.push_field(table, name);
        stack.push_guard(guard);
        stack.set_field(table, name);
    }
}

/// Pops a table, and stores a view of it under each of `names`.
fn publish(stack: &mut Stack, globals: Slot, names: &[&str]) {
    let view = into_view(stack);
    for name in names {
        stack.push_copy(view);
        stack.set_field(globals, name);
    }
    stack.truncate(view - 1);
}

/// Replaces the table on top by a view of it.
fn into_view(stack: &mut Stack) -> Slot {
    let view = into_bare_view(stack);
    if let Some(metatable) = stack.push_metatable(view) {
        stack.push_copy(view);
        mask_metatable(stack, metatable);
    }
    stack.truncate(view);
    view
}

/// Like [`into_view`], but `getmetatable` of the view gives `false`.
fn into_bare_view(stack: &mut Stack) -> Slot {
    let table = stack.top();
    let view = stack.push_table(0, 0);
    let metatable = stack.push_table(0, 3);
    stack.push_copy(table);
    stack.set_field(metatable, "__index");
    stack.push_native(|_| Err(READ_ONLY.into()));
    stack.set_field(metatable, "__newindex");
    stack.push_boolean(false);
    stack.set_field(metatable, "__metatable");
    stack.set_metatable(view);

    let registry = stack.push_registry();
    stack.push_copy(view);
    stack.push_copy(table);
    assert!(stack.set(registry).is_ok());
    stack.truncate(view);
    stack.replace(table);
    table
}

/// Pops a view, and makes `getmetatable` show a read-only `{ __index = view }` for `metatable`.
fn mask_metatable(stack: &mut Stack, metatable: Slot) {
    let mask = stack.top();
    stack.push_table(0, 1);
    stack.insert(mask);
    stack.set_field(mask, "__index");
    into_bare_view(stack);
    stack.set_field(metatable, "__metatable");
}

fn refuse_missing_names(stack: &mut Stack, table: Slot) {
    let metatable = stack.push_table(0, 1);
    stack.push_native(|stack| {
        let name = String::from_utf8_lossy(stack.bytes_argument(2)?);
        Err(format!("Script attempted to access nonexistent global variable '{name}'").into())
    });
    stack.set_field(metatable, "__index");
    stack.set_metatable(table);
}

/// Whether the first argument is a view. If so, its table is pushed.
fn push_viewed_table(stack: &mut Stack) -> bool {
    let top = stack.top();
    if stack.push_metatable(1).is_none() {
        return false;
    }
    let registry = stack.push_registry();
    stack.push_copy(1);
    let found = stack.get(registry);
    let is_view = stack.kind(1) == Kind::Table && stack.kind(found) == Kind::Table;
    stack.replace(top + 1);
    stack.truncate(top + Slot::from(is_view));
    is_view
}

fn see_through_view(stack: &mut Stack) -> Outcome {
    if push_viewed_table(stack) {
        stack.replace(1);
    }
    DELEGATE
}

fn refuse_view(stack: &mut Stack) -> Outcome {
    match push_viewed_table(stack) {
        true => Err(stack.bare_error(READ_ONLY)),
        false => DELEGATE,
    }
}

/// Only views pay for a guard at each step.
fn pairs(stack: &mut Stack) -> Outcome {
    if stack.kind(1) != Kind::Table {
        return Err(stack.wrong_type(1, Kind::Table));
    }
    let next = match push_viewed_table(stack) {
        true => "guarded next",
        false => "plain next",
    };
    let registry = stack.push_registry();
    stack.push_field(registry, next);
    stack.push_copy(1);
    stack.push_nil();
    Ok(Return::Values(3))
}

/// Keeps `unpack` from overflowing a C `int` when it counts its results.
fn bound_range(stack: &mut Stack) -> Outcome {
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

fn bound_pattern(stack: &mut Stack) -> Outcome {
    let pattern = stack.string(2).unwrap_or_default();
    let recursions = pattern.iter().filter(|byte| b"?*+-()".contains(byte));
    match pattern.len() > MAX_PATTERN_RECURSION && recursions.count() > MAX_PATTERN_RECURSION {
        true => Err("pattern too complex".into()),
        false => DELEGATE,
    }
}

/// Each coroutine counts its own instructions, so a tree of short ones would never be checked.
fn check_in(stack: &mut Stack) -> Outcome {
    match stack.may_continue() {
        true => DELEGATE,
        false => Err("the script was stopped".into()),
    }
}

/// Gives the text of a server error, where Lua's `pcall` would give its table.
fn pcall(stack: &mut Stack) -> Outcome {
    if stack.top() == 0 {
        return Err(stack.bad_argument(1, "value expected"));
    }
    stack.push_boolean(true);
    stack.insert(1);
    if stack.call(2, None) {
        return Ok(Return::Values(stack.top()));
    }
    stack.push_boolean(false);
    stack.replace(1);
    if stack.kind(2) == Kind::Table {
        let text = stack.push_field(2, "err");
        if stack.kind(text) == Kind::String {
            stack.replace(2);
        }
    }
    stack.truncate(2);
    Ok(Return::Values(2))
}

fn load_string(stack: &mut Stack) -> Outcome {
    let source = stack.bytes_argument(1)?.to_vec();
    compile(stack, &source, &source)
}

/// Collects the whole text first: Lua's parser is not safe against code that runs while it reads.
fn load(stack: &mut Stack) -> Outcome {
    if stack.kind(1) != Kind::Function {
        return Err(stack.wrong_type(1, Kind::Function));
    }
    let mut source = Vec::new();
    while stack.may_continue() {
        let piece = stack.push_copy(1);
        if !stack.call(piece, None) {
            return nil_and_error(stack);
        }
        let text = stack.bytes(piece).unwrap_or_default();
        let ended = text.is_empty();
        source.extend_from_slice(text);
        check_output(source.len())?;
        stack.truncate(piece - 1);
        if ended {
            break;
        }
    }
    compile(stack, &source, b"=(load)")
}

fn compile(stack: &mut Stack, source: &[u8], default_name: &[u8]) -> Outcome {
    let name = stack.bytes(2).unwrap_or(default_name);
    let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
    let name = CString::new(name).unwrap_or_default();
    match stack.compile(source, &name) {
        true => ONE,
        false => nil_and_error(stack),
    }
}

fn nil_and_error(stack: &mut Stack) -> Outcome {
    stack.push_nil();
    stack.insert(stack.top() - 1);
    Ok(Return::Values(2))
}

/// Seconds by a steady clock. Process time would count the other threads too.
fn clock(stack: &mut Stack) -> Outcome {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    stack.push_number(START.elapsed().as_secs_f64());
    ONE
}
