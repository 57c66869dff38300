//! The cluster file, `settle.yaml`.

mod check;
pub(crate) mod explain;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{
    Error, Json, Location, Object, Result,
    change::{self, IGNORE_ANNOTATION},
    credentials,
    text::parse_duration,
    verdict::{Entry, Rules},
    yaml::{self, Lines},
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
    lines: Lines,
}

#[derive(Deserialize)]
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

#[derive(Deserialize)]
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    pub provider: Provider,
    pub version: Option<String>,
    /// `None` leaves the choice to the provider; an empty list asks for no nodes.
    pub pools: Option<Vec<Pool>>,
    pub addons: Vec<Addon>,
    ready: Ready,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Ready {
    #[serde(deserialize_with = "duration")]
    stable_for: Option<Duration>,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<Entry>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Provider {
    #[serde(deserialize_with = "or_default")]
    Local(Local),
    #[serde(deserialize_with = "or_default")]
    Existing(Existing),
}

impl Default for Provider {
    fn default() -> Self {
        Self::Local(Local::default())
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {
    /// A folder with the user's own control-plane programs.
    pub binaries: Option<PathBuf>,
    /// The API server's port on loopback.
    pub port: Option<std::num::NonZeroU16>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Existing {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub name: String,
    #[serde(default = "one")]
    pub count: u16,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: TaintEffect,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Addon {
    pub name: String,
    /// For objects that name none. It is created if it is missing.
    pub namespace: Option<String>,
    /// Files, folders and https URLs.
    #[serde(default)]
    pub manifests: Vec<String>,
    /// Makes this the built-in addon, in place of manifests.
    pub credentials: Option<credentials::Spec>,
    /// Addons that must be ready first.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Fields that are set when an object is created, and then left to others.
    #[serde(default)]
    pub ignore_fields: Vec<IgnoredFields>,
    /// `false` is the same as taking the addon out of the file.
    #[serde(default = "yes")]
    pub enabled: bool,
}

/// Written as a mapping, or as one path for every object that has it.
#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct IgnoredFields {
    pub kind: Option<String>,
    pub name: Option<String>,
    pub paths: Vec<String>,
}

impl<'de> Deserialize<'de> for IgnoredFields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(path) => Ok(Self { paths: vec![path], ..Self::default() }),
            entry => Self::deserialize(entry).map_err(serde::de::Error::custom),
        }
    }
}

impl IgnoredFields {
    /// Annotates `object` with those of the paths that it has. Returns whether there were any.
    pub fn mark(&self, object: &mut Object) -> bool {
        let is_chosen = self.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(&object.id.kind.kind))
            && self.name.as_ref().is_none_or(|name| *name == object.id.name);
        let paths: Vec<&str> = self
            .paths
            .iter()
            .map(String::as_str)
            .filter(|path| is_chosen && change::names_any_field(path, &object.body))
            .collect();
        if !paths.is_empty() {
            let all: Vec<&str> =
                object.body.annotation(IGNORE_ANNOTATION).into_iter().chain(paths.iter().copied()).collect();
            object.body["metadata"]["annotations"][IGNORE_ANNOTATION] = all.join(",").into();
        }
        !paths.is_empty()
    }
}

fn yes() -> bool {
    true
}

fn one() -> u16 {
    1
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

/// Whether a document is meant as a cluster file, valid or not.
pub fn is_cluster(document: &Value) -> bool {
    document["kind"] == "Cluster" && document["apiVersion"].text().split('/').next() == Some(GROUP)
}

impl ClusterFile {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self> {
        let mut documents = yaml::parse(file, bytes, usize::MAX)?.into_iter();
        let mut document = documents.next().ok_or_else(|| Error::input(format!("{file} is empty")))?;
        check::header(&document)?;
        if let Some(extra) = documents.next() {
            return Err(Error::input("a cluster file holds one document")
                .at(&extra.lines.locate(""))
                .hint("list other manifests under `spec.addons`"));
        }
        drop_empty_sections(&mut document.value);
        let resource: Resource = explain::deserialize(&document)?;
        let Resource { metadata, spec, .. } = resource;
        let rules = Rules::compile(&spec.ready.rules, &document.lines, "/spec/ready/rules")?;
        let stable_for = spec.ready.stable_for;
        let cluster = Self { name: metadata.name, spec, stable_for, rules, lines: document.lines };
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
            let known = ["spec", "provider", "pools", "addons", "ready"];
            fields.retain(|key, value| !(value.is_null() && known.contains(&key.as_str())));
        }
    }
}

#[cfg(test)]
mod tests;
