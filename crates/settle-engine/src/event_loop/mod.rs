//! Drives a run against a real cluster: makes its requests, feeds it the results, and watches the deadline.

mod executor;
mod main_loop;

pub(crate) use self::{executor::environment, main_loop::EventLoop};
