//! Records on workloads which config their pods have read, just before that config is changed.
//!
//! A workload that Settle has not applied before has no such record. Without one, a run that stopped between changing
//! the config and restarting the workload would leave the next run with no reason to restart it.
//!
//! A record is also wrong if someone has edited the config, and a pod has started since. Undoing the edit must then restart
//! that pod, although the config ends up as the record has it.

use serde_json::Value;
use settle_core::{Json, config_digest, kinds, selector};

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
            if let Some(baseline) = config_digest::baseline(&live, config, self.key.as_deref())
                && (!baseline.replaces_a_record || any_pod_may_have_read(client, &live, config).await?)
            {
                client.patch(resource, &live, baseline.patch).await?;
            }
            Ok(())
        };
        for (resource, name) in &self.readers {
            while record(resource, name).await.is_err_and(|error| retry::is_version_conflict(&error)) {}
        }
    }
}

async fn any_pod_may_have_read(client: &Client, workload: &Value, config: &Value) -> Result<bool, ApiError> {
    let Some(selector) = selector::of_pods(workload) else { return Ok(false) };
    let query = Resource::v1(kinds::POD)
        .in_namespace(workload.namespace())
        .with_labels(selector::to_query(&selector));
    Ok(client.list(&query).await?.iter().any(|pod| config_digest::may_have_read(pod, config)))
}
