//! The cluster file, `settle.yaml`.

mod addon;
pub mod aks;
mod check;
mod confinement;
mod edits;

pub mod hosts;
pub mod local;
pub mod provision;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

pub use self::{
    addon::{AddonSpec, Helm, Manifest, Short},
    confinement::self_contained_kubeconfig,
    edits::merge,
    local::LocalSpec,
};
use crate::{
    Error, Json, Location, Result,
    lifecycle::Version,
    text::parse_duration,
    verdict::{RuleSpec, Rules},
    yaml::{self, Lines, Variables},
};

pub const GROUP: &str = "kubesettle.dev";
pub const API_VERSION: &str = "kubesettle.dev/v1alpha1";

#[derive(Debug)]
pub struct ClusterFile {
    pub name: String,
    pub spec: Spec,
    /// `spec.ready.stableFor`: how long everything must stay ready.
    pub stable_for: Option<Duration>,
    /// `spec.ready.rules`, and the pack.
    pub rules: Rules,
    /// As it was read, with its variables filled in.
    pub document: Value,
    /// The values of those, which may be secret.
    pub variables: Vec<String>,
    lines: Lines,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Resource {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Metadata {
    name: String,
    // These matter to a cluster that stores the document, and not to a run.
    #[serde(rename = "namespace")]
    _namespace: Option<String>,
    #[serde(rename = "labels")]
    _labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "annotations")]
    _annotations: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    pub provider: ProviderSpec,
    /// Of Kubernetes, such as `1.34.3`. Without a patch, any of that minor version.
    #[serde(deserialize_with = "version")]
    #[schemars(with = "Option<String>")]
    pub version: Option<Version>,
    /// Without it, the choice is the provider's. An empty list asks for no nodes.
    pub pools: Option<Vec<Pool>>,
    /// On each machine of the `hosts` provider, or here with `settle provision`.
    pub provision: Vec<provision::ProvisionStep>,
    pub addons: Vec<AddonSpec>,
    /// What the operator does when the resource is deleted.
    pub deletion_policy: DeletionPolicy,
    ready: Ready,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Ready {
    /// How long everything must be ready without a break, such as `5s`.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    stable_for: Option<Duration>,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<RuleSpec>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Provider", rename_all = "camelCase")]
pub enum ProviderSpec {
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<LocalSpec>")]
    Local(LocalSpec),
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<ExistingSpec>")]
    Existing(ExistingSpec),
    Hosts(hosts::HostsSpec),
    Aks(Box<aks::AksSpec>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    /// Leave the cluster and its addons.
    #[default]
    Orphan,
    /// Do what `settle down` does.
    Delete,
}

impl Default for ProviderSpec {
    fn default() -> Self {
        Self::Local(LocalSpec::default())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Existing", deny_unknown_fields, rename_all = "camelCase")]
pub struct ExistingSpec {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// For the operator: the account in the resource's namespace to act as, on the operator's own cluster.
    pub service_account: Option<String>,
    /// For the operator: a Secret in the resource's namespace, with the key `kubeconfig` or `value`.
    pub kubeconfig_secret: Option<String>,
}

/// The fields after `taints` are for `aks`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    /// The default is 1.
    pub count: Option<u16>,
    pub labels: Option<BTreeMap<String, String>>,
    pub taints: Option<Vec<Taint>>,
    /// Of its machines, such as `Standard_D4ds_v5`.
    pub size: Option<String>,
    pub autoscale: Option<aks::Autoscale>,
    pub mode: Option<aks::Mode>,
    pub zones: Option<Vec<String>>,
    #[serde(rename = "diskGB")]
    pub disk_gb: Option<u16>,
    pub max_pods: Option<u16>,
    /// Such as `1` or `33%`, in quotes.
    pub max_surge: Option<String>,
    /// If not the cluster's.
    #[serde(default, deserialize_with = "version")]
    #[schemars(with = "Option<String>")]
    pub version: Option<Version>,
    /// Merged into the agent pool's `properties`.
    #[serde(default)]
    pub properties: Map<String, Value>,
}

impl Pool {
    pub fn count(&self) -> u16 {
        self.count.unwrap_or(1)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: TaintEffect,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Version>, D::Error> {
    let read = |text: String| {
        Version::parse(&text)
            .ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a version such as 1.34.3")))
    };
    Option::deserialize(from)?.map(read).transpose()
}

/// Lets `local:` stand for `local: {}`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// YAML reads a bare `0` as a number.
fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let read = |value: Value| parse_duration(&value.as_str().map_or_else(|| value.to_string(), Into::into));
    Option::deserialize(from)?.map(read).transpose().map_err(serde::de::Error::custom)
}

/// The JSON Schema of a cluster file.
pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Resource>().to_value();
    schema["title"] = "Settle cluster file".into();
    schema["properties"]["apiVersion"]["const"] = API_VERSION.into();
    schema["properties"]["kind"]["const"] = "Cluster".into();
    schema
}

/// Whether a file is meant as a cluster file, valid or not.
pub fn is_cluster_file(bytes: &[u8]) -> bool {
    let documents =
        (bytes.len() < 1 << 20).then(|| yaml::parse_with("", bytes, 0, Some(&|_| Some(String::new()))));
    matches!(documents.as_ref().map(|documents| documents.as_deref()), Some(Ok([only])) if is_cluster(&only.value))
}

/// Whether a document is.
pub fn is_cluster(document: &Value) -> bool {
    document["kind"] == "Cluster" && document["apiVersion"].text().split('/').next() == Some(GROUP)
}

impl ClusterFile {
    pub fn parse(file: &str, bytes: &[u8], variables: Option<Variables<'_>>) -> Result<Self> {
        let mut documents = yaml::parse_with(file, bytes, usize::MAX, variables)?.into_iter();
        let mut document = documents.next().ok_or_else(|| Error::input(format!("{file} is empty")))?;
        check::header(&document)?;
        if let Some(extra) = documents.next() {
            return Err(Error::input("a cluster file holds one document")
                .at(&extra.lines.locate(""))
                .hint("list other manifests under `spec.addons`"));
        }
        drop_empty_sections(&mut document.value);
        let resource: Resource = yaml::deserialize(&document)?;
        let Resource { metadata, spec, .. } = resource;
        let rules = Rules::compile(&spec.ready.rules, &document.lines, "/spec/ready/rules")?;
        let stable_for = spec.ready.stable_for;
        let cluster = Self {
            name: metadata.name,
            spec,
            stable_for,
            rules,
            document: document.value,
            variables: Vec::new(),
            lines: document.lines,
        };
        check::meaning(&cluster)?;
        Ok(cluster)
    }

    /// The place of a field, such as `/spec/addons/0/name`.
    pub fn locate(&self, pointer: &str) -> Location {
        self.lines.locate(pointer)
    }
}

/// `addons:` with every entry commented out means no addons.
fn drop_empty_sections(document: &mut Value) {
    for section in ["/spec", ""] {
        if let Some(fields) = document.pointer_mut(section).and_then(Value::as_object_mut) {
            let known = ["spec", "provider", "pools", "provision", "addons", "ready"];
            fields.retain(|key, value| !(value.is_null() && known.contains(&key.as_str())));
        }
    }
}

#[cfg(test)]
mod tests;
