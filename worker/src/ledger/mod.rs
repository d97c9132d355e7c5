//! What is finished and what is owed, for one lane of the log.

mod account;
mod progress;
mod standing;

pub use account::{Account, Debt, Owed};
pub use progress::{Hold, Holds, Progress, Ticket};
pub use standing::{Standing, standing};
