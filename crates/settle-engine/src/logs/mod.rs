//! Shows the logs of a run's pods as they come.

mod task;
mod tracker;

pub(crate) use self::{
    task::{Container, LogTask},
    tracker::{LogSource, LogTracker},
};
