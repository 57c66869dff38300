//! The label and the annotations by which Helm knows that an object belongs to one of its releases.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Json, Result, text::is_dns_subdomain};

pub(crate) const NAME_ANNOTATION: &str = "meta.helm.sh/release-name";
const NAMESPACE_ANNOTATION: &str = "meta.helm.sh/release-namespace";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const MAX_NAME_LENGTH: usize = 53;

/// Identifies a Helm release.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    pub namespace: String,
    pub name: String,
}

impl ReleaseId {
    /// Returns the release that an object's annotations name, if they name one.
    pub fn of(object: &Value) -> Option<Self> {
        Some(Self {
            name: object.annotation(NAME_ANNOTATION)?.into(),
            namespace: object.annotation(NAMESPACE_ANNOTATION).unwrap_or_default().into(),
        })
    }

    /// Fails if Helm would refuse the name.
    pub fn check_name(&self) -> Result<()> {
        if self.name.len() > MAX_NAME_LENGTH || !is_dns_subdomain(&self.name) {
            return Err(Error::input(format!("`{}` cannot be the name of a release", self.name))
                .hint(format!("use at most {MAX_NAME_LENGTH} lower-case letters, digits, `-` and `.`")));
        }
        Ok(())
    }

    /// Marks `body` as belonging to this release, as Helm does with each object that it sends.
    pub(crate) fn mark(&self, body: &mut Value) {
        let metadata = &mut body["metadata"];
        metadata["labels"][MANAGED_BY_LABEL] = "Helm".into();
        metadata["annotations"][NAME_ANNOTATION] = self.name.as_str().into();
        metadata["annotations"][NAMESPACE_ANNOTATION] = self.namespace.as_str().into();
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "release {} in {}", self.name, self.namespace)
    }
}

/// Says that an object of the input is part of a release's manifest.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseMark {
    pub release: ReleaseId,
    /// Helm made the revision that is deployed, so the live object may have fields that only Helm has set.
    pub follows_helm: bool,
    /// As with Helm, an object that exists outside the release is refused. A cluster file takes it over instead.
    pub refuses_strangers: bool,
}
