//! Wakes a background thread before its time.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Bell {
    has_rung: Mutex<bool>,
    sound: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        *self.has_rung.lock() = true;
        self.sound.notify_one();
    }

    /// Returns whether it has rung since the previous wait.
    pub fn wait(&self, most: Duration) -> bool {
        let mut has_rung = self.has_rung.lock();
        self.sound.wait_while_for(&mut has_rung, |it| !*it, most);
        std::mem::take(&mut has_rung)
    }
}
