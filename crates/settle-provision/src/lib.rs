//! Runs provisioning steps exactly once, on this machine or over SSH.
//!
//! Nothing is installed on a machine. Each request is `machine.sh` and a call into it, sent to `sh` on standard
//! input, so no value ever becomes an argument of a process. What to do is decided here, from a [`Survey`]. The
//! script then takes the step's lock, makes sure that the journal is still as it was seen, runs the step and
//! records it. It needs nothing more from us meanwhile, so a kill or a dropped connection loses no step.

mod guard;
mod journal;
mod machine;
mod run;
mod ssh;
mod task;

pub use guard::Guard;
pub use journal::{EntryState, JournalEntry, MachineSnapshot};
pub use machine::{Machine, STATE_DIR};
pub use run::Provisioner;
pub use task::Task;
