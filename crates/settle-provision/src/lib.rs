//! Runs provisioning steps exactly once, on this machine or over SSH.
//!
//! Nothing is installed on a machine. Each request consists of `machine.sh` and a call to one of its
//! functions, sent to `sh` on standard input, so no value ever becomes an argument of a process. This crate
//! decides what to do from a [`MachineSnapshot`]. The script then takes the step's lock, checks that the
//! journal is still as it was in the snapshot, runs the step and records it. It needs nothing more from
//! Settle meanwhile, so a kill or a dropped connection loses no step.

mod guard;
mod journal;
mod machine;
mod provisioner;
mod script;
mod ssh;
mod task;

pub use guard::Guard;
pub use journal::{EntryState, JournalEntry, MachineSnapshot};
pub use machine::{Machine, STATE_DIR};
pub use provisioner::Provisioner;
pub use task::Task;
