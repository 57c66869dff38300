//! Reads from a CRD whether its resources can be expected to get a status.

use serde_json::Value;

use crate::Json;

/// What a CRD promises about the status of its resources. It decides the verdict on one that has no status yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusContract {
    /// The kind has no status, so its resources are plain data.
    Nothing,
    /// A status is declared, but a controller may never write one.
    Declared,
    /// `kubectl get` shows a readiness column from the status, so a controller is meant to write one.
    Due,
}

impl StatusContract {
    /// Returns the contract for one version of a CRD.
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
