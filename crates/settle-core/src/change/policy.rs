//! What a run knows about who else may change an object.

use crate::desired::OwnerLabel;

/// The facts that decide whether an object, or one of its fields, is this run's to write.
#[derive(Debug, Clone)]
pub struct WritePolicy {
    /// The label that marks the objects of this run's set.
    pub owner_label: OwnerLabel,
    /// The object may be taken from another set or from a Helm release.
    pub adopt: bool,
    /// An autoscaler targets the object, so its number of replicas is left alone.
    pub is_autoscaled: bool,
    /// A workload in the input has been given the right to change the object.
    pub has_controller: bool,
    /// The server would not create the object from this manifest alone, so the manifest is only an addition to it.
    pub is_partial: bool,
}

impl WritePolicy {
    /// Returns a policy with what a run knows from its input. The other facts take a request, and are left to the write.
    pub fn new(owner_label: OwnerLabel, adopt: bool, has_controller: bool) -> Self {
        Self { owner_label, adopt, has_controller, is_autoscaled: false, is_partial: false }
    }
}
