//! The decoder against the binlog files of real servers, with SELECT as the oracle.

mod allocation;
mod charsets;
mod fuzz;
mod images;
mod types;
