//! The request for each change, and what a refusal of it means.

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
    Aks,
    arm::Request,
    document::{self, overlay},
    reading::{self, ProvisioningState},
};
use crate::{Progress, Started};

/// Azure refuses for good in the same words as for being busy. After this many in a row with nothing busy,
/// which takes half a minute, it is the former. A 400 is asked again only once.
const MAX_CONFLICTS: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// `live` is `Null` for a creation, which must not replace what someone else has just made.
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
    pub(super) async fn request(&self, change: &ClusterChange) -> Result<Request> {
        let Some(name) = change.targets.first() else {
            return Ok(put(
                &self.id,
                &if change.kind == ChangeKind::Create { Value::Null } else { self.cluster.clone() },
                self.cluster_body(change.kind).await?,
            ));
        };
        let (path, live) =
            (format!("{}/agentPools/{name}", self.id), self.live_pool(name).unwrap_or(&Value::Null));
        let Some(pool) =
            self.pools.iter().find(|pool| pool.name == *name).filter(|_| change.kind != ChangeKind::Remove)
        else {
            return Ok(Request::new(Method::DELETE, &path));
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

    /// An update sends back all that the cluster has, since Azure resets some of what is left out. That includes
    /// the pools' versions, without which it may upgrade them all at once.
    async fn cluster_body(&self, verb: ChangeKind) -> Result<Value> {
        let mut body = match verb {
            ChangeKind::Create => {
                let profile = |pool: &Pool| {
                    let mut profile = self.new_pool(pool);
                    profile["name"] = pool.name.as_str().into();
                    profile
                };
                let pools: Value = self.pools.iter().map(profile).collect();
                let prefix: String = self.name().replace('_', "-").chars().take(54).collect();
                json!({"tags": {OWNER_TAG: self.owner}, "identity": {"type": "SystemAssigned"}, "properties": {"dnsPrefix": prefix.trim_end_matches('-'), "agentPoolProfiles": pools}})
            }
            _ => document::writable(&self.cluster),
        };
        if verb != ChangeKind::Upgrade {
            overlay(&mut body, &document::cluster(&self.spec));
        }
        if let (ChangeKind::Create | ChangeKind::Upgrade, Some(version)) = (verb, self.version) {
            body["properties"]["kubernetesVersion"] = version.to_string().into();
        }
        if body["identity"]["type"] == "SystemAssigned" {
            overlay(&mut body, &json!({"identity": {"userAssignedIdentities": null}}));
        }
        if verb == ChangeKind::Create {
            self.provide_group(&body["location"]).await?;
        }
        Ok(body)
    }

    fn new_pool(&self, pool: &Pool) -> Value {
        let count = pool.autoscale.map_or(pool.count(), |range| range.min);
        let mode = if self.is_implied_system(pool) { "System" } else { "User" };
        let mut properties = json!({"count": count, "mode": mode, "osType": "Linux", "type": "VirtualMachineScaleSets", "tags": {OWNER_TAG: self.owner}});
        overlay(&mut properties, &document::pool(pool)["properties"]);
        properties
    }

    async fn provide_group(&self, location: &Value) -> Result<()> {
        let mut pauses = Pauses(FIRST_PAUSE);
        while self.arm.get(&self.group).await?.is_none() {
            let body = json!({"location": location, "tags": {OWNER_TAG: self.owner}});
            match self
                .arm
                .write(&Request { body: Some(body), ..Request::new(Method::PUT, &self.group) })
                .await?
            {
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

    pub(super) async fn send(&mut self, doing: &str, request: Request) -> Result<Started> {
        let reply = self.arm.write(&request).await?;
        let is_conflict =
            matches!(reply.code, 409 | 412) || reading::complaint(&reply.body).0 == "OperationNotAllowed";
        self.conflicts = if is_conflict { self.conflicts + 1 } else { 0 };
        match reply {
            _ if reply.is_success() => Ok(reply.operation.map_or(Started::Finished, Started::Running)),
            _ if request.method == Method::DELETE && reading::is_absence(reply.code, &reply.body) => {
                Ok(Started::Finished)
            }
            _ if reply.is_transient()
                || (is_conflict && self.conflicts <= if reply.code == 400 { 1 } else { MAX_CONFLICTS }) =>
            {
                // Azure allows few writes a minute.
                tokio::time::sleep(Duration::from_millis(500 << self.conflicts)).await;
                Ok(Started::Deferred(format!("Azure says {}", reply.why())))
            }
            _ => Err(reply.refusal(doing)),
        }
    }

    /// Returns once a read says that it has gone.
    pub(super) async fn destroy(&mut self, id: &str, name: &str) -> Result<()> {
        let (mut pauses, mut handle) = (Pauses(FIRST_PAUSE), None::<String>);
        while let Some(resource) = self.arm.get(id).await? {
            let progress = match &handle {
                Some(handle) => self.arm.poll(handle).await?,
                None => Progress::Ended,
            };
            match progress {
                Progress::Failed(error) => {
                    return Err(Error::about(error, &format!("could not delete {name}")));
                }
                // The read may be from before it ended, so the next one decides.
                Progress::Ended
                    if handle.take().is_none()
                        && ProvisioningState::of(&resource) != ProvisioningState::Busy("Deleting".into()) =>
                {
                    self.reporter.note(format!("deleting {name}"));
                    if let Started::Running(url) =
                        self.send(&format!("delete {name}"), Request::new(Method::DELETE, id)).await?
                    {
                        handle = Some(url);
                    }
                }
                _ => {}
            }
            pauses.next().await;
        }
        Ok(())
    }
}
