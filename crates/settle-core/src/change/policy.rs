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
}
