//! What makes a new revision of a release.

use std::fmt;

/// How a revision comes about. `Display` gives the words of `helm history` for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Install,
    Upgrade,
    Rollback { to: u64 },
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Install => f.write_str("Install"),
            Self::Upgrade => f.write_str("Upgrade"),
            Self::Rollback { to } => write!(f, "Rollback to {to}"),
        }
    }
}
