//! What a rollout has to say when it does not settle.

use settle_core::{Error, ObjectId, Problem, plan::Step, text::count, verdict::State};
use settle_kube::cache::Status;

use super::{Rollout, Stage};
use crate::engine::view::View;

impl Rollout {
    pub(in crate::engine) fn failure(&self, view: &View) -> Error {
        let mut error =
            Error::failed(format!("{} of {} failed", self.failed.len(), count(self.len(), "object")));
        error.problems = self.failed.iter().map(|&step| self.problem(step, view)).collect();
        error.hint = self.hint(&error.problems);
        error
    }

    /// The objects that are in the way. Those that only wait for them are listed under them.
    pub(in crate::engine) fn problems(&self, view: &View) -> Vec<Problem> {
        let is_in_the_way = |&step: &Step| {
            self.items[step].stage != Stage::Held
                && (self.open.contains(&step) || self.schedule.is_awaited(step))
        };
        (0..self.len()).filter(is_in_the_way).map(|step| self.problem(step, view)).collect()
    }

    pub(in crate::engine) fn hint(&self, problems: &[Problem]) -> Option<String> {
        let item =
            self.items.iter().find(|item| problems.first().is_some_and(|first| first.object == item.id))?;
        item.hint.clone().or_else(|| (item.stage == Stage::Applied).then(|| describe_command(&item.id)))
    }

    fn problem(&self, step: Step, view: &View) -> Problem {
        let item = &self.items[step];
        let feed = item.place.as_ref().map(|place| view.cache[place.feed].status());
        let reason = match (&item.verdict, feed) {
            (Some(verdict), _) if verdict.state == State::Failed => verdict.reason.clone(),
            (_, Some(Status::Lost(error) | Status::Refused(error))) => format!("cannot be observed: {error}"),
            (Some(verdict), _) if !verdict.state.passes() => verdict.reason.clone(),
            _ if item.stage == Stage::Applied => "was applied, but not yet seen ready".into(),
            _ => match view.client.last_outage() {
                Some(error) => format!("not applied: {error}"),
                None => "not applied yet".into(),
            },
        };
        let mut problem =
            Problem::new(item.id.clone(), Some(self.plan.objects[step].location.clone()), reason);
        let held = self.schedule.held_back_by(step).into_iter().filter_map(|step| self.items.get(step));
        problem.held_back = held.map(|item| item.id.clone()).collect();
        problem
    }
}

fn describe_command(id: &ObjectId) -> String {
    let namespace = if id.namespace.is_empty() { String::new() } else { format!(" -n {}", id.namespace) };
    format!("kubectl describe{namespace} {}", settle_core::text::shell_word(&id.short()))
}
