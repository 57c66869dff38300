//! The `settle` command, which parses arguments, calls the library and prints. It is no part of the library's API.
//!
//! The modules are listed in order. Each imports only from those above it.

mod args;

mod environment;
mod logging;

mod print;
mod requests;
mod signals;
mod watchdog;

mod commands;

mod program;

pub use self::program::main;
