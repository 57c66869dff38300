//! The part of the Azure double that stands for Azure Monitor: workspaces, data collection rules, and the associations
//! of rules with the cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use settle_core::Json;

use super::answer::Answer;

/// The region of every workspace, which is not the cluster's.
const WORKSPACE_REGION: &str = "eastus";

/// The rules and associations that exist, each by its name. Every workspace exists.
#[derive(Clone, Default)]
pub struct Monitor {
    pub rules: BTreeMap<String, Value>,
    pub associations: BTreeMap<String, Value>,
}

impl Monitor {
    /// Returns the workspaces that the monitoring addon of `cluster` sends data to when it uses a managed identity.
    pub fn destinations(&self, cluster: &Value) -> Vec<&str> {
        let addon = &cluster["properties"]["addonProfiles"]["omsagent"];
        if addon["enabled"] != true || addon["config"]["useAADAuth"] != "true" {
            return Vec::new();
        }
        let rules = self.associations.values().filter_map(|association| self.rule_of(association));
        let destinations = rules.flat_map(|rule| rule["properties"]["destinations"]["logAnalytics"].items());
        destinations.map(|destination| destination["workspaceResourceId"].text()).collect()
    }

    fn rule_of(&self, association: &Value) -> Option<&Value> {
        self.rules.values().find(|rule| rule["id"] == association["properties"]["dataCollectionRuleId"])
    }

    /// Carries out a request, or returns `None` if it is not for Azure Monitor. `url` is the path with its query.
    pub(super) fn answer(
        &mut self,
        method: &str,
        url: &str,
        body: &Value,
        has_cluster: bool,
    ) -> Option<Answer> {
        let (path, query) = url.split_once('?')?;
        let segments: Vec<&str> = path.rsplit_once("/providers/")?.1.split('/').collect();
        let stored = |name: &str| {
            let mut resource = body.clone();
            resource["id"] = path.into();
            resource["name"] = name.into();
            resource
        };
        let list =
            |all: &BTreeMap<String, Value>| Answer::new(200, json!({"value": Vec::from_iter(all.values())}));
        Some(match (method, &segments[..]) {
            ("GET", ["Microsoft.OperationalInsights", "workspaces", _])
                if query == "api-version=2022-10-01" =>
            {
                Answer::new(200, json!({"id": path, "location": WORKSPACE_REGION}))
            }
            (_, ["Microsoft.ContainerService", ..]) => return None,
            _ if query != "api-version=2022-06-01" => Answer::wrapped(400, "InvalidApiVersionParameter"),
            ("GET", [_, "dataCollectionRules"]) => list(&self.rules),
            ("GET", [_, "dataCollectionRules", name]) => match self.rules.get(*name) {
                Some(rule) => Answer::new(200, rule.clone()),
                None => Answer::wrapped(404, "ResourceNotFound"),
            },
            ("PUT", [_, "dataCollectionRules", name]) if body["location"] == WORKSPACE_REGION => {
                self.rules.insert((*name).into(), stored(name));
                Answer::new(200, stored(name))
            }
            ("DELETE", [_, "dataCollectionRules", name]) => {
                let mut used = self.associations.values().filter_map(|association| self.rule_of(association));
                if used.any(|rule| rule["name"] == *name) {
                    return Some(Answer::wrapped(400, "ExistingAssociationsPreventDelete"));
                }
                self.rules.remove(*name);
                Answer::new(200, Value::Null)
            }
            (_, [_, "dataCollectionRuleAssociations", ..]) if !has_cluster => {
                Answer::wrapped(404, "ResourceNotFound")
            }
            ("GET", [_, "dataCollectionRuleAssociations"]) => list(&self.associations),
            ("PUT", [_, "dataCollectionRuleAssociations", name]) if self.rule_of(body).is_some() => {
                self.associations.insert((*name).into(), stored(name));
                Answer::new(200, stored(name))
            }
            ("DELETE", [_, "dataCollectionRuleAssociations", name]) => {
                Answer::new(if self.associations.remove(*name).is_some() { 200 } else { 204 }, Value::Null)
            }
            _ => Answer::wrapped(400, "InvalidPayload"),
        })
    }
}
