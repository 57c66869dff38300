//! An addon in a cluster file: where its objects come from, and what is changed about them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    lenient::Short,
    remote::{GitSource, OciSource},
};
use crate::{
    Json, Object,
    change::{self, IGNORE_ANNOTATION},
    credentials,
    release_mark::ReleaseId,
};

/// Something to install on the cluster. Give it one of `manifests`, `helm`, `kustomize` and `credentials`, or else only `git`
/// or `oci`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Addon", deny_unknown_fields, rename_all = "camelCase")]
pub struct AddonSpec {
    /// The name by which `needs` and messages refer to this addon.
    pub name: String,
    /// The namespace for objects that name none. It is created if it is missing.
    pub namespace: Option<String>,
    /// A git repository to take the files from. The paths in `manifests`, `kustomize` and `helm.chart` then start from its
    /// folder. Without any of those, the folder itself is the chart, the kustomization or the manifests.
    pub git: Option<Short<GitSource>>,
    /// An OCI artifact to take the files from, in the same way as with `git`.
    pub oci: Option<Short<OciSource>>,
    /// Files, folders, globs and https URLs to read objects from. Paths are relative to the cluster file.
    #[serde(default)]
    pub manifests: Vec<Short<Manifest>>,
    /// Objects that are written out here, in addition to `manifests` or in their place.
    #[serde(default)]
    pub inline: Vec<Map<String, Value>>,
    /// Only for the operator: a ConfigMap in the resource's namespace, each key of which holds manifests.
    pub config_map: Option<String>,
    /// A Helm chart to render and apply.
    pub helm: Option<Helm>,
    /// The folder or URL of a kustomization to build and apply.
    pub kustomize: Option<String>,
    /// Makes this the built-in addon that gives pods your cloud credentials.
    pub credentials: Option<credentials::Spec>,
    /// The names of the addons that must be ready before this one is applied.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Whether `${NAME}` is also filled in within its manifests, its kustomization's output or its values files.
    #[serde(default)]
    pub substitute: bool,
    /// Objects of this addon to leave out.
    #[serde(default)]
    pub exclude: Vec<Short<Selector>>,
    /// Changes to make to this addon's objects before they are applied.
    #[serde(default)]
    pub patches: Vec<Patch>,
    /// Fields that are set when an object is created, and then left to others.
    #[serde(default)]
    pub ignore_fields: Vec<Short<IgnoredFields>>,
    /// Setting this to `false` is the same as taking the addon out of the file.
    #[serde(default = "enabled_by_default")]
    pub enabled: bool,
}

impl AddonSpec {
    /// Returns true if its files come from a git repository or an OCI artifact.
    pub fn is_fetched(&self) -> bool {
        self.git.is_some() || self.oci.is_some()
    }

    /// Returns the release that the addon is installed as, if it is a chart.
    pub fn release(&self) -> Option<ReleaseId> {
        Some(ReleaseId {
            namespace: self.namespace.as_deref().unwrap_or("default").into(),
            name: self.helm.as_ref()?.release.as_ref().unwrap_or(&self.name).clone(),
        })
    }
}

fn enabled_by_default() -> bool {
    true
}

/// A manifest to download, with its checksum.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The URL to download. A file or a folder may be given too, but without `sha256`.
    #[serde(rename = "url")]
    pub place: String,
    /// The SHA-256 checksum that the download must have. With one, it is downloaded only once.
    pub sha256: Option<String>,
}

impl From<String> for Manifest {
    fn from(place: String) -> Self {
        Self { place, sha256: None }
    }
}

/// A Helm chart and its values.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    /// The chart: a folder, an archive, an `oci://` reference, a URL, or the name of a chart in `repo`.
    pub chart: String,
    /// The URL of a chart repository.
    pub repo: Option<String>,
    /// The version of the chart to pull, or a range. A chart with an exact version is downloaded only once.
    pub version: Option<String>,
    /// The name of the release. The default is the addon's name.
    pub release: Option<String>,
    /// Files of values. Later ones override earlier ones.
    #[serde(default)]
    pub values_files: Vec<PathBuf>,
    /// Values that override those in `valuesFiles`.
    pub values: Option<Map<String, Value>>,
    /// Whether to reach the OCI registry without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// Whether post-install and post-upgrade hooks start once the chart is applied, without waiting until it
    /// is ready.
    #[serde(default)]
    pub early_post_hooks: bool,
    /// Whether to leave out the CRDs in the `crds` folders of the chart and its subcharts.
    #[serde(default)]
    pub skip_crds: bool,
    /// The chosen environment's own `valuesFiles` and `values`.
    #[serde(skip)]
    pub of_environment: (Vec<PathBuf>, Option<Map<String, Value>>),
}

/// Some files of values, and the inline values that override them.
pub type ValuesLayer<'a> = (&'a [PathBuf], Option<&'a Map<String, Value>>);

impl Helm {
    /// Returns the addon's values and then the environment's, which override all of them.
    pub fn values_in_order(&self) -> [ValuesLayer<'_>; 2] {
        let (files, inline) = &self.of_environment;
        [(&self.values_files, self.values.as_ref()), (files, inline.as_ref())]
    }
}

/// Selects the objects that match every field that is given. It may also be written as `KIND` or `KIND/NAME`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    pub group: Option<String>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl From<String> for Selector {
    fn from(text: String) -> Self {
        match text.split_once('/') {
            Some((kind, name)) => {
                Self { kind: Some(kind.into()), name: Some(name.into()), ..Self::default() }
            }
            None => Self { kind: Some(text), ..Self::default() },
        }
    }
}

impl Selector {
    /// Returns true if the object matches. `default_namespace` is the namespace of an object that names none.
    pub fn selects(&self, object: &Object, default_namespace: &str) -> bool {
        let namespace = if object.id.namespace.is_empty() { default_namespace } else { &object.id.namespace };
        let fields = [
            (&self.group, object.id.kind.group.as_str()),
            (&self.namespace, namespace),
            (&self.name, &object.id.name),
        ];
        self.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(&object.id.kind.kind))
            && fields.iter().all(|(wanted, actual)| wanted.as_deref().is_none_or(|wanted| wanted == *actual))
    }
}

/// A change to make to some of an addon's objects.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// The objects to change. The default is the one that the patch's own `kind` and `metadata.name` name.
    pub target: Option<Short<Selector>>,
    /// A mapping to merge into the object, or a list of JSON patch operations. Either may be given as YAML text.
    pub patch: Value,
}

/// Fields to leave to others. A single path may be written alone, and then applies to every object that has it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IgnoredFields {
    /// Limits this to objects of one kind.
    pub kind: Option<String>,
    /// Limits this to objects with this name.
    pub name: Option<String>,
    /// The fields, such as `spec.replicas` or `/data/last.run`. A `*` stands for any key or item.
    pub paths: Vec<String>,
}

impl From<String> for IgnoredFields {
    fn from(path: String) -> Self {
        Self { paths: vec![path], ..Self::default() }
    }
}

impl IgnoredFields {
    /// Adds those of the paths that `object` has to its ignore-fields annotation, if it is selected. Returns
    /// true if it added any.
    pub fn mark(&self, object: &mut Object) -> bool {
        let selector = Selector { kind: self.kind.clone(), name: self.name.clone(), ..Selector::default() };
        if !selector.selects(object, "") {
            return false;
        }
        let mut paths: Vec<&str> = self.paths.iter().map(String::as_str).collect();
        paths.retain(|path| change::names_any_field(path, &object.body));
        if paths.is_empty() {
            return false;
        }
        if let Some(earlier) = object.body.annotation(IGNORE_ANNOTATION) {
            paths.insert(0, earlier);
        }
        object.body["metadata"]["annotations"][IGNORE_ANNOTATION] = paths.join(",").into();
        true
    }
}
