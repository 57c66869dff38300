//! The facts about an object's surroundings that its verdict may depend on.

use std::time::Duration;

use serde_json::Value;

use super::status_contract::StatusContract;

/// How long a controller is given to write a first status, where its kind does not promise one.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// What a verdict may depend on besides the object itself. A field is `None` if it is unknown or does not apply.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// How long ago the object's spec last changed.
    pub age: Option<Duration>,
    /// What the CRD of a custom resource says about its status.
    pub status_contract: Option<StatusContract>,
    /// Whether the cluster has any node. It explains why a DaemonSet wants no pods.
    pub has_nodes: Option<bool>,
    pub claim_binding: ClaimBinding,
    /// What is being deleted that will take the object with it, such as its `namespace`.
    pub deleted_with: Option<&'static str>,
    pub delegate: Delegate,
}

/// What is known of the object to which a custom resource has handed its work. See [`super::delegate_of`].
#[derive(Debug, Clone, Default)]
pub enum Delegate {
    /// There is no cluster to look in, or this user may not read it.
    #[default]
    Unknown,
    Missing,
    Found(Value),
}

/// Says when a PersistentVolumeClaim that is not bound can be expected to bind.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum ClaimBinding {
    /// It should bind without anything else happening.
    #[default]
    Due,
    /// Its class binds a claim when a pod first uses it, and no pod does.
    OnFirstUse,
    /// This user may not read enough to tell.
    Hidden,
}

impl Context {
    /// Returns true if the object is so new that a controller may be just about to write its first status.
    pub(super) fn is_in_grace(&self) -> bool {
        self.age.is_some_and(|age| age < GRACE_PERIOD)
    }
}
