//! A Cluster resource's status, its Events and its finalizer.

use async_trait::async_trait;
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    phase::{ClusterStatus, Phase},
};
use settle_kube::{Client, Resource};
use settle_providers::StatusStore;

use super::{NAME, clusters};

const FINALIZER: &str = "kubesettle.dev/down";

pub(super) struct ResourceStatusStore {
    client: Client,
    /// As it was last read or written.
    resource: Value,
}

impl ResourceStatusStore {
    /// Reads it afresh, since the watch may not have seen our last status yet. `None` if it has moved on.
    pub(super) async fn open(client: &Client, known: &Value) -> Result<Option<Self>> {
        let resource = client
            .get(&clusters(), known.namespace(), known.name())
            .await
            .map_err(|error| error.while_trying_to("read the resource"))?;
        let is_same = |resource: &Value| {
            resource.uid() == known.uid()
                && resource["metadata"]["generation"] == known["metadata"]["generation"]
        };
        Ok(resource.filter(is_same).map(|resource| Self { client: client.clone(), resource }))
    }

    /// After a conflict. It is harmless if only the metadata has changed.
    async fn refresh(&mut self, intended: &Value) -> Result<()> {
        let now = Self::open(&self.client, &self.resource)
            .await?
            .filter(|now| [&self.resource["status"], intended].contains(&&now.resource["status"]));
        *self = now.ok_or_else(|| Error::failed("the resource has changed meanwhile"))?;
        Ok(())
    }

    pub(super) async fn set_finalizer(&mut self, is_wanted: bool) -> Result<()> {
        loop {
            let metadata = &self.resource["metadata"];
            if metadata["finalizers"].texts().any(|name| name == FINALIZER) == is_wanted {
                return Ok(());
            }
            let finalizers: Vec<&str> = metadata["finalizers"]
                .texts()
                .filter(|name| *name != FINALIZER)
                .chain(is_wanted.then_some(FINALIZER))
                .collect();
            match self.client.patch(&clusters(), &self.resource, json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}})).await {
                Ok(written) => {
                    self.resource = written.object;
                    return Ok(());
                }
                Err(error) if error.code() == Some(409) => self.refresh(&Value::Null).await?,
                Err(error) => return Err(error.while_trying_to("change the finalizer")),
            }
        }
    }

    async fn record_event(&self, status: &ClusterStatus) {
        let (resource, phase, now) =
            (&self.resource, format!("{:?}", status.phase()), format!("{:.0}", self.client.now()));
        let event = json!({
            "metadata": {"generateName": format!("{}.", resource.name()), "namespace": resource.namespace()},
            "involvedObject": {"apiVersion": resource["apiVersion"], "kind": "Cluster", "namespace": resource.namespace(), "name": resource.name(), "uid": resource.uid()},
            "type": if matches!(status.phase(), Phase::Failed | Phase::Degraded) { "Warning" } else { "Normal" },
            "message": if status.message().is_empty() { format!("at generation {}", status.observed_generation) } else { status.message().into() },
            "reason": phase, "source": {"component": NAME}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let _the_status_says_it_too = self.client.create(&Resource::v1(("", "Event")), &event).await;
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
        let (earlier, mut intended) = (self.load().await?, json!(status));
        settle_core::desired::drop_nulls(&mut intended);
        loop {
            let mut resource = self.resource.clone();
            resource["status"] = intended.clone();
            match self.client.replace_status(&clusters(), &resource).await {
                Ok(written) => break self.resource = written.object,
                Err(error) if error.code() == Some(409) => self.refresh(&intended).await?,
                Err(error) => return Err(error.while_trying_to("store the status")),
            }
        }
        if (earlier.phase(), earlier.message()) != (status.phase(), status.message()) {
            self.record_event(status).await;
        }
        Ok(())
    }

    async fn erase(&mut self) -> Result<()> {
        self.set_finalizer(false).await
    }

    fn how_to_start_over(&self) -> String {
        "make a new Cluster resource".into()
    }
}
