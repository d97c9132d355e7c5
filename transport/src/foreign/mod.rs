//! Topics that another tool writes. One process at a time reads them all, and the others stand by.

mod fetcher;
mod group;
mod reader;
mod seat;
mod survey;
mod topics;

pub use fetcher::ForeignMessage;
pub use group::ForeignGroup;
pub use reader::{ForeignBatch, ForeignReader};
pub use topics::ForeignTopics;
