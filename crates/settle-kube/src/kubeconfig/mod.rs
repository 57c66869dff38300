//! Finds a cluster's address and credentials in the same places as kubectl does, and reads them by the same rules.

mod entries;
mod files;
mod options;

pub(crate) use self::entries::{Cluster, Exec, InteractiveMode, Target, User};
pub use self::options::{KubeconfigOptions, Overrides};
