//! Lets a caller ask a run to stop, and wait while the run cleans up.

use settle_core::Error;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// A request to stop, such as Ctrl-C makes. Clones share the same request.
#[derive(Debug, Clone, Default)]
pub struct Interrupt {
    cancellation: CancellationToken,
    cleanups: TaskTracker,
}

impl Interrupt {
    /// Returns the error that an interrupted run ends with.
    pub fn error() -> Error {
        Error::failed("interrupted").hint("running it again is safe")
    }

    /// Asks the run to stop, and returns when it has finished cleaning up.
    pub async fn raise(&self) {
        self.cancellation.cancel();
        self.cleanups.close();
        self.cleanups.wait().await;
    }

    pub fn is_raised(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// Waits until the interrupt is raised, and returns the error to end with.
    pub async fn raised(&self) -> Error {
        self.cancellation.cancelled().await;
        Self::error()
    }

    /// Keeps [`Self::raise`] from returning until the token is dropped. Hold it while there is anything to clean up.
    pub fn needs_cleanup(&self) -> TaskTrackerToken {
        self.cleanups.token()
    }
}
