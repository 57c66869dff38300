//! Which steps may start, as others pass their gates.

use std::collections::BTreeSet;

use super::{Gate, Plan, StepId};

#[derive(Debug)]
pub struct Schedule {
    /// For each step, those that still wait for it, and at which gate.
    waiters: Vec<Vec<(StepId, Gate)>>,
    /// For each step, how many edges still hold it.
    holds: Vec<usize>,
}

impl Schedule {
    pub fn new(plan: &Plan) -> Self {
        let mut schedule = Self { waiters: vec![Vec::new(); plan.steps()], holds: vec![0; plan.steps()] };
        for edge in &plan.edges {
            schedule.waiters[edge.before].push((edge.after, edge.gate));
            schedule.holds[edge.after] += 1;
        }
        schedule
    }

    /// The steps that nothing holds.
    pub fn roots(&self) -> impl Iterator<Item = StepId> {
        (0..self.holds.len()).filter(|&step| self.holds[step] == 0)
    }

    /// Records that `step` has passed `gate`, and so every earlier gate. Returns the steps that this frees.
    pub fn pass(&mut self, step: StepId, gate: Gate) -> Vec<StepId> {
        let mut freed = Vec::new();
        for (waiter, _) in self.waiters[step].extract_if(.., |(_, needed)| gate.implies(*needed)) {
            self.holds[waiter] -= 1;
            if self.holds[waiter] == 0 {
                freed.push(waiter);
            }
        }
        freed
    }

    pub fn is_awaited(&self, step: StepId) -> bool {
        !self.waiters[step].is_empty()
    }

    pub fn is_awaited_at(&self, step: StepId, gate: Gate) -> bool {
        self.waiters[step].iter().any(|(_, needed)| *needed == gate)
    }

    /// Every step that cannot start before `step` gets further.
    pub fn held_back_by(&self, step: StepId) -> BTreeSet<StepId> {
        let (mut held, mut unvisited) = (BTreeSet::new(), vec![step]);
        while let Some(step) = unvisited.pop() {
            unvisited
                .extend(self.waiters[step].iter().map(|(waiter, _)| *waiter).filter(|&w| held.insert(w)));
        }
        held
    }
}
