//! Adds each run that changes a set to that set's history.

mod change_log;
mod draft;
mod historian;

pub(crate) use self::{
    change_log::ChangeLog,
    draft::Draft,
    historian::{Ending, Historian},
};
