//! Decides whether a chart is being installed, upgraded or left as it is.

use serde::{Deserialize, Serialize};

/// One installation or upgrade of a chart, as the inventory remembers it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// A digest of the chart, its values and its names.
    pub digest: String,
    /// Whether it was rendered with `.Release.IsUpgrade`. Later renders of the same release must agree, or
    /// they would come out differently.
    pub is_upgrade: bool,
}

impl Release {
    /// Returns the release for the inputs with this `digest`, and whether it differs from `earlier` so that
    /// its hooks are due. It is an upgrade if there is an earlier release, or if Helm has installed the
    /// chart.
    pub fn next(earlier: Option<&Self>, digest: &str, installed_by_helm: bool) -> (Self, bool) {
        match earlier {
            Some(earlier) if earlier.digest == digest => (earlier.clone(), false),
            _ => (Self { digest: digest.into(), is_upgrade: earlier.is_some() || installed_by_helm }, true),
        }
    }
}
