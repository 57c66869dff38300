//! The resource group, cluster and pools of the Azure double. As in Azure, a resource shows the target of an
//! operation at once, while the operation is still running.

use serde_json::{Value, json};
use settle_core::Json;

use super::{answer::Answer, monitor::Monitor};
use crate::web::Request;

/// How many reads it takes for an operation to end.
const READS_PER_OPERATION: usize = 3;
/// A VM size for which the creation of a pool fails.
const SOLD_OUT: &str = "Standard_SoldOut";
/// Fields that the double refuses in the body of a PUT.
const READ_ONLY: [&str; 5] =
    ["provisioningState", "currentKubernetesVersion", "currentOrchestratorVersion", "fqdn", "eTag"];

/// The resources that exist in the double, and the operation that is running on them.
#[derive(Clone, Default)]
pub struct Resources {
    /// True if the double is as hard on a client as the contract allows: a PUT resets what it leaves out, the
    /// cluster looks idle while a pool is busy, there are eTags and pages, a poll URL expires with its
    /// operation, and a busy cluster answers 400 rather than 409.
    pub(super) is_harsh: bool,
    /// The resource group, or `Null` if it does not exist.
    pub group: Value,
    /// The other resources in the group, apart from those of Azure Monitor.
    pub neighbours: Vec<Value>,
    /// The cluster without its pools, or `Null` if it does not exist.
    pub cluster: Value,
    /// The properties of each pool, with its name among them.
    pub pools: Vec<Value>,
    pub monitor: Monitor,
    /// Every operation that was begun, such as `Scaling a`.
    pub operations: Vec<String>,
    /// While this is true, no operation makes progress.
    pub is_held: bool,
    /// How many more reads the running operation takes.
    reads_left: usize,
    /// The numbers of the operations that have failed.
    failures: Vec<usize>,
}

/// Returns the patch version that Azure would choose for a minor version, or for none.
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

    /// Returns the properties of a pool, or `Null` if there is no such pool.
    pub fn pool(&self, name: &str) -> &Value {
        self.pools.iter().find(|pool| pool["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn is_busy(&self) -> bool {
        self.reads_left > 0
    }

    /// Begins an operation with this provisioning state on one pool, or else on the whole cluster. Tests call
    /// it to imitate another client.
    pub fn begin(&mut self, state: &str, pool: Option<&str>) {
        self.operations.push(format!("{state} {}", pool.unwrap_or("cluster")));
        self.reads_left = READS_PER_OPERATION;
        for each in &mut self.pools {
            if pool.is_none_or(|name| each["name"] == name) {
                each["provisioningState"] = state.into();
            }
        }
        if pool.is_none() {
            self.cluster["properties"]["provisioningState"] = state.into();
        } else if !self.is_harsh {
            self.cluster["properties"]["provisioningState"] = "Updating".into();
        }
    }

    /// Counts one read, and ends the running operation if that was its last.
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
            if pool["vmSize"] == SOLD_OUT {
                self.failures.push(self.operations.len());
                pool["provisioningState"] = "Failed".into();
            } else {
                pool["provisioningState"] = "Succeeded".into();
            }
        }
        match self.operations.last().unwrap().as_str() {
            "Deleting group" => self.group = Value::Null,
            "Deleting cluster" => self.cluster = Value::Null,
            _ => self.cluster["properties"]["provisioningState"] = "Succeeded".into(),
        }
    }

    /// Adds the current eTag to a resource, if the double is harsh.
    fn tagged(&self, mut value: Value) -> Value {
        if self.is_harsh {
            value["eTag"] = format!("tag-{}", self.operations.len()).into();
        }
        value
    }

    /// Returns the cluster as a GET shows it, with its pools.
    fn show_cluster(&self) -> Value {
        let mut cluster = self.tagged(self.cluster.clone());
        cluster["properties"]["agentPoolProfiles"] =
            self.pools.iter().map(|pool| self.tagged(pool.clone())).collect();
        cluster
    }

    /// Returns a pool as a GET shows it.
    fn show_pool(&self, pool: &Value) -> Value {
        let mut properties = self.tagged(pool.clone());
        let name = properties.as_object_mut().unwrap().remove("name");
        json!({
            "id": "/pool",
            "name": name,
            "type": "Microsoft.ContainerService/managedClusters/agentPools",
            "properties": properties,
        })
    }

    /// Returns the response to a request that has begun the latest operation.
    fn accepted(&self, code: u16, body: Value) -> Answer {
        Answer { code, body, operation: Some(self.operations.len()) }
    }

    /// Carries out a request on the resource at `path`. A path of four segments is that of the resource
    /// group.
    pub(super) fn answer(&mut self, request: &Request, path: &str, body: Value) -> Answer {
        let method = request.method.as_str();
        if let Some(answer) = self.monitor.answer(method, &request.path, &body, !self.cluster.is_null()) {
            return answer;
        }
        let segments: Vec<&str> = path.split('/').skip(1).collect();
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
            ("GET", [_, _, _, _, "resources"]) => {
                let contents: Vec<&Value> =
                    self.neighbours.iter().chain(self.monitor.rules.values()).collect();
                Answer::new(200, json!({"value": contents}))
            }
            ("DELETE", [_, _, _, _]) => {
                self.operations.push("Deleting group".into());
                self.group["properties"]["provisioningState"] = "Deleting".into();
                self.reads_left = READS_PER_OPERATION;
                self.accepted(202, Value::Null)
            }
            ("PUT", [.., "managedClusters", _]) if self.cluster.is_null() => self.create(path, body),
            _ if self.cluster.is_null() => Answer::wrapped(404, "ResourceNotFound"),
            ("GET", [.., "managedClusters", _]) => Answer::new(200, self.show_cluster()),
            ("GET", [.., "agentPools"]) => Answer::new(
                200,
                json!({"value": self.pools.iter().map(|pool| self.show_pool(pool)).collect::<Value>()}),
            ),
            ("GET", [.., "upgradeProfiles", _]) => {
                let upgrades = json!([{"kubernetesVersion": "1.34.1"}]);
                Answer::new(200, json!({"properties": {"controlPlaneProfile": {"upgrades": upgrades}}}))
            }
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

    /// Answers a poll of the operation with this number. An operation that has not failed carries an error
    /// all the same, which a client must ignore.
    fn poll(&self, number: usize) -> Answer {
        let stale = json!({"code": "NotLatestOperation", "message": "This says nothing."});
        match number {
            _ if self.is_busy() && number == self.operations.len() => {
                Answer::new(200, json!({"status": "CreatingAgentPools: 0/1 nodes completed", "error": stale}))
            }
            _ if self.failures.contains(&number) => {
                let error = json!({"code": "SkuNotAvailable", "message": "That size is sold out."});
                Answer::new(200, json!({"status": "Failed", "error": error}))
            }
            _ if self.is_harsh => Answer::bare(404, "NotFound"),
            _ => Answer::new(200, json!({"status": "Succeeded", "error": stale})),
        }
    }

    /// Returns a new pool with the `given` properties, and Azure's defaults for the others.
    fn new_pool(&self, name: &str, given: &Value) -> Value {
        let mut pool = json!({
            "name": name,
            "vmSize": "Standard_DS2_v2",
            "osDiskSizeGB": 128,
            "maxPods": 250,
            "enableAutoScaling": false,
            "upgradeSettings": {"maxSurge": "10%"},
        });
        pool["orchestratorVersion"] = self.cluster["properties"]["kubernetesVersion"].clone();
        for (key, value) in given.fields() {
            pool[key] = value.clone();
        }
        pool["currentOrchestratorVersion"] = full_version(&pool["orchestratorVersion"]);
        pool["nodeLabels"]["kubernetes.azure.com/mode"] = "added".into();
        pool
    }

    /// Handles the PUT that creates the cluster, and adds the fields that Azure would.
    fn create(&mut self, path: &str, mut body: Value) -> Answer {
        let pools = body["properties"].as_object_mut().unwrap().remove("agentPoolProfiles").unwrap();
        let properties = &mut body["properties"];
        properties["kubernetesVersion"] = properties["kubernetesVersion"].as_str().unwrap_or("1.33").into();
        properties["currentKubernetesVersion"] = full_version(&properties["kubernetesVersion"]);
        properties["addonProfiles"]["azurepolicy"] =
            json!({"enabled": true, "config": null, "identity": {"clientId": "c"}});
        properties["fqdn"] = "example.test".into();
        properties["servicePrincipalProfile"] = json!({"clientId": "msi"});
        body["id"] = path.to_lowercase().into();
        body["name"] = path.rsplit('/').next().into();
        body["identity"]["principalId"] = "p".into();
        self.cluster = body;
        self.pools = pools.items().iter().map(|pool| self.new_pool(pool["name"].text(), pool)).collect();
        self.begin("Creating", None);
        self.accepted(201, self.show_cluster())
    }

    /// Handles a PUT of the existing cluster. It cannot add a pool or change the DNS prefix.
    fn update(&mut self, mut body: Value) -> Answer {
        let profiles =
            body["properties"].as_object_mut().unwrap().remove("agentPoolProfiles").unwrap_or_default();
        let earlier = self.cluster.clone();
        let version = full_version(&body["properties"]["kubernetesVersion"]);
        if profiles.items().iter().any(|profile| self.pool(profile["name"].text()).is_null())
            || body["properties"]["dnsPrefix"] != earlier["properties"]["dnsPrefix"]
        {
            return Answer::bare(400, "BadRequest");
        }
        for pool in std::mem::take(&mut self.pools) {
            match profiles.items().iter().find(|profile| profile["name"] == pool["name"]).cloned() {
                Some(mut given) => {
                    if self.is_harsh && given["orchestratorVersion"].is_null() {
                        given["orchestratorVersion"] = version.clone();
                    }
                    self.pools.push(self.revised(&pool, &given));
                }
                // The harsh double drops a pool that the request leaves out.
                None if self.is_harsh => {}
                None => self.pools.push(pool),
            }
        }
        self.cluster["properties"] = self.merged(&earlier["properties"], &body["properties"]);
        self.cluster["properties"]["currentKubernetesVersion"] = version.clone();
        if self.is_harsh || !body["tags"].is_null() {
            self.cluster["tags"] = body["tags"].take();
        }
        let is_upgrade = version != earlier["properties"]["currentKubernetesVersion"];
        self.begin(if is_upgrade { "Upgrading" } else { "Updating" }, None);
        self.accepted(200, self.show_cluster())
    }

    /// Returns the properties that result from a PUT of `given`. The harsh double keeps nothing of `earlier`
    /// but the name.
    fn merged(&self, earlier: &Value, given: &Value) -> Value {
        earlier
            .fields()
            .filter(|(key, _)| !self.is_harsh || *key == "name")
            .chain(given.fields())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// Returns the pool that results from a PUT of `given` over `earlier`.
    fn revised(&self, earlier: &Value, given: &Value) -> Value {
        let mut pool = self.merged(earlier, given);
        pool["currentOrchestratorVersion"] = full_version(&pool["orchestratorVersion"]);
        pool
    }

    /// Handles the PUT that creates or changes one pool.
    fn put_pool(&mut self, name: &str, given: &Value) -> Answer {
        let earlier = self.pool(name).clone();
        let pool = if earlier.is_null() { self.new_pool(name, given) } else { self.revised(&earlier, given) };
        let version = &pool["currentOrchestratorVersion"];
        if version.text() > self.cluster["properties"]["currentKubernetesVersion"].text() {
            return Answer::bare(400, "NodePoolMcVersionIncompatible");
        }
        let state = if earlier.is_null() {
            "Creating"
        } else if pool["vmSize"] != earlier["vmSize"] {
            return Answer::bare(400, "PropertyChangeNotAllowed");
        } else if *version != earlier["currentOrchestratorVersion"] {
            "Upgrading"
        } else if pool["count"] != earlier["count"] {
            "Scaling"
        } else {
            "Updating"
        };
        self.pools.retain(|pool| pool["name"] != name);
        self.pools.push(pool);
        self.pools.sort_by_key(|pool| pool["name"].text().to_owned());
        self.begin(state, Some(name));
        self.accepted(if earlier.is_null() { 201 } else { 200 }, self.show_pool(self.pool(name)))
    }
}
