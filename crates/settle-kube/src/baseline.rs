//! Before config changes, the workloads that are new to Settle get a record of what their pods have read.
//! Otherwise a run that stops between the two writes would leave the next with no reason to restart them.

use serde_json::Value;
use settle_core::{Json, config_digest};

use crate::{ApiError, Client, Resource};

#[derive(Default)]
pub struct Baselines {
    /// By name. They are in the namespace of the config.
    pub readers: Vec<(Resource, String)>,
    pub key: Option<Vec<u8>>,
}

impl Baselines {
    /// A workload that refuses its record still restarts if this run gets as far.
    pub(crate) async fn record(&self, client: &Client, config: &Value) {
        let record = async |resource: &Resource, name: &str| -> Result<(), ApiError> {
            let live = client.get(resource, config.namespace(), name).await?.unwrap_or_default();
            match config_digest::baseline(&live, config, self.key.as_deref()) {
                Some(patch) => client.patch(resource, &live, patch).await.map(drop),
                None => Ok(()),
            }
        };
        for (resource, name) in &self.readers {
            while record(resource, name).await.is_err_and(|error| error.is_about_versions()) {}
        }
    }
}
