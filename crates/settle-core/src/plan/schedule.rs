//! Tracks which steps of a plan may start, as others pass their gates.

use std::collections::BTreeSet;

use super::{
    data::Plan,
    edge::{Gate, StepId},
};

/// The edges of a plan that have not been satisfied yet.
#[derive(Debug)]
pub struct Schedule {
    /// For each step, the steps that still wait for it, and the gate that each waits for.
    waiters: Vec<Vec<(StepId, Gate)>>,
    /// For each step, the number of edges that still make it wait.
    blockers: Vec<usize>,
}

impl Schedule {
    pub fn new(plan: &Plan) -> Self {
        let mut schedule = Self { waiters: vec![Vec::new(); plan.steps()], blockers: vec![0; plan.steps()] };
        for edge in &plan.edges {
            schedule.waiters[edge.before].push((edge.after, edge.gate));
            schedule.blockers[edge.after] += 1;
        }
        schedule
    }

    /// Returns the steps that wait for nothing.
    pub fn roots(&self) -> impl Iterator<Item = StepId> {
        (0..self.blockers.len()).filter(|&step| self.blockers[step] == 0)
    }

    /// Records that `step` has passed `gate`, and so every earlier gate. Returns the steps that this frees.
    pub fn pass(&mut self, step: StepId, gate: Gate) -> Vec<StepId> {
        let mut freed = Vec::new();
        for (waiter, _) in self.waiters[step].extract_if(.., |(_, needed)| gate.implies(*needed)) {
            self.blockers[waiter] -= 1;
            if self.blockers[waiter] == 0 {
                freed.push(waiter);
            }
        }
        freed
    }

    /// Returns true if any step still waits for this one.
    pub fn is_awaited(&self, step: StepId) -> bool {
        !self.waiters[step].is_empty()
    }

    /// Returns true if any step still waits for this one to pass exactly this gate.
    pub fn is_awaited_at(&self, step: StepId, gate: Gate) -> bool {
        self.waiters[step].iter().any(|(_, needed)| *needed == gate)
    }

    /// Returns every step that still waits for this one, directly or through others.
    pub fn held_back_by(&self, step: StepId) -> BTreeSet<StepId> {
        let mut held = BTreeSet::new();
        let mut unvisited = vec![step];
        while let Some(step) = unvisited.pop() {
            for &(waiter, _) in &self.waiters[step] {
                if held.insert(waiter) {
                    unvisited.push(waiter);
                }
            }
        }
        held
    }
}
