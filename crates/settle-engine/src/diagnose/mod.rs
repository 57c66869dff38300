//! Finds out why an object is not ready, while the run waits and when it fails.
//!
//! The rules that lead from a workload to a cause are in [`settle_core::diagnosis`]. This module decides when to apply
//! them, fetches the logs that they point to, and writes the folder of `--diagnostics`.

mod diagnoser;
mod evidence;
pub(crate) mod folder;
mod lookup;

pub(crate) use self::{
    diagnoser::{Diagnoser, MAX_DIAGNOSED, UnreadyObject},
    evidence::{DiagnosisResult, EvidenceRequest},
};
