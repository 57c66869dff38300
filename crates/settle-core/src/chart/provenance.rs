//! What Settle notes in a release record about how it rendered that revision.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{generated::Fingerprints, operation::Operation};

/// Says from what a revision was rendered. If all of it still holds, the stored manifest is what a new render would give.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    /// The ID of the set that has written the record.
    pub set: String,
    /// The revision that it has written. `helm rollback` copies the provenance into a later one.
    pub revision: u64,
    /// A digest of the chart, its values and the addon's edits.
    pub inputs: String,
    /// A digest of the chart's subcharts, which a record does not hold.
    pub subcharts: String,
    /// Tells the hooks of this revision from those of any other, including an earlier release of the same name.
    pub hook_run: String,
    pub rendering: Rendering,
    /// The files in the `crds` folders of the chart and of its enabled subcharts.
    pub crd_files: Vec<String>,
    /// The URL path of each `lookup` that the templates made, with a digest of the answer. The digest is empty for an
    /// object of the release itself.
    pub lookups: BTreeMap<String, String>,
    pub generated: Fingerprints,
    /// The manifest has unknown fields or repeated list items, which must be taken out before it can be applied.
    pub has_flaws: bool,
    /// The revision that this one is a copy of, if Settle has rolled the release back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<u64>,
}

impl Provenance {
    pub fn operation(&self) -> Operation {
        match self.rollback_to {
            Some(to) => Operation::Rollback { to },
            None if self.rendering.is_upgrade => Operation::Upgrade,
            None => Operation::Install,
        }
    }
}

/// What the templates are told about the release. To render a revision again, they must be told the same.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rendering {
    /// The value of `.Release.Revision`.
    pub revision: u64,
    pub is_upgrade: bool,
    /// The objects were applied before Settle wrote release records, and are rendered as they were then.
    pub is_legacy: bool,
    /// The APIs that the chart's own templates define and that were not served yet, such as `example.com/v1/Widget`.
    pub unserved: BTreeSet<String>,
}

impl Rendering {
    pub fn install() -> Self {
        Self { revision: 1, ..Self::default() }
    }

    pub fn upgrade(revision: u64) -> Self {
        Self { revision, is_upgrade: true, ..Self::default() }
    }
}
