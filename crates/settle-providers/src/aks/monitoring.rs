//! Sets up Container Insights. Its agent logs in with the cluster's managed identity, and then sends data only where a
//! *data collection rule* that is associated with the cluster tells it to.

use reqwest::Method;
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    cluster_file::aks::OWNER_TAG,
    lifecycle::{ChangeKind, ClusterChange},
};

use super::{arm::Request, cluster::Aks, document};
use crate::provider::Started;

const RULES: &str = "providers/Microsoft.Insights/dataCollectionRules";
const ASSOCIATIONS: &str = "providers/Microsoft.Insights/dataCollectionRuleAssociations";
/// The name that Azure's own tools give to the association, and to the rule's source of data.
const EXTENSION: &str = "ContainerInsightsExtension";
/// The longest name that a rule may have.
const MAX_RULE_NAME: usize = 64;

/// Returns the change that makes the rule and its association.
pub(super) fn rule_change() -> ClusterChange {
    ClusterChange::new(ChangeKind::Add, "", ["the data collection rule"])
}

fn is_for_container_insights(rule: &Value) -> bool {
    let extensions = rule["properties"]["dataSources"]["extensions"].items();
    extensions.iter().any(|extension| extension["extensionName"] == "ContainerInsights")
}

fn sends_to(rule: &Value, workspace: &str) -> bool {
    let destinations = rule["properties"]["destinations"]["logAnalytics"].items();
    destinations
        .iter()
        .any(|destination| destination["workspaceResourceId"].text().eq_ignore_ascii_case(workspace))
}

/// Returns the id of an association's rule. Anything but a resource id is ignored, since it becomes part of a URL.
fn rule_id(association: &Value) -> Option<&str> {
    let id = association["properties"]["dataCollectionRuleId"].text();
    id.to_lowercase().starts_with("/subscriptions/").then_some(id)
}

/// Returns the properties of a rule that collects what Azure's own tools do by default.
fn rule_properties(workspace: &str) -> Value {
    let streams = ["Microsoft-ContainerInsights-Group-Default"];
    let extension = json!({
        "name": EXTENSION,
        "extensionName": "ContainerInsights",
        "streams": streams,
        "extensionSettings": {"dataCollectionSettings": {"enableContainerLogV2": true}},
    });
    json!({
        "dataSources": {"extensions": [extension]},
        "destinations": {"logAnalytics": [{"name": "workspace", "workspaceResourceId": workspace}]},
        "dataFlows": [{"streams": streams, "destinations": ["workspace"]}],
    })
}

impl Aks {
    /// Returns true if the last observed cluster is to get a rule, and has none. A rule that someone else has associated
    /// with it is left as it is, since a second one would collect everything twice.
    pub(super) async fn lacks_rule(&mut self) -> Result<bool> {
        let Some(workspace) = self.spec.monitoring_workspace.clone() else { return Ok(false) };
        if !document::monitors_with_identity(&self.spec, &self.cluster) {
            self.warn_once(format!(
                "Container Insights uses the legacy login, whose data Azure stops taking after 30 September 2026; to \
                 move a cluster that has a managed identity, run `az aks disable-addons -a monitoring -g {} -n {}` \
                 and then `settle up`",
                self.spec.resource_group,
                self.name()
            ));
            return Ok(false);
        }
        if self.cluster.is_null() {
            return Ok(true);
        }
        let Some(rules) = self.associated_rules().await? else {
            self.warn_once(
                "this identity may not read the cluster's data collection rules; Container Insights collects nothing \
                 unless you have made one"
                    .into(),
            );
            return Ok(false);
        };
        let rules: Vec<Value> = rules.into_iter().filter(is_for_container_insights).collect();
        if rules.iter().any(|rule| sends_to(rule, &workspace)) {
            return Ok(false);
        }
        let Some(foreign) = rules.iter().find(|rule| !self.is_our_rule(rule)) else { return Ok(true) };
        self.warn_once(format!(
            "the data collection rule {} does not send to the `monitoringWorkspace`, and is not Settle's to change",
            foreign["name"].text()
        ));
        Ok(false)
    }

    /// Writes the rule, and then associates it with the cluster.
    pub(super) async fn add_rule(&mut self) -> Result<Started> {
        let workspace = self.spec.monitoring_workspace.clone().unwrap_or_default();
        let Some(found) = self.arm.get(&workspace).await? else {
            return Err(Error::failed(format!("there is no Log Analytics workspace {workspace}")));
        };
        // A rule must be in the region of its workspace.
        let location = found["location"].text().replace(' ', "").to_lowercase();
        let name = self.rule_name(&location);
        let id = format!("{}/{RULES}/{name}", self.group);
        let mut rule = self.arm.get(&id).await?.unwrap_or_else(|| json!({"tags": {OWNER_TAG: self.owner}}));
        if !(is_for_container_insights(&rule) && sends_to(&rule, &workspace)) {
            if !self.is_ours(&rule["tags"]) {
                return Err(Error::failed(format!(
                    "the data collection rule {name} exists, and this file did not create it"
                ))
                .hint("delete it, or make it send to the `monitoringWorkspace`"));
            }
            let body = json!({
                "location": location,
                "kind": "Linux",
                "tags": rule["tags"].take(),
                "properties": rule_properties(&workspace),
            });
            let request = Request { body: Some(body), ..Request::new(Method::PUT, &id) };
            if let deferred @ Started::Deferred(_) =
                self.send(&format!("write the data collection rule {name}"), request).await?
            {
                return Ok(deferred);
            }
        }
        let body = json!({"properties": {"dataCollectionRuleId": id}});
        let request = Request { body: Some(body), ..Request::new(Method::PUT, &self.association_id()) };
        self.send(&format!("associate the data collection rule {name} with the cluster"), request).await
    }

    /// Deletes the rules that this file has created, and returns their ids. An association can keep both its rule and
    /// its cluster from being deleted, so it goes first.
    pub(super) async fn remove_rules(&mut self) -> Result<Vec<String>> {
        // An identity that may not list rules has made none.
        let listed = self.arm.read(&format!("{}/{RULES}", self.group)).await?;
        let ours = listed.body["value"].items().iter().filter(|rule| self.is_our_rule(rule));
        let names: Vec<&str> = ours.map(|rule| rule["name"].text()).collect();
        if !names.is_empty() && self.arm.get(&self.id).await?.is_some() {
            let id = self.association_id();
            let doing = "detach the data collection rule from the cluster";
            while let Started::Deferred(_) = self.send(doing, Request::new(Method::DELETE, &id)).await? {}
        }
        let mut ids = Vec::new();
        for name in names {
            let id = format!("{}/{RULES}/{name}", self.group);
            self.destroy(&id, &format!("the data collection rule {name}")).await?;
            ids.push(id);
        }
        Ok(ids)
    }

    /// Returns the rules that are associated with the cluster, or `None` if this identity may not read them.
    async fn associated_rules(&self) -> Result<Option<Vec<Value>>> {
        let listed = self.arm.read(&format!("{}/{ASSOCIATIONS}", self.id)).await?;
        match listed.code {
            200 => {}
            403 => return Ok(None),
            _ => return Err(listed.refusal("list the cluster's data collection rules")),
        }
        let mut rules = Vec::new();
        for id in listed.body["value"].items().iter().filter_map(rule_id) {
            let reply = self.arm.read(id).await?;
            match reply.code {
                200 => rules.push(reply.body),
                403 => return Ok(None),
                404 => {}
                _ => return Err(reply.refusal(&format!("read {id}"))),
            }
        }
        Ok(Some(rules))
    }

    /// Returns true if this file has created the rule, and did so for this cluster.
    fn is_our_rule(&self, rule: &Value) -> bool {
        self.is_ours(&rule["tags"])
            && rule["name"].text().eq_ignore_ascii_case(&self.rule_name(rule["location"].text()))
    }

    /// Returns the name that Azure's own tools give to this cluster's rule in `location`.
    fn rule_name(&self, location: &str) -> String {
        let name: String = format!("MSCI-{location}-{}", self.name()).chars().take(MAX_RULE_NAME).collect();
        name.trim_end_matches(['-', '_']).into()
    }

    fn association_id(&self) -> String {
        format!("{}/{ASSOCIATIONS}/{EXTENSION}", self.id)
    }
}
