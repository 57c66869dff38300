//! Chooses the objects that a tick looks at, so that no tick evaluates all the objects of a large plan.

use std::collections::BTreeSet;

use settle_core::plan::StepId;

/// One tick looks at no more objects than this.
const MAX_VISITS_PER_TICK: usize = 100;

/// The objects that time alone may change. If they are too many for one tick, they take turns.
#[derive(Default)]
pub(super) struct TickQueue {
    steps: BTreeSet<StepId>,
    /// Where the next tick starts to look.
    next_in_turn: StepId,
}

impl TickQueue {
    pub(super) fn steps(&self) -> &BTreeSet<StepId> {
        &self.steps
    }

    pub(super) fn insert(&mut self, step: StepId) {
        self.steps.insert(step);
    }

    /// Drops the objects that no longer depend on time, and returns those whose turn it is.
    pub(super) fn next_turn(&mut self, depends_on_time: impl Fn(StepId) -> bool) -> Vec<StepId> {
        self.steps.retain(|step| depends_on_time(*step));
        let in_turn = self.steps.range(self.next_in_turn..).chain(self.steps.range(..self.next_in_turn));
        let turn: Vec<StepId> = in_turn.copied().take(MAX_VISITS_PER_TICK).collect();
        self.next_in_turn = turn.last().map_or(0, |step| step + 1);
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_object_has_a_second_turn_before_all_have_had_one() {
        let mut queue = TickQueue::default();
        (0..300).for_each(|step| queue.insert(step));
        let is_even = |step: StepId| step.is_multiple_of(2);
        assert_eq!(queue.next_turn(is_even), Vec::from_iter((0..200).step_by(2)));
        assert_eq!(queue.next_turn(is_even), Vec::from_iter((200..300).chain(0..100).step_by(2)));
    }
}
