//! Decides whether an object needs a write.

use std::time::Duration;

use settle_core::{
    Json, admission,
    config_digest::ConfigDigests,
    desired::Desired,
    event::Action,
    kinds,
    plan::{Gate, StepId},
    pod_spec,
    verdict::Verdict,
};
use settle_kube::{
    Lookup,
    cache::SyncState,
    write::{WriteError, WriteMode},
};
use tokio::time::Instant;

use super::{Applier, Stage};
use crate::engine::{
    TICK,
    view::{ClusterView, NotSynced},
};

/// How long a missing kind or other prerequisite is awaited once nothing in the input is still starting.
const PREREQUISITE_TIMEOUT: Duration = Duration::from_secs(30);

impl Applier {
    pub(super) fn compare(&mut self, step: StepId, view: &mut ClusterView) {
        let object = &self.plan.objects[step];
        if self.setting.rehearse && admission::is_served_by_pods(&object.body) {
            return self.leave_out(step, "not registered, since no pod could serve it", view);
        }
        self.locate(step, view);
        self.items[step].stage = Stage::Due;
        let Some(place) = &self.items[step].place else { return self.await_kind(step, view) };
        match view.cache[place.feed].sync_state() {
            SyncState::Synced => {}
            SyncState::Loading | SyncState::Lost(_) => return,
            SyncState::Refused(error) => {
                return self.on_refusal(step, WriteError::Server(error.clone()), view);
            }
        }
        let Ok(mut desired) = self.desired(step, view) else { return };
        let live = self.live(step, view);
        // A record that only lacks a baseline is no reason to call a workload outdated.
        if !self.setting.mode.writes() && live.is_some_and(|live| !desired.restarts(live)) {
            desired.config = None;
        }
        let item = &mut self.items[step];
        item.digest = desired.digest().into();
        let completed =
            self.setting.remembered.members.get(&item.id).and_then(|member| member.completed.as_deref());
        match live {
            Some(live) if live.is_terminating() => {
                self.conclude(step, Verdict::pending("an earlier one is still being deleted"), view)
            }
            Some(live) if desired.is_met_by(live) => {
                item.uid = live.uid().into();
                self.applied(step, Action::Unchanged, "", view);
            }
            None if completed == Some(desired.digest()) => {
                self.applied(step, Action::Unchanged, "", view);
                self.items[step].stage = Stage::Finished;
                self.conclude(step, Verdict::ready("completed in an earlier run"), view);
            }
            // Only the whole object shows whether what others changed is theirs to change.
            Some(live)
                if desired.was_applied_to(live)
                    && item.past.differs_at.as_ref().is_none_or(|version| {
                        !self.setting.mode.writes() && *version != live["metadata"]["resourceVersion"]
                    }) =>
            {
                self.enqueue(step, desired, WriteMode::Inspect)
            }
            _ if !self.setting.mode.writes() => {
                let reason = match live
                    .map(|live| desired.stamped(Some(live)).map(|(_, changed)| changed).unwrap_or_default())
                {
                    None => "has not been applied".into(),
                    Some(changed) if changed.is_empty() => "differs from its manifest".into(),
                    Some(changed) => format!("has not been restarted since {} changed", changed.join(", ")),
                };
                self.conclude(step, Verdict::pending(reason), view);
            }
            _ if self.may_write(step, view) => self.enqueue(step, desired, WriteMode::Apply),
            _ => {}
        }
    }

    pub(super) fn desired(&self, step: StepId, view: &ClusterView) -> Result<Desired, NotSynced> {
        Ok(self.desired_with(step, self.readings(step, view)?))
    }

    pub(super) fn desired_with(&self, step: StepId, config: Option<ConfigDigests>) -> Desired {
        let mut desired =
            Desired::new(&self.plan.objects[step], &self.items[step].id.namespace, &self.setting.owner_label);
        desired.config = config;
        desired
    }

    fn await_kind(&mut self, step: StepId, view: &mut ClusterView) {
        view.rediscover();
        let (item, object) = (&self.items[step], &self.plan.objects[step]);
        let (kind, api_version) = (&item.id.kind, object.api_version());
        let objects = || self.plan.objects.iter().map(|object| &object.body);
        let is_defined =
            || objects().any(|crd| crd["kind"] == kinds::CRD.1 && kinds::defined_by(crd) == *kind);
        if self.setting.rehearse
            && !is_defined()
            && objects().any(|object| pod_spec::template(object).is_some())
        {
            return self.leave_out(step, "not applied, since no operator runs to install its kind", view);
        }
        if matches!(view.discovery.find(kind, Some(object.version())), Lookup::Unavailable) {
            return self.conclude(
                step,
                Verdict::pending(format!("the APIService for {api_version} does not answer")),
                view,
            );
        }
        let reason = format!("the cluster does not serve the kind {} in {api_version}", kind.kind);
        self.items[step].hint =
            view.discovery.suggest(kind).or(Some("add its CRD, or what installs it, to the input".into()));
        self.lacks(step, reason, view);
    }

    pub(super) fn leave_out(&mut self, step: StepId, why: &str, view: &ClusterView) {
        self.items[step].stage = Stage::Finished;
        view.reporter.verdict(
            &self.items[step].id,
            crate::State::Unverified,
            &format!("rehearsal: {why}"),
            true,
        );
        self.items[step].verdict = Some(Verdict::unverified(format!("rehearsal: {why}")));
        self.open.remove(&step);
        self.pass(step, Gate::Ready);
    }

    /// Waits for something that the plan does not provide, for as long as there is hope.
    pub(super) fn lacks(&mut self, step: StepId, reason: String, view: &ClusterView) {
        let since = *self.items[step].past.lacking_since.get_or_insert_with(Instant::now);
        if self.setting.mode.writes() && since.max(self.last_stir).elapsed() > PREREQUISITE_TIMEOUT {
            self.refuse(step, reason, view);
        } else if since.elapsed() > TICK * 3 {
            // Most such waits end within moments, and are not worth a line.
            self.conclude(step, Verdict::pending(reason), view);
        }
    }

    pub(super) fn refuse(&mut self, step: StepId, reason: String, view: &ClusterView) {
        self.items[step].stage = Stage::Refused;
        self.conclude(step, Verdict::failed(reason), view);
    }
}
