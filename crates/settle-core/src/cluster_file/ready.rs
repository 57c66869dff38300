//! The part of a cluster file that says when the cluster counts as ready.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::lenient::{duration, or_default};
use crate::{
    Error, Result,
    http_check::{self, HttpCheck},
    verdict::RuleSpec,
    yaml::Lines,
};

/// Says when the cluster counts as ready.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Ready {
    /// How long everything must stay ready without a break, such as `5s`.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub(super) stable_for: Option<Duration>,
    /// How long a new container without a readiness probe must stay up before it counts. The default is `5s`, and `0`
    /// turns this off.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub(super) min_uptime: Option<Duration>,
    /// Your own readiness rules, which come before Settle's. The first that answers for an object decides.
    #[serde(deserialize_with = "or_default")]
    pub(super) rules: Vec<RuleSpec>,
    /// Requests to applications, which must succeed once everything else is ready.
    #[serde(deserialize_with = "or_default")]
    pub(super) checks: Vec<CheckSpec>,
}

/// A real request that must succeed for the cluster to be ready.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Check", deny_unknown_fields)]
pub(super) struct CheckSpec {
    /// The name that its verdict is shown under.
    pub(super) name: String,
    http: HttpSpec,
}

/// A GET request to a Service, which goes through the API server.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Http", deny_unknown_fields)]
struct HttpSpec {
    /// The Service, as `NAMESPACE/NAME:PORT`. The port is a number or a name, and can be left out if there is only one.
    service: String,
    /// The path, with a query if need be. The default is `/`.
    path: Option<String>,
    /// The status code that the answer must have. The default is any from 200 to 299.
    status: Option<u16>,
    /// Text that the first MiB of the answer must contain.
    contains: Option<String>,
}

impl Ready {
    /// Returns the checks, or an error with the line of the first mistake in them.
    pub(super) fn compile_checks(&self, lines: &Lines) -> Result<Vec<HttpCheck>> {
        let compile = |(index, CheckSpec { name, http }): (usize, &CheckSpec)| {
            let at = format!("/spec/ready/checks/{index}");
            let mistake = |field: &str, cause: String| {
                Error::input(format!("check `{name}`: {cause}"))
                    .at(&lines.locate(&format!("{at}/http/{field}")))
            };
            let path = http_check::parse_path(http.path.as_deref().unwrap_or("/"))
                .map_err(|cause| mistake("path", cause))?;
            if let Some(status) = http.status.filter(|status| !(200..600).contains(status)) {
                return Err(mistake("status", format!("{status} is not a status from 200 to 599")));
            }
            let check = match http.service.split_once('/') {
                Some((namespace, service)) => HttpCheck::of_service(namespace, service, path),
                None => Err("the Service's namespace is missing".into()),
            };
            let check = check.map_err(|cause| {
                mistake("service", cause).hint("write NAMESPACE/NAME:PORT, such as shop/web:80")
            })?;
            Ok(check.named(name, http.status, http.contains.clone(), lines.locate(&at)))
        };
        self.checks.iter().enumerate().map(compile).collect()
    }
}
