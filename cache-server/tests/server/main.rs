//! The server, in this process, through its sockets.

mod command_table;
mod concurrency;
mod connections;
mod fixture;
mod invalidation;
mod memory;
mod wire;
