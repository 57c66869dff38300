//! The flags that only a cluster file uses, in a request that may turn out to have none.

use settle_core::{Error, Result, event::Reporter};

#[derive(Debug, Clone, Default)]
pub(crate) struct StrayFlags {
    pub(crate) has_environment: bool,
    pub(crate) is_locked: bool,
    /// The names of the variables of `--set`.
    pub(crate) variables: Vec<String>,
}

impl StrayFlags {
    /// Call this once the input is known not to be a cluster file. To ignore `--env` would be to use the wrong cluster.
    pub(crate) fn check(&self, reporter: &Reporter) -> Result<()> {
        if self.has_environment {
            return Err(
                Error::input("--env is only for a cluster file").hint("choose a cluster with --context")
            );
        }
        if self.is_locked {
            return Err(
                Error::input("--locked is only for a cluster file").hint("only that has a settle.lock")
            );
        }
        for name in &self.variables {
            reporter.warn(format!(
                "nothing uses --set {name}; only a cluster file and its addons have variables"
            ));
        }
        Ok(())
    }
}
