//! Collects the edges and milestones of a plan while the rules infer them.

use super::edge::{Edge, Gate, Reason, StepId};

/// The edges and milestones that have been inferred so far. They may still contain cycles.
#[derive(Default)]
pub(super) struct Draft {
    /// The number of the first milestone, which is also the number of objects.
    pub(super) first_milestone: StepId,
    pub(super) milestones: Vec<String>,
    pub(super) edges: Vec<Edge>,
}

impl Draft {
    /// Makes the step `after` wait until each step in `before` has passed `gate`.
    pub(super) fn wait(
        &mut self,
        after: StepId,
        before: impl IntoIterator<Item = StepId>,
        gate: Gate,
        reason: Reason,
    ) {
        self.edges.extend(before.into_iter().map(|before| Edge { before, after, gate, reason }));
    }

    /// Adds a milestone, and returns its number.
    pub(super) fn milestone(&mut self, label: String) -> StepId {
        self.milestones.push(label);
        self.first_milestone + self.milestones.len() - 1
    }
}
