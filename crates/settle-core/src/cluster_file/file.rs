//! A cluster file once it has been parsed.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{spec::Spec, variables::OwnVariables};
use crate::{Location, http_check::HttpCheck, verdict::Rules, yaml::Lines};

/// A cluster file that has been parsed and checked.
#[derive(Debug)]
pub struct ClusterFile {
    /// The cluster's name, which includes that of its environment.
    pub name: String,
    /// The environment that was chosen, if the file has any.
    pub environment: Option<String>,
    pub spec: Spec,
    /// How long everything must stay ready, as `spec.ready.stableFor` says.
    pub stable_for: Option<Duration>,
    /// How long a container without a readiness probe must stay up, as `spec.ready.minUptime` says.
    pub min_uptime: Option<Duration>,
    /// The compiled rules of `spec.ready.rules`, followed by the pack.
    pub rules: Rules,
    /// The requests of `spec.ready.checks`.
    pub checks: Vec<HttpCheck>,
    /// The file as JSON, with its variables filled in and its environment merged in.
    pub document: Value,
    /// The values of the variables that were filled in, which may be secret. The caller of `parse` sets them.
    pub variables: Vec<String>,
    /// The names of the variables that the file refers to. The caller of `parse` sets them too.
    pub variable_names: BTreeSet<String>,
    pub own_variables: OwnVariables,
    pub(super) lines: Lines,
}

impl ClusterFile {
    /// Returns the line of a field, given a JSON pointer such as `/spec/addons/0/name`.
    pub fn locate(&self, pointer: &str) -> Location {
        self.lines.locate(pointer)
    }
}
