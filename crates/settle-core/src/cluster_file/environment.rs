//! What differs from one environment to the next. These types check the form, and `overlay` merges the JSON itself, apart
//! from a chart's values.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    addon::{AddonSpec, Patch},
    lenient::version,
    pool::Pool,
    provider::ProviderSpec,
};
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

impl Environment {
    /// Gives each chart among `addons` the values that this environment has for it.
    pub(super) fn give_values(self, addons: &mut [AddonSpec]) {
        for (name, overrides) in self.addons.into_iter().flatten() {
            let addon = addons.iter_mut().find(|addon| addon.name == name);
            if let Some(helm) = addon.and_then(|addon| addon.helm.as_mut()) {
                helm.of_environment = (overrides.values_files, overrides.values);
            }
        }
    }
}

/// What differs about one addon in an environment.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct AddonOverrides {
    /// Whether the addon is installed here.
    enabled: Option<bool>,
    /// Values that override all others of the chart.
    values: Option<Map<String, Value>>,
    /// Files of values that override the addon's `helm.valuesFiles` and `helm.values`.
    values_files: Vec<PathBuf>,
    /// Patches that come after the addon's own.
    patches: Vec<Patch>,
}
