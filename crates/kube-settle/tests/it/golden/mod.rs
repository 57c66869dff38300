//! Golden tests.

mod api;
mod events;
mod help;
mod schema;
