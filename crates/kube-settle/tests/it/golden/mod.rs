//! Golden tests.

mod api;
mod help;
mod schema;
