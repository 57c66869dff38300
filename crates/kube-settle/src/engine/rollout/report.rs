//! What a rollout has to say when it does not settle.

use settle_core::{
    ObjectId, Problem,
    plan::Step,
    verdict::{State, Verdict},
};
use settle_kube::cache::Status;

use super::{Rollout, Stage};
use crate::engine::{doctor::Patient, view::View};

impl Rollout {
    pub(in crate::engine) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.items.iter().filter_map(|item| Some((&item.id, item.verdict.as_ref()?)))
    }

    pub(in crate::engine) fn patients(&self) -> impl Iterator<Item = Patient> {
        let items =
            self.in_the_way().map(|step| &self.items[step]).filter(|item| item.stage == Stage::Applied);
        items.filter_map(|item| {
            Some(Patient { id: item.id.clone(), feed: item.place.as_ref()?.feed, may_fail: true })
        })
    }

    fn in_the_way(&self) -> impl Iterator<Item = Step> {
        (0..self.len()).filter(|&step| {
            self.items[step].stage != Stage::Held
                && (self.open.contains(&step)
                    || self.failed.contains(&step)
                    || (self.setting.mode.writes() && self.schedule.is_awaited(step)))
        })
    }

    /// The objects that are in the way. Those that only wait for them are listed under them.
    pub(in crate::engine) fn problems(&self, view: &View) -> Vec<Problem> {
        self.in_the_way().map(|step| self.problem(step, view)).collect()
    }

    pub(in crate::engine) fn hint(&self, problems: &[Problem]) -> Option<String> {
        let first = &problems.first()?.object;
        self.items.iter().find(|item| item.id == *first)?.hint.clone()
    }

    fn problem(&self, step: Step, view: &View) -> Problem {
        let item = &self.items[step];
        let feed = item.place.as_ref().map(|place| view.cache[place.feed].status());
        let reason = match (&item.verdict, feed) {
            (Some(verdict), _) if verdict.state == State::Failed => verdict.reason.clone(),
            (_, Some(Status::Lost(error) | Status::Refused(error))) => format!("cannot be observed: {error}"),
            (Some(verdict), _) if !verdict.state.passes() => verdict.reason.clone(),
            _ if item.stage == Stage::Gated => "waits for an answer from a webhook".into(),
            _ if item.stage == Stage::Applied => "was applied, but not yet seen ready".into(),
            _ => match view.client.last_outage() {
                Some(error) => format!("not applied: {error}"),
                None => "not applied yet".into(),
            },
        };
        let mut problem =
            Problem::new(item.id.clone(), Some(self.plan.objects[step].location.clone()), reason);
        let held = self.schedule.held_back_by(step).into_iter().filter_map(|step| self.items.get(step));
        problem.held_back =
            held.filter(|item| item.stage == Stage::Held).map(|item| item.id.clone()).collect();
        problem
    }
}
