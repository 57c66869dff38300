//! The Kubernetes version and the APIs that a chart is told of, which its templates see as `.Capabilities`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use settle_core::{Json, Object, chart::crds, kinds};
use settle_kube::{Discovery, Resource};
use sha2::{Digest, Sha256};

#[derive(Clone, Default)]
pub(super) struct Apis {
    /// What the API server answers at `/version`.
    version: Value,
    /// Each resource and subresource, by its API version and its plural.
    resources: BTreeMap<(String, String), Resource>,
}

/// Returns a resource's entry in `.Capabilities.APIVersions`, such as `apps/v1/Deployment`.
fn entry(resource: &Resource) -> String {
    format!("{}/{}", resource.api_version(), resource.kind.kind)
}

impl Apis {
    pub(super) fn new(version: Value, discovery: &Discovery) -> Self {
        let mut apis = Self { version, resources: BTreeMap::new() };
        apis.extend(discovery.resources().iter().chain(discovery.subresources()).cloned());
        apis
    }

    /// Adds the APIs that the CRDs among these objects define.
    pub(super) fn add_defined_by<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) {
        for Object { body: crd, .. } in objects.into_iter().filter(|object| crds::is_crd(object)) {
            let served = crd["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
            self.extend(served.map(|version| Resource {
                kind: kinds::defined_by(crd),
                version: version["name"].text().into(),
                plural: crd["spec"]["names"]["plural"].text().into(),
                namespaced: crd["spec"]["scope"] != "Cluster",
            }));
        }
    }

    fn extend(&mut self, resources: impl Iterator<Item = Resource>) {
        self.resources
            .extend(resources.map(|resource| ((resource.api_version(), resource.plural.clone()), resource)));
    }

    /// Returns these APIs without the kinds that have the given entries, and without their subresources.
    pub(super) fn without(&self, entries: &BTreeSet<String>) -> Self {
        let mut apis = self.clone();
        apis.resources.retain(|(api_version, plural), _| {
            let parent = plural.split('/').next().unwrap_or_default().to_owned();
            self.resources
                .get(&(api_version.clone(), parent))
                .is_none_or(|parent| !entries.contains(&entry(parent)))
        });
        apis
    }

    /// Returns an entry for each kind. Subresources are left out, since a CRD that is still to come does not bring its own.
    pub(super) fn entries(&self) -> BTreeSet<String> {
        self.resources.values().filter(|resource| !resource.plural.contains('/')).map(entry).collect()
    }

    pub(super) fn api_versions(&self) -> BTreeSet<&str> {
        self.resources.keys().map(|(api_version, _)| api_version.as_str()).collect()
    }

    pub(super) fn kubernetes_version(&self) -> Option<&str> {
        self.version["gitVersion"].as_str()
    }

    pub(super) fn digest(&self) -> String {
        hex::encode(&Sha256::digest(json!([self.kubernetes_version(), self.entries()]).to_string())[..8])
    }

    /// Returns the discovery document that an API server with these APIs has at `path`, if that is the path of one.
    pub(super) fn document(&self, path: &str) -> Option<Value> {
        let api_version = match path.split('/').collect::<Vec<_>>()[1..] {
            ["version"] => return Some(self.version.clone()),
            ["api"] => return Some(json!({"kind": "APIVersions", "versions": ["v1"]})),
            ["apis"] => {
                return Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": self.groups()}));
            }
            ["api", version] => version.to_owned(),
            ["apis", group, version] => format!("{group}/{version}"),
            _ => return None,
        };
        let describe = |resource: &Resource| json!({"name": resource.plural, "kind": resource.kind.kind, "namespaced": resource.namespaced});
        let resources: Vec<Value> = self
            .resources
            .values()
            .filter(|resource| resource.api_version() == api_version)
            .map(describe)
            .collect();
        (!resources.is_empty())
            .then(|| json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}))
    }

    fn groups(&self) -> Vec<Value> {
        let mut groups: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for api_version in self.api_versions() {
            if let Some((group, version)) = api_version.split_once('/') {
                groups
                    .entry(group)
                    .or_default()
                    .push(json!({"groupVersion": api_version, "version": version}));
            }
        }
        let describe = |(name, versions): (&str, Vec<Value>)| json!({"name": name, "preferredVersion": versions[0], "versions": versions});
        groups.into_iter().map(describe).collect()
    }
}
