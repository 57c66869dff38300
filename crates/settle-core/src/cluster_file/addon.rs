//! An addon: where its objects come from, and what is changed about them.

use std::{borrow::Cow, path::PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::{Map, Value};

use crate::{
    Json, Object,
    change::{self, IGNORE_ANNOTATION},
    credentials,
};

/// It has one of `manifests`, `helm`, `kustomize` and `credentials`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Addon", deny_unknown_fields, rename_all = "camelCase")]
pub struct AddonSpec {
    pub name: String,
    /// For objects that name none. It is created if it is missing.
    pub namespace: Option<String>,
    /// Files, folders and https URLs.
    #[serde(default)]
    pub manifests: Vec<Short<Manifest>>,
    /// Objects, beside or in place of `manifests`.
    #[serde(default)]
    pub inline: Vec<Map<String, Value>>,
    /// For the operator: a ConfigMap in the resource's namespace, whose every key holds manifests.
    pub config_map: Option<String>,
    pub helm: Option<Helm>,
    /// The folder or URL of a kustomization.
    pub kustomize: Option<String>,
    /// Makes this the built-in addon that gives pods your cloud credentials.
    pub credentials: Option<credentials::Spec>,
    /// Addons that must be ready first.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Fill in `${NAME}` in its manifests, its kustomization's output or its values files too.
    #[serde(default)]
    pub substitute: bool,
    /// Objects to leave out.
    #[serde(default)]
    pub exclude: Vec<Short<Selector>>,
    #[serde(default)]
    pub patches: Vec<Patch>,
    /// Fields that are set when an object is created, and then left to others.
    #[serde(default)]
    pub ignore_fields: Vec<Short<IgnoredFields>>,
    /// `false` is the same as taking the addon out of the file.
    #[serde(default = "yes")]
    pub enabled: bool,
}

fn yes() -> bool {
    true
}

/// A mapping that may also be written as one piece of text.
#[derive(Debug, Clone)]
pub struct Short<T>(pub T);

impl<'de, T: DeserializeOwned + From<String>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => Ok(Self(text.into())),
            mapping @ Value::Object(_) => T::deserialize(mapping).map(Self).map_err(de::Error::custom),
            _ => Err(de::Error::custom("expected text or a mapping")),
        }
    }
}

impl<T: JsonSchema> JsonSchema for Short<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(rename = "url")]
    pub place: String,
    /// The download must have this checksum, and is then kept.
    pub sha256: Option<String>,
}

impl From<String> for Manifest {
    fn from(place: String) -> Self {
        Self { place, sha256: None }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    /// A folder, an archive, an `oci://` reference, a URL, or a name in `repo`.
    pub chart: String,
    /// The URL of a chart repository.
    pub repo: Option<String>,
    pub version: Option<String>,
    /// The name of the release, if not the addon's.
    pub release: Option<String>,
    #[serde(default)]
    pub values_files: Vec<PathBuf>,
    /// These override the files.
    pub values: Option<Map<String, Value>>,
    /// Reach the OCI registry without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// Start post-install and post-upgrade hooks once the chart is applied, and not only once it is ready.
    #[serde(default)]
    pub early_post_hooks: bool,
}

/// The objects that agree with every field that is given. As text: `KIND` or `KIND/NAME`.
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
        let (kind, name) =
            text.split_once('/').map_or((&*text, None), |(kind, name)| (kind, Some(name.into())));
        Self { kind: Some(kind.into()), name, ..Self::default() }
    }
}

impl Selector {
    /// `home` is the namespace of an object that names none.
    pub fn selects(&self, object: &Object, home: &str) -> bool {
        let namespace = if object.id.namespace.is_empty() { home } else { &object.id.namespace };
        let fields = [
            (&self.group, object.id.kind.group.as_str()),
            (&self.namespace, namespace),
            (&self.name, &object.id.name),
        ];
        self.kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(&object.id.kind.kind))
            && fields.iter().all(|(wanted, actual)| wanted.as_deref().is_none_or(|wanted| wanted == *actual))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// Without one, the patch's own `kind` and `metadata.name` choose the object.
    pub target: Option<Short<Selector>>,
    /// A mapping to merge, a list of JSON patch operations, or either as YAML text.
    pub patch: Value,
}

/// As text: one path, for every object that has it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IgnoredFields {
    pub kind: Option<String>,
    pub name: Option<String>,
    pub paths: Vec<String>,
}

impl From<String> for IgnoredFields {
    fn from(path: String) -> Self {
        Self { paths: vec![path], ..Self::default() }
    }
}

impl IgnoredFields {
    /// Annotates `object` with those of the paths that it has. Returns whether there were any.
    pub fn mark(&self, object: &mut Object) -> bool {
        let is_chosen = Selector { kind: self.kind.clone(), name: self.name.clone(), ..Selector::default() }
            .selects(object, "");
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
