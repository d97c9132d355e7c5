//! How a function written in Rust returns to Lua.

pub type Outcome = Result<Return, Raise>;

pub enum Return {
    /// This many values from the top of the stack.
    Values(i32),
    /// Whatever the function given to `Stack::push_guard` makes of the arguments.
    Delegate,
}

pub const ONE: Outcome = Ok(Return::Values(1));

pub const NOTHING: Outcome = Ok(Return::Values(0));
pub const DELEGATE: Outcome = Ok(Return::Delegate);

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
