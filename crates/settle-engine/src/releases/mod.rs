//! Keeps Helm's records of the releases that a run applies or removes.

mod leaving;
mod recorder;

pub(crate) use self::{leaving::LeavingRelease, recorder::Recorder};
