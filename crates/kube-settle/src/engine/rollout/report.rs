//! What a rollout has to say when it does not settle.

use settle_core::{
    ObjectId, Problem,
    plan::StepId,
    verdict::{State, Verdict},
};
use settle_kube::cache::SyncState;

use super::{Applier, Stage};
use crate::engine::{doctor::UnreadyObject, view::ClusterView};

impl Applier {
    pub(in crate::engine) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.items.iter().filter_map(|item| Some((&item.id, item.verdict.as_ref()?)))
    }

    pub(in crate::engine) fn patients(&self) -> impl Iterator<Item = UnreadyObject> {
        let items =
            self.in_the_way().map(|step| &self.items[step]).filter(|item| item.stage == Stage::Applied);
        items.filter_map(|item| {
            Some(UnreadyObject { id: item.id.clone(), feed: item.place.as_ref()?.feed, may_fail: true })
        })
    }

    fn in_the_way(&self) -> impl Iterator<Item = StepId> {
        (0..self.len()).filter(|&step| {
            self.items[step].stage != Stage::Held
                && (self.open.contains(&step)
                    || self.failed.contains(&step)
                    || (self.setting.mode.writes() && self.schedule.is_awaited(step)))
        })
    }

    /// The objects that are in the way. Those that only wait for them are listed under them.
    pub(in crate::engine) fn problems(&self, view: &ClusterView) -> Vec<Problem> {
        self.in_the_way().map(|step| self.problem(step, view)).collect()
    }

    pub(in crate::engine) fn hint(&self, problems: &[Problem]) -> Option<String> {
        let first = &problems.first()?.object;
        self.items.iter().find(|item| item.id == *first)?.hint.clone()
    }

    fn problem(&self, step: StepId, view: &ClusterView) -> Problem {
        let item = &self.items[step];
        let feed = item.place.as_ref().map(|place| view.cache[place.feed].sync_state());
        let reason = match (&item.verdict, feed) {
            (Some(verdict), _) if verdict.state == State::Failed => verdict.reason.clone(),
            (_, Some(SyncState::Lost(error) | SyncState::Refused(error))) => {
                format!("cannot be observed: {error}")
            }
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
