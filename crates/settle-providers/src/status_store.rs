//! The trait for the place where a cluster's status is kept.

use async_trait::async_trait;
use settle_core::{Result, phase::ClusterStatus};

/// The place where a cluster's status is kept between runs, such as a file or the status of a Cluster
/// resource.
#[async_trait]
pub trait StatusStore: Send + Sync {
    /// Returns the generation of the spec if the store counts generations itself, as the API server does.
    /// With `None`, the reconciler counts them.
    fn generation(&self) -> Option<i64> {
        None
    }

    /// Returns the stored status, which is blank if none has been stored yet.
    async fn load(&self) -> Result<ClusterStatus>;

    /// Stores the status. It must fail if another run has stored one since this run loaded it.
    async fn store(&mut self, status: &ClusterStatus) -> Result<()>;

    /// Deletes whatever is stored about the cluster, once that has been taken down.
    async fn erase(&mut self) -> Result<()>;

    /// Tells the user how to make Settle forget the cluster, in words that can end a hint.
    fn how_to_start_over(&self) -> String;
}
