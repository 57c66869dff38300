//! The loop that every command ends in: look, decide, and sleep until something changes.

use std::{collections::HashSet, time::Duration};

use futures::FutureExt;
use settle_core::{
    Class, Error, ObjectId, Problem, Result, diagnosis::describe_command, routes::is_route, text::count,
    verdict::State,
};
use settle_kube::{Health, cache::BACKLOG};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout_at};

use super::{
    AbortCheck, RunMode, TICK, WIND_DOWN,
    cluster::ClusterCheck,
    doctor::{Diagnoser, MAX_PATIENTS, UnreadyObject},
    rollout::Applier,
    routes,
    view::{ClusterView, ViewUpdate},
    watchlist::Waiter,
    window::StabilityWindow,
};
use crate::deadline::{Deadline, outage};

/// What must hold for the length of the window.
pub(super) enum StabilityScope {
    Everything,
    /// With the time for which the API server has been seen to be up.
    Cluster(Duration),
}

pub(super) struct EventLoop {
    pub(super) view: ClusterView,
    pub(super) rollout: Applier,
    pub(super) watchlist: Waiter,
    pub(super) cluster: Option<ClusterCheck>,
    pub(super) doctor: Diagnoser,
    pub(super) window: StabilityWindow,
    pub(super) steady: StabilityScope,
    pub(super) deadline: Deadline,
    pub(super) mode: RunMode,
}

/// Why a run ends without having settled.
enum StopReason {
    Deadline,
    StatusTaken,
    Failed,
    Unrecoverable(ObjectId),
}

impl EventLoop {
    pub(super) async fn until_settled(&mut self, fault: AbortCheck<'_>) -> Result<()> {
        if self.mode == RunMode::Monitor {
            return Err(self.until_disturbed().await);
        }
        let mut health = self.view.client.health();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let end = loop {
            if self.is_settled() && self.is_confirmed().await {
                return fault().map_or_else(|| self.refuse_unverified(), Err);
            }
            match (self.mode == RunMode::Status, self.has_failed()) {
                (true, _) if self.is_conclusive() => break StopReason::StatusTaken,
                (false, true) => break StopReason::Failed,
                _ => {}
            }
            tokio::select! {
                () = sleep_until(self.deadline.at) => break StopReason::Deadline,
                news = self.view.news(if self.window.is_running() { 1 } else { BACKLOG }) => self.on_news(&news),
                answer = self.rollout.answer() => self.rollout.on_answer(answer, &mut self.view),
                write_up = self.doctor.write_up() => self.doctor.on_write_up(write_up, &self.view),
                _ = health.changed() => self.cluster.iter_mut().for_each(|cluster| cluster.update(&self.view)),
                _ = ticks.tick() => {
                    fault().map_or(Ok(()), Err)?;
                    if let Some(hopeless) = self.on_tick() {
                        break StopReason::Unrecoverable(hopeless);
                    }
                }
            }
        };
        Err(self.explain(end).await)
    }

    /// To follow [`Self::until_settled`]: proves the routes, and then sees that the rest is still ready.
    pub(super) async fn until_routed(&mut self, fault: AbortCheck<'_>) -> Result<()> {
        let verdicts = self.rollout.verdicts().chain(self.watchlist.verdicts());
        let routes: Vec<ObjectId> = verdicts
            .filter(|(id, verdict)| is_route(&id.kind) && !verdict.is_waived)
            .map(|(id, _)| id.clone())
            .collect();
        if routes.is_empty() || self.view.reporter.is_simulated() {
            return Ok(());
        }
        let proofs = async { Ok(routes::prove(&self.view.client, routes, &self.view.reporter).await) };
        let unrouted = self.deadline.bound("trying the routes", proofs).await?;
        if self.view.is_strict {
            crate::readiness::refuse_unverified(unrouted.iter().map(|(id, verdict)| (id, verdict)))?;
        }
        self.catch_up();
        self.until_settled(fault).await
    }

    /// It has no clock to keep, so it costs nothing while nothing happens.
    async fn until_disturbed(&mut self) -> Error {
        self.view.client.slow_heartbeat();
        let mut health = self.view.client.health();
        while self.rollout.verdicts().all(|(_, verdict)| verdict.state.passes())
            && self.cluster.as_ref().is_none_or(|cluster| cluster.shortfall().is_none())
        {
            tokio::select! {
                () = sleep_until(self.deadline.at) => break,
                news = self.view.news(BACKLOG) => self.on_news(&news),
                answer = self.rollout.answer() => self.rollout.on_answer(answer, &mut self.view),
                _ = health.changed() => self.cluster.iter_mut().for_each(|cluster| cluster.update(&self.view)),
            }
        }
        self.error(&StopReason::StatusTaken)
    }

    /// Takes in what has changed while the run was busy with something else.
    pub(super) fn catch_up(&mut self) {
        while let Some(news) = tokio::task::unconstrained(self.view.news(BACKLOG)).now_or_never() {
            self.on_news(&news);
        }
    }

    fn on_news(&mut self, news: &ViewUpdate) {
        self.rollout.on_news(news, &mut self.view);
        self.watchlist.on_news(news, &mut self.view);
        self.cluster.iter_mut().for_each(|cluster| cluster.on_news(news, &mut self.view));
    }

    /// Returns an object that waiting cannot help.
    fn on_tick(&mut self) -> Option<ObjectId> {
        self.rollout.on_tick(&mut self.view);
        self.watchlist.on_tick(&mut self.view);
        self.cluster.iter_mut().for_each(|cluster| cluster.on_tick(&mut self.view));
        let patients: Vec<UnreadyObject> =
            self.doctor.is_due().then(|| self.patients().take(MAX_PATIENTS).collect())?;
        self.doctor.round(&patients, &self.view)
    }

    fn patients(&self) -> impl Iterator<Item = UnreadyObject> {
        let of_cluster = self.cluster.iter().flat_map(|cluster| cluster.system.patients());
        self.rollout.patients().chain(self.watchlist.patients()).chain(of_cluster)
    }

    fn has_failed(&self) -> bool {
        self.rollout.has_failed()
            || self.watchlist.has_failed()
            || self.cluster.as_ref().is_some_and(ClusterCheck::has_failed)
    }

    fn is_conclusive(&self) -> bool {
        self.rollout.is_conclusive()
            && self.watchlist.is_conclusive()
            && self.cluster.as_ref().is_none_or(ClusterCheck::is_conclusive)
    }

    /// Moves the window along, and tells whether everything is ready at its end.
    fn is_settled(&mut self) -> bool {
        let answers = match *self.view.client.health().borrow() {
            Health::Unreachable(_) => false,
            Health::Unready(_) => self.window.is_empty(),
            Health::Ready | Health::Unknown => true,
        };
        let cluster_is_ready = answers && self.cluster.as_ref().is_none_or(ClusterCheck::is_ready);
        let all_is_ready = cluster_is_ready
            && !self.has_failed()
            && self.rollout.is_settled(&self.view)
            && self.watchlist.is_settled();
        match (&self.steady, &self.cluster) {
            (StabilityScope::Cluster(up_for), Some(cluster)) if cluster_is_ready => {
                self.window.hold(|| cluster.unchanged_for(&self.view).min(*up_for), &self.view.reporter);
            }
            _ if all_is_ready => self.window.hold(Duration::default, &self.view.reporter),
            (_, cluster) => {
                self.window.interrupt(cluster.as_ref().is_some_and(|cluster| cluster.shortfall().is_some()))
            }
        }
        all_is_ready && self.window.is_over()
    }

    /// A quiet window may only mean that the connection is dead, so it ends with a fresh answer.
    async fn is_confirmed(&mut self) -> bool {
        if self.window.is_empty() {
            return true;
        }
        if timeout_at(self.deadline.at, self.view.client.probe()).await != Ok(Health::Ready) {
            self.window.interrupt(true);
        }
        while self.is_settled() {
            let Some(news) = tokio::task::unconstrained(self.view.news(1)).now_or_never() else {
                return true;
            };
            self.on_news(&news);
        }
        false
    }

    fn refuse_unverified(&self) -> Result<()> {
        let of_cluster = self.cluster.iter().flat_map(|cluster| cluster.system.verdicts());
        let verdicts = self.rollout.verdicts().chain(self.watchlist.verdicts()).chain(of_cluster);
        let unverified = verdicts.filter(|(_, verdict)| self.view.is_strict && verdict.fails_strict());
        crate::readiness::refuse_unverified(unverified)
    }

    async fn explain(&mut self, end: StopReason) -> Error {
        if matches!(end, StopReason::Failed | StopReason::Unrecoverable(_)) {
            self.rollout.wind_down(&mut self.view, Instant::now() + WIND_DOWN).await;
        }
        if let Some(error) = self.watchlist.usage_error(&self.view) {
            return error;
        }
        self.warn_of_idle_exceptions();
        let mut error = self.error(&end);
        let is_shown = |patient: &UnreadyObject| {
            error.problems.iter().take(MAX_PATIENTS).any(|problem| problem.object == patient.id)
        };
        let patients: Vec<UnreadyObject> = self
            .patients()
            .filter(|patient| is_shown(patient) && outage(&self.view.client).is_none())
            .collect();
        error.hint = self.rollout.hint(&error.problems);
        self.doctor.explain(&mut error, &patients, &mut self.view).await;
        let existing = patients.iter().find(|patient| {
            self.view.cache[patient.feed].get(&patient.id.namespace, &patient.id.name).is_some()
        });
        error.hint = error.hint.take().or(existing.map(|patient| describe_command(&patient.id)));
        error
    }

    /// A name that is misspelt looks like a flag that does not work.
    fn warn_of_idle_exceptions(&self) {
        let verdicts = || self.rollout.verdicts().chain(self.watchlist.verdicts());
        for (kind, name) in &self.view.waived {
            if !verdicts().any(|(id, verdict)| id.name == *name && verdict.is_waived)
                && self.cluster.is_none()
            {
                self.view.reporter.warn(format!("--waive {kind}/{name} has matched no object"));
            }
        }
        for name in self.view.unknown_webhooks(self.rollout.objects()) {
            self.view.reporter.warn(format!("--skip-webhook {name} has matched no webhook"));
        }
    }

    fn error(&self, end: &StopReason) -> Error {
        let mut problems: Vec<Problem> =
            [self.rollout.problems(&self.view), self.watchlist.problems(&self.view)].concat();
        let verdicts = self.rollout.verdicts().chain(self.watchlist.verdicts());
        let failed: HashSet<&ObjectId> =
            verdicts.filter(|(_, verdict)| verdict.state == State::Failed).map(|(id, _)| id).collect();
        match end {
            StopReason::Failed => problems.retain(|problem| failed.contains(&problem.object)),
            StopReason::Unrecoverable(id) => problems.retain(|problem| problem.object == *id),
            // Monitoring ends at the first bad verdict, when other objects may not have been listed yet.
            StopReason::StatusTaken if self.mode == RunMode::Monitor => {
                let unready = self.rollout.verdicts().filter(|(_, verdict)| !verdict.state.passes());
                let unready: HashSet<&ObjectId> = unready.map(|(id, _)| id).collect();
                problems.retain(|problem| unready.contains(&problem.object));
            }
            StopReason::Deadline | StopReason::StatusTaken => {}
        }
        let total = count(self.rollout.len() + self.watchlist.len(), "object");
        let objects = (!problems.is_empty()).then(|| format!("{} of {total}", problems.len()));
        let cluster = self.cluster.as_ref().filter(|cluster| {
            matches!(end, StopReason::Deadline | StopReason::StatusTaken) || cluster.has_failed()
        });
        let mut causes = (outage(&self.view.client)
            .filter(|_| matches!(end, StopReason::Deadline | StopReason::StatusTaken))
            .into_iter())
        .chain(objects.clone())
        .chain(cluster.and_then(ClusterCheck::shortfall));
        let cause = causes
            .next()
            .or(self.window.shortfall())
            .unwrap_or_else(|| "the cluster could not be observed".into());

        let mut error = match end {
            StopReason::Deadline => self.deadline.missed(&cause),
            StopReason::StatusTaken if self.has_failed() => Error::failed(format!("not ready: {cause}")),
            StopReason::StatusTaken => Error::new(Class::NotReady, format!("not ready: {cause}")),
            StopReason::Failed if objects.is_none() => {
                Error::failed(format!("cannot judge the cluster: {cause}"))
            }
            StopReason::Failed => Error::failed(format!("{cause} failed")),
            StopReason::Unrecoverable(id) => {
                let reason = problems.first().map(|problem| problem.reason.as_str()).unwrap_or_default();
                self.view.reporter.verdict(id, State::Failed, reason, true);
                Error::failed(format!("{cause} cannot become ready"))
            }
        };
        error.details = causes.collect();
        problems.extend(cluster.into_iter().flat_map(|cluster| cluster.problems(&self.view)));
        error.problems = problems;
        error
    }
}
