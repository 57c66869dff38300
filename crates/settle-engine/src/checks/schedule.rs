//! Decides when each check is asked, and whether its latest answer still counts.

use std::time::Duration;

use settle_core::{
    ObjectId, Problem,
    event::Reporter,
    http_check::HttpCheck,
    verdict::{State, Verdict},
};
use tokio::time::Instant;

use super::task::{CheckResult, CheckTask};
use crate::readiness::Evaluator;

/// The pause between an answer and the next request. A check that has passed is asked again too, until the run ends.
const INTERVAL: Duration = Duration::from_millis(250);

struct ScheduledCheck {
    check: HttpCheck,
    /// The latest verdict, which is kept when it stops counting.
    verdict: Option<Verdict>,
    state: CheckState,
}

enum CheckState {
    /// It is to be asked as soon as everything else is ready.
    Due,
    /// Its first request since then is under way.
    Asked,
    /// Its verdict counts. It is asked again at `next`, which is `None` while that request is under way.
    Answered { next: Option<Instant> },
    /// Its verdict needs no request, and stands for the whole run.
    Settled,
}

/// The checks of one run.
pub(crate) struct Checks {
    checks: Vec<ScheduledCheck>,
    /// How often the answers have been discarded.
    round: u64,
    reporter: Reporter,
}

impl Checks {
    pub(crate) fn start(
        checks: Vec<HttpCheck>,
        is_rehearsal: bool,
        evaluator: &Evaluator,
        reporter: &Reporter,
    ) -> Self {
        let schedule = |check: HttpCheck| {
            let verdict = if evaluator.waives_by_name(&check.id) {
                Verdict::waived(None)
            } else if is_rehearsal {
                Verdict::unverified("rehearsal: not sent, since no pod could answer")
            } else if evaluator.view.has_simulated_nodes {
                Verdict::failed("a pod would answer it, and simulated nodes run no containers")
            } else {
                return ScheduledCheck { check, verdict: None, state: CheckState::Due };
            };
            reporter.verdict(&check.id, verdict.state, &verdict.reason, true);
            ScheduledCheck { check, verdict: Some(verdict), state: CheckState::Settled }
        };
        Self { checks: checks.into_iter().map(schedule).collect(), round: 0, reporter: reporter.clone() }
    }

    pub(crate) fn len(&self) -> usize {
        self.checks.len()
    }

    /// Returns the requests that are due. The caller must send them.
    pub(crate) fn take_due(&mut self, now: Instant) -> Vec<CheckTask> {
        let mut tasks = Vec::new();
        for (index, ScheduledCheck { check, state, .. }) in self.checks.iter_mut().enumerate() {
            *state = match *state {
                CheckState::Due => CheckState::Asked,
                CheckState::Answered { next: Some(next) } if next <= now => {
                    CheckState::Answered { next: None }
                }
                _ => continue,
            };
            tasks.push(CheckTask { index, round: self.round, check: check.clone() });
        }
        tasks
    }

    /// Makes the answers so far, and those on their way, stop counting.
    pub(crate) fn discard_answers(&mut self) {
        self.round += 1;
        for scheduled in self.checks.iter_mut().filter(|check| !matches!(check.state, CheckState::Settled)) {
            scheduled.state = CheckState::Due;
        }
    }

    pub(crate) fn on_result(&mut self, CheckResult { index, round, verdict }: CheckResult, now: Instant) {
        let Some(scheduled) = self.checks.get_mut(index).filter(|_| round == self.round) else { return };
        scheduled.state = CheckState::Answered { next: Some(now + INTERVAL) };
        let id = scheduled.check.id.clone();
        let before = self.worst_verdict_on(&id).cloned();
        self.checks[index].verdict = Some(verdict);
        if let Some(verdict) = self.worst_verdict_on(&id).filter(|after| Some(*after) != before.as_ref()) {
            self.reporter.verdict(&id, verdict.state, &verdict.reason, true);
        }
    }

    /// Several checks of one Service are reported as one, which passes only once all have.
    fn worst_verdict_on(&self, id: &ObjectId) -> Option<&Verdict> {
        let verdicts =
            || self.checks.iter().filter(|other| other.check.id == *id).map(|other| other.verdict.as_ref());
        let unready = verdicts().flatten().find(|verdict| !verdict.state.passes());
        unready.or_else(|| verdicts().collect::<Option<Vec<_>>>()?.pop())
    }

    /// Returns true if every check has a verdict that counts and passes.
    pub(crate) fn is_done(&self) -> bool {
        self.checks.iter().all(ScheduledCheck::passes)
    }

    /// Returns true if every check has a verdict that counts.
    pub(crate) fn is_conclusive(&self) -> bool {
        self.checks.iter().all(|scheduled| scheduled.current_verdict().is_some())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.verdicts().any(|(_, verdict)| verdict.state == State::Failed)
    }

    /// Returns the latest verdict on each check that has had one.
    pub(crate) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.checks.iter().filter_map(|scheduled| Some((&scheduled.check.id, scheduled.verdict.as_ref()?)))
    }

    /// Returns a problem for each check that stands in the way. One that still waits for its turn does not.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let is_in_the_way =
            |scheduled: &&ScheduledCheck| !scheduled.passes() && !matches!(scheduled.state, CheckState::Due);
        let problem = |scheduled: &ScheduledCheck| {
            let ScheduledCheck { check, .. } = scheduled;
            let reason = match scheduled.current_verdict() {
                Some(verdict) => verdict.reason.clone(),
                None => format!("{} has had no answer", check.request()),
            };
            Problem::new(check.id.clone(), check.location.clone(), reason)
        };
        self.checks.iter().filter(is_in_the_way).map(problem).collect()
    }
}

impl ScheduledCheck {
    fn current_verdict(&self) -> Option<&Verdict> {
        self.verdict
            .as_ref()
            .filter(|_| matches!(self.state, CheckState::Answered { .. } | CheckState::Settled))
    }

    fn passes(&self) -> bool {
        self.current_verdict().is_some_and(|verdict| verdict.state.passes())
    }
}
