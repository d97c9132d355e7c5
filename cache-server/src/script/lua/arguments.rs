//! Checks on the arguments of a native function, with Lua's own wording.

use super::{Kind, Native, Raise, Slot, Stack};

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "no value",
            Self::Nil => "nil",
            Self::Boolean => "boolean",
            Self::Null => "userdata",
            Self::Number => "number",
            Self::String => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
        }
    }
}

impl Stack<'_, '_> {
    /// An error without a source and line, like those that Lua's core raises inside a C function.
    pub fn bare_error(&mut self, text: &str) -> Raise {
        self.push_bytes(text.as_bytes());
        Raise::Top
    }

    pub fn bad_argument(&self, slot: Slot, problem: &str) -> Raise {
        let name = self.function_name().unwrap_or_else(|| "?".to_owned());
        format!("bad argument #{slot} to '{name}' ({problem})").into()
    }

    pub fn wrong_type(&self, slot: Slot, wanted: Kind) -> Raise {
        let wanted = wanted.name();
        let got = self.kind(slot).name();
        self.bad_argument(slot, &format!("{wanted} expected, got {got}"))
    }

    pub fn expect_one_argument(&self) -> Result<(), Raise> {
        match self.top() {
            1 => Ok(()),
            _ => Err(self.bad_argument(1, "expected 1 argument")),
        }
    }

    /// A table's key as an index of an array, if it is a whole number from 1 up.
    pub fn array_index(&self, key: Slot) -> Option<i32> {
        let number = (self.kind(key) == Kind::Number).then(|| self.number(key))??;
        (number >= 1.0 && number.fract() == 0.0).then_some(number as i32)
    }

    pub fn is_given(&self, slot: Slot) -> bool {
        !matches!(self.kind(slot), Kind::Absent | Kind::Nil)
    }

    pub fn number_argument(&self, slot: Slot) -> Result<f64, Raise> {
        let number = self.number(slot);
        number.ok_or_else(|| self.wrong_type(slot, Kind::Number))
    }

    pub fn integer_argument_or(&self, slot: Slot, default: i64) -> Result<i64, Raise> {
        match self.is_given(slot) {
            true => Ok(self.number_argument(slot)? as i64),
            false => Ok(default),
        }
    }

    pub fn bytes_argument(&self, slot: Slot) -> Result<&[u8], Raise> {
        let bytes = self.bytes(slot);
        bytes.ok_or_else(|| self.wrong_type(slot, Kind::String))
    }

    pub fn set_natives(&mut self, table: Slot, natives: &[(&str, Native)]) {
        for (name, native) in natives {
            self.push_native(*native);
            self.set_field(table, name);
        }
    }
}
