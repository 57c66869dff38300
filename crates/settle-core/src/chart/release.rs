//! What a run is to record about a chart, beside applying its objects.

use serde::{Deserialize, Serialize};

use super::{provenance::Rendering, record::Record};
use crate::{ObjectId, hook::HookPhase, release_mark::ReleaseId};

/// A chart's release, as a run is to leave it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub id: ReleaseId,
    pub update: RecordUpdate,
    /// What the inventory is to remember once the chart has been applied.
    pub applied: AppliedRelease,
    /// Helm or another set has installed it, so the run needs leave to adopt it.
    pub is_foreign: bool,
    /// Objects that Helm has installed as part of the release. Those that the chart no longer has are pruned.
    pub inherited: Vec<ObjectId>,
    /// The chart's CRDs that are left as they are. They leave the set if they were in it.
    pub skipped_crds: Vec<ObjectId>,
    /// When its post hooks run.
    pub post_hooks: HookPhase,
}

/// What happens to a release's records.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecordUpdate {
    /// The deployed record already says what the run applies.
    None,
    /// The objects are deployed already. This record is stored once the run has marked them, and no hook runs.
    Adopt(Record),
    /// This is an install or an upgrade. Its record is stored as failed before the first write, and as deployed after the
    /// last. So a run that is killed leaves nothing pending, and Helm knows of every object that it has made.
    Deploy(Record),
    /// The release has no record, and gets none.
    Unrecorded,
}

impl Release {
    pub fn has_record(&self) -> bool {
        !matches!(self.update, RecordUpdate::Unrecorded)
    }
}

/// What the inventory remembers of a chart's last successful revision. It is enough to render that revision again without
/// reading its record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedRelease {
    /// A digest of the chart, its values and its names.
    pub digest: String,
    /// Whether it was rendered with `.Release.IsUpgrade`.
    pub is_upgrade: bool,
    /// The value of `.Release.Revision`. This is `None` if it was rendered before Settle wrote records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// A digest of the last Kubernetes version and APIs with which the chart was seen to render this revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub capabilities: String,
}

impl AppliedRelease {
    pub fn new(digest: &str, rendering: &Rendering, capabilities: String) -> Self {
        let revision = Some(rendering.revision).filter(|_| !rendering.is_legacy);
        Self { digest: digest.into(), is_upgrade: rendering.is_upgrade, revision, capabilities }
    }

    pub fn rendering(&self) -> Rendering {
        let is_legacy = self.revision.is_none();
        Rendering { is_upgrade: self.is_upgrade, is_legacy, ..Rendering::upgrade(self.revision.unwrap_or(1)) }
    }
}
