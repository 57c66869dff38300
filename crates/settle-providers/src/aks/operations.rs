//! Builds and sends the request for each change to an AKS cluster, and decides whether a refusal is final.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use settle_core::{
    Error, Result,
    cluster_file::{Pool, aks::OWNER_TAG},
    lifecycle::{ChangeKind, ClusterChange},
};
use settle_io::pauses::Pauses;

use super::{
    arm::Request,
    cluster::Aks,
    document,
    document::overlay,
    reading,
    reading::{ErrorCode, ProvisioningState},
};
use crate::provider::{Progress, Started};

/// How many conflicts in a row are retried while nothing is seen to be busy, which takes about half a minute.
///
/// Azure refuses a request for good with the same codes that it uses when it is busy, so only time tells the
/// two apart. A conflict with the status 400 is retried only once.
const MAX_CONFLICTS: usize = 5;
/// The first pause while a resource group is created or a resource is deleted.
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// Returns a PUT that succeeds only if the resource is still as it was in `live`. For a creation `live` is
/// `Null`, and the PUT then cannot replace a resource that someone else has just created.
fn put(path: &str, live: &Value, body: Value) -> Request {
    let tag = live["eTag"].as_str().or(live["properties"]["eTag"].as_str());
    let precondition = if live.is_null() {
        Some(("if-none-match", "*".into()))
    } else {
        tag.map(|tag| ("if-match", tag.into()))
    };
    Request { body: Some(body), precondition, ..Request::new(Method::PUT, path) }
}

impl Aks {
    /// Returns the request that makes `change`. For the creation of the cluster, it first creates the
    /// resource group if that is missing.
    pub(super) async fn request(&self, change: &ClusterChange) -> Result<Request> {
        let Some(name) = change.targets.first() else {
            let live = if change.kind == ChangeKind::Create { &Value::Null } else { &self.cluster };
            return Ok(put(&self.id, live, self.cluster_body(change.kind).await?));
        };
        let path = format!("{}/agentPools/{name}", self.id);
        let live = self.live_pool(name).unwrap_or(&Value::Null);
        let pool = match self.pools.iter().find(|pool| pool.name == *name) {
            Some(pool) if change.kind != ChangeKind::Remove => pool,
            _ => return Ok(Request::new(Method::DELETE, &path)),
        };
        let mut body = if live.is_null() {
            json!({"properties": self.new_pool(pool)})
        } else {
            document::writable(live)
        };
        match (change.kind, pool.version.or(self.version)) {
            (ChangeKind::Upgrade | ChangeKind::Add, Some(version)) => {
                body["properties"]["orchestratorVersion"] = version.to_string().into()
            }
            _ => overlay(&mut body, &document::pool(pool)),
        }
        if body["properties"]["enableAutoScaling"] != true {
            overlay(&mut body, &json!({"properties": {"minCount": null, "maxCount": null}}));
        }
        Ok(put(&path, live, body))
    }

    /// Returns the body of the PUT that creates, upgrades or updates the cluster.
    ///
    /// An update sends back everything that the cluster has, since Azure resets some of what is left out.
    /// That includes the pools' versions, without which Azure may upgrade all pools at once.
    async fn cluster_body(&self, kind: ChangeKind) -> Result<Value> {
        let mut body = match kind {
            ChangeKind::Create => {
                let profile = |pool: &Pool| {
                    let mut profile = self.new_pool(pool);
                    profile["name"] = pool.name.as_str().into();
                    profile
                };
                let pools: Value = self.pools.iter().map(profile).collect();
                let prefix: String = self.name().replace('_', "-").chars().take(54).collect();
                json!({
                    "tags": {OWNER_TAG: self.owner},
                    "identity": {"type": "SystemAssigned"},
                    "properties": {"dnsPrefix": prefix.trim_end_matches('-'), "agentPoolProfiles": pools},
                })
            }
            _ => document::writable(&self.cluster),
        };
        if kind != ChangeKind::Upgrade {
            overlay(&mut body, &document::cluster(&self.spec, &self.cluster));
        }
        if let (ChangeKind::Create | ChangeKind::Upgrade, Some(version)) = (kind, self.version) {
            body["properties"]["kubernetesVersion"] = version.to_string().into();
        }
        if body["identity"]["type"] == "SystemAssigned" {
            overlay(&mut body, &json!({"identity": {"userAssignedIdentities": null}}));
        }
        if kind == ChangeKind::Create {
            self.ensure_group(&body["location"]).await?;
        }
        Ok(body)
    }

    /// Returns the properties of a pool that is to be created: those from the file, on top of Settle's
    /// defaults and its owner tag.
    fn new_pool(&self, pool: &Pool) -> Value {
        let count = pool.autoscale.map_or(pool.count(), |range| range.min);
        let mode = if self.is_implied_system(pool) { "System" } else { "User" };
        let mut properties = json!({
            "count": count,
            "mode": mode,
            "osType": "Linux",
            "type": "VirtualMachineScaleSets",
            "tags": {OWNER_TAG: self.owner},
        });
        overlay(&mut properties, &document::pool(pool)["properties"]);
        properties
    }

    /// Creates the resource group with the owner tag, unless the group exists.
    async fn ensure_group(&self, location: &Value) -> Result<()> {
        let mut pauses = Pauses(FIRST_PAUSE);
        while self.arm.get(&self.group).await?.is_none() {
            let body = json!({"location": location, "tags": {OWNER_TAG: self.owner}});
            let request = Request { body: Some(body), ..Request::new(Method::PUT, &self.group) };
            match self.arm.write(&request).await? {
                reply if reply.is_success() => break,
                reply if reply.is_transient() => pauses.next().await,
                reply => {
                    return Err(
                        reply.refusal(&format!("create the resource group {}", self.spec.resource_group))
                    );
                }
            }
        }
        Ok(())
    }

    /// Sends a write once. A transient error, or a conflict that may pass, defers the change; any other
    /// refusal fails with "Azure refuses to {doing}".
    pub(super) async fn send(&mut self, doing: &str, request: Request) -> Result<Started> {
        let reply = self.arm.write(&request).await?;
        let is_conflict =
            matches!(reply.code, 409 | 412) || ErrorCode::of(&reply.body) == ErrorCode::OperationNotAllowed;
        self.conflicts = if is_conflict { self.conflicts + 1 } else { 0 };
        if reply.is_success() {
            return Ok(reply.operation.map_or(Started::Finished, Started::Running));
        }
        if request.method == Method::DELETE && reading::is_absence(reply.code, &reply.body) {
            return Ok(Started::Finished);
        }
        let max_conflicts = if reply.code == 400 { 1 } else { MAX_CONFLICTS };
        if reply.is_transient() || (is_conflict && self.conflicts <= max_conflicts) {
            // Azure allows only a few writes a minute.
            tokio::time::sleep(Duration::from_millis(500 << self.conflicts)).await;
            return Ok(Started::Deferred(format!("Azure says {}", reply.describe())));
        }
        Err(reply.refusal(doing))
    }

    /// Deletes the resource with this id, and returns once a read shows that it is gone. `name` describes it
    /// in messages.
    pub(super) async fn destroy(&mut self, id: &str, name: &str) -> Result<()> {
        let mut pauses = Pauses(FIRST_PAUSE);
        let mut handle: Option<String> = None;
        while let Some(resource) = self.arm.get(id).await? {
            let progress = match &handle {
                Some(handle) => self.arm.poll(handle).await?,
                None => Progress::Ended,
            };
            match progress {
                Progress::Failed(error) => {
                    return Err(Error::about(error, &format!("could not delete {name}")));
                }
                // The resource may have been read before the operation ended, so the next read decides.
                Progress::Ended if handle.is_some() => handle = None,
                Progress::Ended if !ProvisioningState::of(&resource).is_deleting() => {
                    self.reporter.note(format!("deleting {name}"));
                    let request = Request::new(Method::DELETE, id);
                    if let Started::Running(url) = self.send(&format!("delete {name}"), request).await? {
                        handle = Some(url);
                    }
                }
                Progress::Ended | Progress::Running(_) => {}
            }
            pauses.next().await;
        }
        Ok(())
    }
}
