//! Renders the event stream as a live view on a terminal, as plain lines in a log, or as JSON.
//!
//! Progress goes to standard error, and results go to standard output. Text from files and clusters passes through
//! [`settle_core::text::printable`] on its way to either.

pub(super) mod changes;
mod error;
mod github;
pub(super) mod history;
pub(super) mod junit;
mod line;
mod live;
pub(super) mod markdown;
mod options;
pub(super) mod plan;
mod printer;
mod prompt;
mod queue;
mod routine;
mod run_state;
mod streams;
mod summary;

pub(super) use self::{
    live::result_amid_progress,
    options::OutputOptions,
    printer::reporter,
    prompt::ask,
    queue::{flush, flush_unless_stuck},
    streams::{LogWriter, is_result_lost, queue_result as result},
};
