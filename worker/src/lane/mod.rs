//! The lanes of the log that are this worker's.
//!
//! A [`reader`] takes each topic's messages. Each lane's [`keeper`] holds its offset back until their
//! work is done, tells by a node's [`marker`] what that has missed, and has it [`replay`]ed.

mod assignment;
mod keeper;
mod marker;
mod reader;
mod replay;

pub use assignment::Assignment;
pub use reader::TopicReader;
