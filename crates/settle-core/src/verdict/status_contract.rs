//! What a CRD says about the status of its resources.

use serde_json::Value;

use crate::Json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusContract {
    /// The kind has no status: it is plain data.
    Nothing,
    /// A status is declared, but a controller may never write one.
    Declared,
    /// `kubectl get` shows a column for it, so a controller is meant to write one.
    Due,
}

impl StatusContract {
    pub fn of(crd: &Value, version: &str) -> Self {
        let Some(version) = crd["spec"]["versions"].items().iter().find(|entry| entry["name"] == version)
        else {
            return Self::Declared;
        };
        let shows_readiness = |column: &Value| {
            ["ready", "status", "phase"].contains(&column["name"].text().to_lowercase().as_str())
                && column["jsonPath"].text().starts_with(".status")
        };
        if version["additionalPrinterColumns"].items().iter().any(shows_readiness) {
            Self::Due
        } else if version["subresources"]["status"].is_object()
            || version["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()
        {
            Self::Declared
        } else {
            Self::Nothing
        }
    }
}
