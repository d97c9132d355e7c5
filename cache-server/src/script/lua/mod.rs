//! A safe face on Lua 5.1's C interface. All of scripting's `unsafe` is in this module.
//!
//! It uses the raw interface because scripts must see errors as plain strings and tables, which
//! mlua's wrappers do not give, and because those wrappers pay for a protected call per value.
//!
//! Lua reports errors by `longjmp`, which must never cross a Rust frame that owns anything. Three
//! rules see to that:
//!
//! 1. [`Stack`] offers only raw operations, which run no metamethod, and protected calls.
//! 2. The allocator refuses memory only while Lua's own code runs. Rust code may overshoot the
//!    limit, and finds out from [`Stack::reserve`].
//! 3. A [`Native`] returns its error. The trampoline raises it, after the Rust frames are gone.
#![allow(unsafe_code)]

mod arguments;
mod stack;

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use mlua::ffi::{self, lua_State};

use super::session::Session;
pub use stack::{Kind, Slot, Stack};

/// The most that one interpreter may hold, and the longest text that a script may produce.
pub const MEMORY_LIMIT: usize = 1 << 30;
const INSTRUCTIONS_PER_CHECK: c_int = 50_000;
const ALIGNMENT: usize = 8;

/// A Lua function written in Rust. Its arguments are the slots from 1 up.
pub type Native = fn(&mut Stack) -> Outcome;
pub type Outcome = Result<Return, Raise>;

pub enum Return {
    /// This many values from the top of the stack.
    Values(i32),
    /// Whatever the function given to [`Stack::push_guard`] makes of the arguments.
    Delegate,
}

pub const ONE: Outcome = Ok(Return::Values(1));
pub const NOTHING: Outcome = Ok(Return::Values(0));

/// A Lua error.
pub enum Raise {
    /// Text, after the caller's source and line.
    Message(String),
    /// The value on top of the stack.
    Top,
}

impl<T: Into<String>> From<T> for Raise {
    fn from(message: T) -> Self {
        Self::Message(message.into())
    }
}

/// What the allocator and the callbacks share.
struct Ledger {
    used: Cell<usize>,
    limit: Cell<usize>,
    lua_is_running: Cell<bool>,
    /// The `RefCell<Session>` of the current [`Lua::enter`].
    session: Cell<*const c_void>,
}

impl Ledger {
    /// # Safety
    /// `state` must belong to a [`Lua`] that outlives the result.
    unsafe fn of<'a>(state: *mut lua_State) -> &'a Self {
        let mut ledger = ptr::null_mut();
        // SAFETY: `Lua::new` gave the allocator this ledger.
        unsafe {
            ffi::lua_getallocf(state, &mut ledger);
            &*ledger.cast()
        }
    }
}

/// An interpreter with the base, table, string and math libraries.
pub struct Lua {
    state: *mut lua_State,
    ledger: *mut Ledger,
}

// SAFETY: the interpreter is tied to no thread, and is reached only through `&mut self`.
unsafe impl Send for Lua {}

impl Lua {
    pub fn new() -> Self {
        let ledger = Box::into_raw(Box::new(Ledger {
            used: Cell::new(0),
            limit: Cell::new(MEMORY_LIMIT),
            lua_is_running: Cell::new(false),
            session: Cell::new(ptr::null()),
        }));
        let libraries: [ffi::lua_CFunction; 4] = [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
        ];
        // SAFETY: the allocator does not fail here, and opening a library fails in no other way.
        unsafe {
            let state = ffi::lua_newstate(allocate, ledger.cast());
            for open in libraries {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            Self { state, ledger }
        }
    }

    pub fn used_bytes(&self) -> usize {
        // SAFETY: the ledger lives until `drop`.
        unsafe { (*self.ledger).used.get() }
    }

    /// Gives `work` an empty stack. Whatever Lua code it calls runs within `session`.
    pub fn enter<'a, 's, T>(
        &mut self,
        session: &'a RefCell<Session<'s>>,
        work: impl FnOnce(&mut Stack<'a, 's>) -> T,
    ) -> T {
        // SAFETY: Lua code runs only inside `work`, while the session is borrowed.
        unsafe {
            let ledger = &*self.ledger;
            ledger.session.set(ptr::from_ref(session).cast());
            ledger.limit.set(MEMORY_LIMIT);
            ffi::lua_settop(self.state, 0);
            check_every(self.state, INSTRUCTIONS_PER_CHECK);
            let result = work(&mut Stack::new(self.state, ledger, session));
            ffi::lua_settop(self.state, 0);
            result
        }
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: nothing uses either pointer afterwards, and there are no finalizers to run.
        unsafe {
            ffi::lua_close(self.state);
            drop(Box::from_raw(self.ledger));
        }
    }
}

unsafe extern "C" fn allocate(
    ledger: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    new_size: usize,
) -> *mut c_void {
    let layout = |size| Layout::from_size_align(size, ALIGNMENT);
    // SAFETY: Lua passes back the ledger, and each block with the size that it was given.
    let ledger = unsafe { &*ledger.cast::<Ledger>() };
    let used = (ledger.used.get() - old_size).saturating_add(new_size);
    let refused = new_size > old_size && used > ledger.limit.get() && ledger.lua_is_running.get();
    let (Ok(old), Ok(new), false) = (layout(old_size), layout(new_size), refused) else {
        return ptr::null_mut();
    };
    ledger.used.set(used);
    // SAFETY: as above, and no allocation has size zero.
    let moved = unsafe {
        match (block.is_null(), new_size) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), old);
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(new),
            (false, _) => alloc::realloc(block.cast(), old, new_size),
        }
    };
    if moved.is_null() {
        alloc::handle_alloc_error(new);
    }
    moved.cast()
}

/// The stack of a callback.
///
/// # Safety
/// Lua must be calling back on `state`, within [`Lua::enter`].
unsafe fn callback_stack<'a>(state: *mut lua_State) -> Stack<'a, 'a> {
    // SAFETY: `enter` set the session, which outlives every callback.
    unsafe {
        let ledger = Ledger::of(state);
        Stack::new(state, ledger, &*ledger.session.get().cast())
    }
}

/// The C function behind every [`Native`], which is its first upvalue.
unsafe extern "C-unwind" fn trampoline(state: *mut lua_State) -> c_int {
    // SAFETY: `Stack::push_closure` made the upvalues. This frame owns nothing by the time that
    // it raises or delegates.
    unsafe {
        let native = ffi::lua_touserdata(state, ffi::lua_upvalueindex(1));
        let native = std::mem::transmute::<*mut c_void, Native>(native);
        match run_native(&mut callback_stack(state), native) {
            Some(Return::Values(count)) => count,
            Some(Return::Delegate) => ffi::lua_tocfunction(state, ffi::lua_upvalueindex(2))
                .map_or(0, |original| original(state)),
            None => ffi::lua_error(state),
        }
    }
}

/// Gives `None` with the error on the stack if `native` fails.
fn run_native(stack: &mut Stack, native: Native) -> Option<Return> {
    stack.ledger.lua_is_running.set(false);
    let run = AssertUnwindSafe(|| stack.check_memory().and_then(|()| native(stack)));
    let result = match catch_unwind(run).unwrap_or_else(|_| Err("internal error".into())) {
        Ok(Return::Values(count)) => Some(Return::Values(count.min(stack.top()))),
        Ok(Return::Delegate) => Some(Return::Delegate),
        Err(Raise::Top) if stack.top() > 0 => None,
        Err(Raise::Top) => Some(Return::Values(0)),
        Err(Raise::Message(message)) => {
            let place = stack.place(1).map(|place| format!("{place}: "));
            stack.truncate(0);
            stack.push_bytes((place.unwrap_or_default() + &message).as_bytes());
            None
        }
    };
    stack.ledger.lua_is_running.set(true);
    result
}

unsafe fn check_every(state: *mut lua_State, instructions: c_int) {
    // SAFETY: the caller vouches for `state`.
    unsafe { ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, instructions) };
}

/// Stops a script that the host no longer wants.
///
/// It does so by a failed allocation, the one error for which Lua runs no `xpcall` handler: hooks
/// are off inside such a handler, so it could loop for ever. Failing again at every instruction
/// gets past `pcall`.
unsafe extern "C-unwind" fn hook(state: *mut lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: a hook is a callback, and this frame owns nothing when the allocation fails.
    unsafe {
        let stack = callback_stack(state);
        if !stack.may_continue() {
            stack.ledger.limit.set(0);
            check_every(state, 1);
            ffi::lua_newuserdata(state, 1);
        }
    }
}
