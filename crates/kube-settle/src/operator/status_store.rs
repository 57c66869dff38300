//! Stores a cluster's status in its Cluster resource, and maintains that resource's Events and finalizer.

use async_trait::async_trait;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    desired::drop_nulls,
    phase::{ClusterStatus, Phase},
};
use settle_kube::{Client, Resource};
use settle_providers::StatusStore;

use super::names::{OPERATOR_NAME, clusters, phase_name};

/// The finalizer that keeps a deleted resource with `deletionPolicy: Delete` until its cluster has been taken down.
const FINALIZER: &str = "kubesettle.dev/down";
/// The HTTP status of a write that was based on an outdated resource version.
const CONFLICT: u16 = 409;

/// A [`StatusStore`] that keeps the status in one generation of a Cluster resource.
pub(super) struct ResourceStatusStore {
    client: Client,
    /// The Cluster resource as it was last read or written.
    resource: Value,
}

impl ResourceStatusStore {
    /// Reads the resource from the API server, since the `cached` copy may lack the status that was last written.
    /// Returns `None` if the resource has been deleted or replaced, or has a newer generation.
    pub(super) async fn open(client: &Client, cached: &Value) -> Result<Option<Self>> {
        let live = client
            .get(&clusters(), cached.namespace(), cached.name())
            .await
            .map_err(|error| error.while_trying_to("read the resource"))?;
        let Some(live) = live else { return Ok(None) };
        if live.uid() != cached.uid() || live["metadata"]["generation"] != cached["metadata"]["generation"] {
            return Ok(None);
        }
        Ok(Some(Self { client: client.clone(), resource: live }))
    }

    /// Reads the resource again after a conflict, so that the write can be retried. That is safe if only the metadata
    /// has changed, or the status already is `intended_status`. Any other change is an error.
    async fn refresh(&mut self, intended_status: &Value) -> Result<()> {
        if let Some(fresh) = Self::open(&self.client, &self.resource).await? {
            let status = &fresh.resource["status"];
            if *status == self.resource["status"] || status == intended_status {
                *self = fresh;
                return Ok(());
            }
        }
        Err(Error::failed("the resource has changed meanwhile"))
    }

    /// Adds or removes the operator's finalizer, and leaves any others as they are.
    pub(super) async fn set_finalizer(&mut self, is_wanted: bool) -> Result<()> {
        loop {
            let metadata = &self.resource["metadata"];
            let mut finalizers: Vec<&str> = metadata["finalizers"].texts().collect();
            if finalizers.contains(&FINALIZER) == is_wanted {
                return Ok(());
            }
            if is_wanted {
                finalizers.push(FINALIZER);
            } else {
                finalizers.retain(|name| *name != FINALIZER);
            }
            let patch = json!({
                "metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers},
            });
            match self.client.patch(&clusters(), &self.resource, patch).await {
                Ok(written) => {
                    self.resource = written.object;
                    return Ok(());
                }
                Err(error) if error.code() == Some(CONFLICT) => self.refresh(&Value::Null).await?,
                Err(error) => return Err(error.while_trying_to("change the finalizer")),
            }
        }
    }

    /// Creates a Kubernetes Event with the phase and message of `status`, for `kubectl describe` to show.
    async fn record_event(&self, status: &ClusterStatus) {
        let resource = &self.resource;
        let now = Time(self.client.now());
        let is_warning = matches!(status.phase(), Phase::Failed | Phase::Degraded);
        let message = if status.message().is_empty() {
            format!("at generation {}", status.observed_generation)
        } else {
            status.message().to_owned()
        };
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}.", resource.name())),
                namespace: Some(resource.namespace().into()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: resource["apiVersion"].as_str().map(String::from),
                kind: Some("Cluster".into()),
                namespace: Some(resource.namespace().into()),
                name: Some(resource.name().into()),
                uid: Some(resource.uid().into()),
                ..ObjectReference::default()
            },
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(phase_name(status.phase())),
            message: Some(message),
            source: Some(EventSource { component: Some(OPERATOR_NAME.into()), ..EventSource::default() }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        // A failure is ignored, because the status holds the same information.
        let _ = self.client.create(&Resource::v1(("", "Event")), &json!(event)).await;
    }
}

#[async_trait]
impl StatusStore for ResourceStatusStore {
    fn generation(&self) -> Option<i64> {
        self.resource["metadata"]["generation"].as_i64()
    }

    async fn load(&self) -> Result<ClusterStatus> {
        ClusterStatus::read(&self.resource["status"], "its status")
    }

    async fn store(&mut self, status: &ClusterStatus) -> Result<()> {
        let earlier = self.load().await?;
        let mut intended = json!(status);
        drop_nulls(&mut intended);
        self.resource = loop {
            let mut resource = self.resource.clone();
            resource["status"] = intended.clone();
            match self.client.replace_status(&clusters(), &resource).await {
                Ok(written) => break written.object,
                Err(error) if error.code() == Some(CONFLICT) => self.refresh(&intended).await?,
                Err(error) => return Err(error.while_trying_to("store the status")),
            }
        };
        if earlier.phase() != status.phase() || earlier.message() != status.message() {
            self.record_event(status).await;
        }
        Ok(())
    }

    /// Removes the finalizer, after which the API server deletes the resource together with its status.
    async fn erase(&mut self) -> Result<()> {
        self.set_finalizer(false).await
    }

    fn how_to_start_over(&self) -> String {
        "make a new Cluster resource".into()
    }
}
