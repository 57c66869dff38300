//! Records on workloads which config their pods have read, just before that config is changed.
//!
//! A workload that Settle has not applied before has no such record. Without one, a run that stopped between changing
//! the config and restarting the workload would leave the next run with no reason to restart it.

use serde_json::Value;
use settle_core::{Json, config_digest};

use crate::{client::Client, error::ApiError, resource::Resource, retry};

/// The workloads that need a record before one ConfigMap or Secret is changed.
#[derive(Default)]
pub struct Baselines {
    /// The resource and the name of each workload. They are in the namespace of the config.
    pub readers: Vec<(Resource, String)>,
    /// The key for the digests of Secrets.
    pub key: Option<Vec<u8>>,
}

impl Baselines {
    /// Writes the digest of `config` on each workload. Errors are ignored, because a workload without a record is still
    /// restarted if this run gets that far.
    pub(crate) async fn record(&self, client: &Client, config: &Value) {
        let record = async |resource: &Resource, name: &str| -> Result<(), ApiError> {
            let live = client.get(resource, config.namespace(), name).await?.unwrap_or_default();
            if let Some(patch) = config_digest::baseline(&live, config, self.key.as_deref()) {
                client.patch(resource, &live, patch).await?;
            }
            Ok(())
        };
        for (resource, name) in &self.readers {
            while record(resource, name).await.is_err_and(|error| retry::is_version_conflict(&error)) {}
        }
    }
}
