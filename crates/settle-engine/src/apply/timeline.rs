//! Notes when each step of a plan could start and what it had waited for, in order to find the slowest chain of dependencies.

use std::time::Duration;

use settle_core::plan::StepId;
use tokio::time::Instant;

/// The times of each object of the plan.
pub(super) struct Timeline(Vec<Times>);

#[derive(Clone, Copy, Default)]
struct Times {
    released: Option<Instant>,
    /// The last step that it had to wait for.
    released_by: Option<StepId>,
    done: Option<Instant>,
}

impl Timeline {
    pub(super) fn new(steps: usize) -> Self {
        Self(vec![Times::default(); steps])
    }

    pub(super) fn on_release(&mut self, step: StepId, by: Option<StepId>, now: Instant) {
        self.0[step] = Times { released: Some(now), released_by: by, done: None };
    }

    pub(super) fn on_done(&mut self, step: StepId, now: Instant) {
        self.0[step].done = Some(now);
    }

    /// Returns the steps that lead to the one that was done last, first step first. Each has the time from its own release
    /// to that of the next, so the times add up to the whole.
    pub(super) fn slowest_chain(&self) -> Vec<(StepId, Duration)> {
        let last = self.0.iter().enumerate().filter_map(|(step, times)| Some((times.done?, step))).max();
        let mut chain = Vec::new();
        let mut next = last;
        while let Some((end, step)) = next
            && let Times { released: Some(start), released_by, .. } = self.0[step]
        {
            chain.push((step, end - start));
            next = released_by.map(|earlier| (start, earlier));
        }
        chain.reverse();
        chain
    }
}

#[test]
fn the_chain_leads_to_the_step_that_was_done_last() {
    let began = Instant::now();
    let at = |seconds| began + Duration::from_secs(seconds);
    let mut timeline = Timeline::new(4);
    timeline.on_release(0, None, at(0));
    timeline.on_release(1, None, at(0));
    timeline.on_release(2, Some(1), at(3));
    timeline.on_release(3, Some(0), at(5));
    for (step, done) in [(0, 5), (1, 4), (2, 9), (3, 6)] {
        timeline.on_done(step, at(done));
    }
    assert_eq!(timeline.slowest_chain(), [(1, Duration::from_secs(3)), (2, Duration::from_secs(6))]);
}
