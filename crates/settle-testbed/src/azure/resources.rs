//! The double's group, cluster and pools. A target shows at once, while its operation still runs.

use serde_json::{Value, json};
use settle_core::Json;

use super::Answer;
use crate::web::Request;

const READS_PER_OPERATION: usize = 3;
/// A pool of this size fails to be created.
const SOLD_OUT: &str = "Standard_SoldOut";
const READ_ONLY: [&str; 5] =
    ["provisioningState", "currentKubernetesVersion", "currentOrchestratorVersion", "fqdn", "eTag"];

#[derive(Clone, Default)]
pub struct Resources {
    /// Then what is left out of a PUT is reset, the cluster looks idle while a pool is not, there are eTags and
    /// pages, poll URLs do not outlast their operations, and a busy cluster answers 400 rather than 409.
    pub(super) is_harsh: bool,
    pub group: Value,
    /// What else is in the group.
    pub neighbours: Vec<Value>,
    /// Without its pools.
    pub cluster: Value,
    /// The properties of each, with its name.
    pub pools: Vec<Value>,
    /// Each operation that was begun, such as `Scaling a`.
    pub operations: Vec<String>,
    /// While this is set, no operation gets any further.
    pub is_held: bool,
    reads_left: usize,
    failures: Vec<usize>,
}

fn full_version(version: &Value) -> Value {
    match version.text() {
        "" | "1.33" => "1.33.5".into(),
        "1.34" => "1.34.1".into(),
        _ => version.clone(),
    }
}

impl Resources {
    pub(super) fn new(is_harsh: bool) -> Self {
        Self { is_harsh, ..Self::default() }
    }

    pub fn pool(&self, name: &str) -> &Value {
        self.pools.iter().find(|pool| pool["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn is_busy(&self) -> bool {
        self.reads_left > 0
    }

    /// As someone else's operation does.
    pub fn begin(&mut self, state: &str, pool: Option<&str>) {
        self.operations.push(format!("{state} {}", pool.unwrap_or("cluster")));
        self.reads_left = READS_PER_OPERATION;
        self.pools
            .iter_mut()
            .filter(|each| pool.is_none_or(|name| each["name"] == name))
            .for_each(|each| each["provisioningState"] = state.into());
        if pool.is_none() || !self.is_harsh {
            self.cluster["properties"]["provisioningState"] =
                if pool.is_none() { state } else { "Updating" }.into();
        }
    }

    fn pass_time(&mut self) {
        if self.is_held || !self.is_busy() {
            return;
        }
        self.reads_left -= 1;
        if self.is_busy() {
            return;
        }
        self.pools.retain(|pool| pool["provisioningState"] != "Deleting");
        for pool in self.pools.iter_mut().filter(|pool| pool["provisioningState"] != "Failed") {
            self.failures.extend((pool["vmSize"] == SOLD_OUT).then_some(self.operations.len()));
            pool["provisioningState"] =
                if pool["vmSize"] == SOLD_OUT { "Failed" } else { "Succeeded" }.into();
        }
        match self.operations.last().unwrap().as_str() {
            "Deleting group" => self.group = Value::Null,
            "Deleting cluster" => self.cluster = Value::Null,
            _ => self.cluster["properties"]["provisioningState"] = "Succeeded".into(),
        }
    }

    fn tagged(&self, mut value: Value) -> Value {
        if self.is_harsh {
            value["eTag"] = format!("tag-{}", self.operations.len()).into();
        }
        value
    }

    fn show_cluster(&self) -> Value {
        let mut cluster = self.tagged(self.cluster.clone());
        cluster["properties"]["agentPoolProfiles"] =
            self.pools.iter().map(|pool| self.tagged(pool.clone())).collect();
        cluster
    }

    fn show_pool(&self, pool: &Value) -> Value {
        let mut properties = self.tagged(pool.clone());
        let name = properties.as_object_mut().unwrap().remove("name");
        json!({"id": "/pool", "name": name, "type": "Microsoft.ContainerService/managedClusters/agentPools", "properties": properties})
    }

    fn accepted(&self, code: u16, body: Value) -> Answer {
        Answer { code, body, operation: Some(self.operations.len()) }
    }

    pub(super) fn answer(&mut self, request: &Request, path: &str, body: Value) -> Answer {
        let (method, segments) = (request.method.as_str(), path.split('/').skip(1).collect::<Vec<_>>());
        if method == "GET" {
            self.pass_time();
        }
        match (method, &segments[..]) {
            ("GET", ["operations", number]) => self.poll(number.parse().unwrap()),
            ("PUT", [_, _, _, _]) => {
                self.group = body;
                self.group["properties"] = json!({"provisioningState": "Succeeded"});
                Answer::new(201, self.group.clone())
            }
            _ if self.group.is_null() => Answer::wrapped(404, "ResourceGroupNotFound"),
            ("GET", [_, _, _, _]) => Answer::new(200, self.group.clone()),
            ("GET", [_, _, _, _, "resources"]) => Answer::new(200, json!({"value": self.neighbours})),
            ("DELETE", [_, _, _, _]) => {
                self.operations.push("Deleting group".into());
                (self.group["properties"]["provisioningState"], self.reads_left) =
                    ("Deleting".into(), READS_PER_OPERATION);
                self.accepted(202, Value::Null)
            }
            ("PUT", [.., "managedClusters", _]) if self.cluster.is_null() => self.create(path, body),
            _ if self.cluster.is_null() => Answer::wrapped(404, "ResourceNotFound"),
            ("GET", [.., "managedClusters", _]) => Answer::new(200, self.show_cluster()),
            ("GET", [.., "agentPools"]) => Answer::new(
                200,
                json!({"value": self.pools.iter().map(|pool| self.show_pool(pool)).collect::<Value>()}),
            ),
            ("GET", [.., "upgradeProfiles", _]) => Answer::new(
                200,
                json!({"properties": {"controlPlaneProfile": {"upgrades": [{"kubernetesVersion": "1.34.1"}]}}}),
            ),
            ("DELETE", [.., "managedClusters", _]) => {
                self.begin("Deleting", None);
                self.accepted(202, Value::Null)
            }
            _ if self.is_busy() => Answer::bare(if self.is_harsh { 400 } else { 409 }, "OperationNotAllowed"),
            ("PUT", _) if READ_ONLY.iter().any(|key| request.body.contains(&format!("\"{key}\""))) => {
                Answer::bare(400, "ReadOnlyProperty")
            }
            ("PUT", [.., kind, name]) => {
                let exists = *kind == "managedClusters" || !self.pool(name).is_null();
                let expected = self.tagged(json!({}));
                match (request.header("if-none-match"), request.header("if-match")) {
                    (none, tag) if exists && (none.is_some() || tag != expected["eTag"].as_str()) => {
                        Answer::bare(412, "PreConditionFailed")
                    }
                    _ if *kind == "managedClusters" => self.update(body),
                    _ => self.put_pool(name, &body["properties"]),
                }
            }
            ("DELETE", [.., "agentPools", name])
                if self.pools.iter().all(|pool| pool["name"] == *name || pool["mode"] != "System") =>
            {
                Answer::bare(400, "OperationNotAllowed")
            }
            ("DELETE", [.., "agentPools", name]) => {
                self.begin("Deleting", Some(name));
                self.accepted(202, Value::Null)
            }
            _ => Answer::bare(404, "NotFound"),
        }
    }

    fn poll(&self, number: usize) -> Answer {
        let stale = json!({"code": "NotLatestOperation", "message": "This says nothing."});
        match number {
            _ if self.is_busy() && number == self.operations.len() => {
                Answer::new(200, json!({"status": "CreatingAgentPools: 0/1 nodes completed", "error": stale}))
            }
            _ if self.failures.contains(&number) => Answer::new(
                200,
                json!({"status": "Failed", "error": {"code": "SkuNotAvailable", "message": "That size is sold out."}}),
            ),
            _ if self.is_harsh => Answer::bare(404, "NotFound"),
            _ => Answer::new(200, json!({"status": "Succeeded", "error": stale})),
        }
    }

    /// With what Azure fills in.
    fn new_pool(&self, name: &str, given: &Value) -> Value {
        let mut pool = json!({"name": name, "vmSize": "Standard_DS2_v2", "osDiskSizeGB": 128, "maxPods": 250, "enableAutoScaling": false, "upgradeSettings": {"maxSurge": "10%"}});
        pool["orchestratorVersion"] = self.cluster["properties"]["kubernetesVersion"].clone();
        given.fields().for_each(|(key, value)| pool[key] = value.clone());
        pool["currentOrchestratorVersion"] = full_version(&pool["orchestratorVersion"]);
        pool["nodeLabels"]["kubernetes.azure.com/mode"] = "added".into();
        pool
    }

    fn create(&mut self, path: &str, mut body: Value) -> Answer {
        let pools = body["properties"].as_object_mut().unwrap().remove("agentPoolProfiles").unwrap();
        let properties = &mut body["properties"];
        properties["kubernetesVersion"] = properties["kubernetesVersion"].as_str().unwrap_or("1.33").into();
        properties["currentKubernetesVersion"] = full_version(&properties["kubernetesVersion"]);
        properties["addonProfiles"]["azurepolicy"] =
            json!({"enabled": true, "config": null, "identity": {"clientId": "c"}});
        (properties["fqdn"], properties["servicePrincipalProfile"]) =
            ("example.test".into(), json!({"clientId": "msi"}));
        (body["id"], body["name"], body["identity"]["principalId"]) =
            (path.to_lowercase().into(), path.rsplit('/').next().into(), "p".into());
        self.cluster = body;
        self.pools = pools.items().iter().map(|pool| self.new_pool(pool["name"].text(), pool)).collect();
        self.begin("Creating", None);
        self.accepted(201, self.show_cluster())
    }

    fn update(&mut self, mut body: Value) -> Answer {
        let profiles =
            body["properties"].as_object_mut().unwrap().remove("agentPoolProfiles").unwrap_or_default();
        let (earlier, version) =
            (self.cluster.clone(), full_version(&body["properties"]["kubernetesVersion"]));
        if profiles.items().iter().any(|profile| self.pool(profile["name"].text()).is_null())
            || body["properties"]["dnsPrefix"] != earlier["properties"]["dnsPrefix"]
        {
            return Answer::bare(400, "BadRequest");
        }
        for pool in std::mem::take(&mut self.pools) {
            let mut given = profiles.items().iter().find(|profile| profile["name"] == pool["name"]).cloned();
            if let Some(given) =
                given.as_mut().filter(|given| self.is_harsh && given["orchestratorVersion"].is_null())
            {
                given["orchestratorVersion"] = version.clone();
            }
            self.pools
                .extend(given.map(|given| self.revised(&pool, &given)).or((!self.is_harsh).then_some(pool)));
        }
        self.cluster["properties"] = self.merged(&earlier["properties"], &body["properties"]);
        self.cluster["properties"]["currentKubernetesVersion"] = version.clone();
        if self.is_harsh || !body["tags"].is_null() {
            self.cluster["tags"] = body["tags"].take();
        }
        self.begin(
            if version == earlier["properties"]["currentKubernetesVersion"] {
                "Updating"
            } else {
                "Upgrading"
            },
            None,
        );
        self.accepted(200, self.show_cluster())
    }

    fn merged(&self, earlier: &Value, given: &Value) -> Value {
        earlier
            .fields()
            .filter(|(key, _)| !self.is_harsh || *key == "name")
            .chain(given.fields())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    fn revised(&self, earlier: &Value, given: &Value) -> Value {
        let mut pool = self.merged(earlier, given);
        pool["currentOrchestratorVersion"] = full_version(&pool["orchestratorVersion"]);
        pool
    }

    fn put_pool(&mut self, name: &str, given: &Value) -> Answer {
        let earlier = self.pool(name).clone();
        let pool = if earlier.is_null() { self.new_pool(name, given) } else { self.revised(&earlier, given) };
        let state = match () {
            () if pool["currentOrchestratorVersion"].text()
                > self.cluster["properties"]["currentKubernetesVersion"].text() =>
            {
                return Answer::bare(400, "NodePoolMcVersionIncompatible");
            }
            () if earlier.is_null() => "Creating",
            () if pool["vmSize"] != earlier["vmSize"] => {
                return Answer::bare(400, "PropertyChangeNotAllowed");
            }
            () if pool["currentOrchestratorVersion"] != earlier["currentOrchestratorVersion"] => "Upgrading",
            () if pool["count"] != earlier["count"] => "Scaling",
            () => "Updating",
        };
        self.pools.retain(|pool| pool["name"] != name);
        self.pools.push(pool);
        self.pools.sort_by_key(|pool| pool["name"].text().to_owned());
        self.begin(state, Some(name));
        self.accepted(if earlier.is_null() { 201 } else { 200 }, self.show_pool(self.pool(name)))
    }
}
