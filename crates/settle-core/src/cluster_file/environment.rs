//! What differs from one environment to the next. These types check the form, and `overlay` merges the JSON itself.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{addon::Patch, lenient::version, pool::Pool, provider::ProviderSpec};
use crate::lifecycle::Version;

/// What one environment has in place of the rest of the file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Environment {
    /// Replaces the file's provider.
    provider: Option<ProviderSpec>,
    /// Replaces the file's Kubernetes version.
    #[serde(deserialize_with = "version")]
    #[schemars(with = "Option<String>")]
    version: Option<Version>,
    /// Replaces the file's pools.
    pools: Option<Vec<Pool>>,
    /// Replaces the file's namespace for Settle's own records.
    inventory_namespace: Option<String>,
    /// Values for `${NAME}`, which override those of `spec.variables`.
    variables: Option<BTreeMap<String, Value>>,
    /// What differs about each addon, by its name.
    addons: Option<BTreeMap<String, AddonOverrides>>,
}

/// What differs about one addon in an environment.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct AddonOverrides {
    /// Whether the addon is installed here.
    enabled: Option<bool>,
    /// Values that are merged over the chart's `helm.values`, as Helm merges files of values.
    values: Option<Map<String, Value>>,
    /// Files of values that come after the chart's `helm.valuesFiles`.
    values_files: Vec<PathBuf>,
    /// Patches that come after the addon's own.
    patches: Vec<Patch>,
}
