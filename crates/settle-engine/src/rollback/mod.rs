//! Takes a set back to an earlier revision. That is an ordinary apply of the stored content, which renders nothing.

mod exceptions;
mod operations;
mod restoration;
mod scope;

pub(crate) use self::operations::{after_failure, on_request};
