//! Passes each input to the parts of a run, and decides when everything is ready at the same time.

use std::time::Duration;

use settle_core::{
    ObjectId, Result, event::Reporter, expectation::Expectation, http_check::HttpCheck, plan::Plan, text,
    verdict::Verdict,
};
use settle_kube::{Health, cache::MAX_QUEUED_UPDATES};

use super::messages::{Input, Request};
use crate::{
    apply::{Applier, ApplierOptions},
    checks::Checks,
    diagnose::{Diagnoser, MAX_DIAGNOSED, UnreadyObject},
    logs::LogTracker,
    options::{ClusterRequirements, LogScope, ReadinessPolicy, RunMode, Target},
    readiness::Evaluator,
    view::{ClusterView, Dependency, Environment, ViewUpdate},
    wait::{ClusterCheck, Purpose, StabilityScope, StabilityWindow, Waiter},
};

/// Everything that a run starts from.
pub(crate) struct RunSetup {
    pub(crate) view: ClusterView,
    pub(crate) plan: Plan,
    pub(crate) applier: ApplierOptions,
    pub(crate) targets: Vec<Target>,
    pub(crate) expectations: Vec<Expectation>,
    pub(crate) checks: Vec<HttpCheck>,
    pub(crate) cluster: Option<ClusterRequirements>,
    pub(crate) policy: ReadinessPolicy,
    pub(crate) window: StabilityWindow,
    pub(crate) logs: LogScope,
}

/// Why a run ends without everything being ready.
#[derive(Debug)]
pub(crate) enum StopReason {
    Deadline,
    /// The run was only to look, and has seen enough.
    StatusTaken,
    /// An object, or the check on the cluster, has a failed verdict.
    Failed,
    /// The diagnosis of this object shows that waiting cannot help it.
    Unrecoverable(ObjectId),
}

/// The whole state of one run.
pub(crate) struct Run {
    pub(crate) mode: RunMode,
    pub(crate) policy: ReadinessPolicy,
    pub(crate) evaluator: Evaluator,
    pub(crate) applier: Applier,
    pub(crate) diagnoser: Diagnoser,
    pub(crate) window: StabilityWindow,
    pub(crate) checks: Checks,
    pub(crate) logs: LogTracker,
    pub(super) waiter: Waiter,
    pub(super) cluster: Option<ClusterCheck>,
    pub(super) reporter: Reporter,
    unrecoverable: Option<ObjectId>,
    /// See [`Self::stop`].
    is_stopping: bool,
}

impl Run {
    pub(crate) fn start(setup: RunSetup, reporter: &Reporter) -> Self {
        let RunSetup {
            view,
            plan,
            applier,
            targets,
            expectations,
            mut checks,
            cluster,
            policy,
            window,
            logs,
        } = setup;
        let logs = LogTracker::new(logs, plan.objects.iter().map(|object| &object.body), &view, reporter);
        let mut evaluator = Evaluator::new(view, &policy, applier.mode);
        let cluster = cluster.map(|requirements| {
            let own_objects = plan.objects.iter().map(|object| &object.id).chain(&applier.to_prune);
            ClusterCheck::start(requirements, own_objects.cloned().collect(), &mut evaluator, reporter)
        });
        // Monitoring only watches, and does not poll.
        if matches!(applier.mode, RunMode::ApplyOnly | RunMode::Monitor) {
            checks.clear();
        }
        Self {
            mode: applier.mode,
            checks: Checks::start(checks, policy.rehearse, &evaluator, reporter),
            applier: Applier::start(plan, applier, &mut evaluator, reporter),
            waiter: Waiter::start(targets, Purpose::Requested(expectations), &mut evaluator, reporter),
            diagnoser: Diagnoser::new(reporter.clone(), evaluator.view.environment.server_time),
            reporter: reporter.clone(),
            policy,
            evaluator,
            cluster,
            window,
            logs,
            unrecoverable: None,
            is_stopping: false,
        }
    }

    /// Takes in one input. Afterwards the caller must carry out [`Self::take_requests`].
    pub(crate) fn handle(&mut self, input: Input, environment: Environment) {
        let now = environment.now;
        self.evaluator.view.environment = environment;
        // These are left from checks that run on every input, and so need no record of what they read.
        self.evaluator.view.take_reads();
        match input {
            Input::Watched(updates) => {
                let update = self.evaluator.apply(updates);
                if self.evaluator.has_missed_changes(&update) {
                    self.window.on_doubt();
                }
                for event in &update.events {
                    self.logs.on_event(event, &self.evaluator.view);
                }
                self.on_update(&update);
            }
            Input::Written(result) => self.applier.on_write_result(*result, &mut self.evaluator),
            Input::Probed(report) => {
                if self.evaluator.prober.on_report(report) {
                    self.on_update(&ViewUpdate::of([Dependency::Probes]));
                }
            }
            Input::Checked(result) if !self.is_stopping => self.checks.on_result(result, now),
            Input::Checked(_) => {}
            Input::Discovered(discovery) => {
                let update = self.evaluator.view.on_discovery(discovery);
                self.on_update(&update);
            }
            Input::Diagnosed(result) => self.diagnoser.on_result(result, now),
            Input::LogEnded(container) => self.logs.on_end(&container),
            Input::Uptime(uptime) => {
                let update = self.evaluator.on_uptime(uptime);
                self.on_update(&update);
            }
            Input::HealthChanged => self.on_update(&ViewUpdate::default()),
            Input::Tick => self.on_tick(),
        }
        self.logs.watch(self.applier.take_log_sources(), &self.evaluator.view);
    }

    /// Returns the I/O that the run has come to need since the last call.
    pub(crate) fn take_requests(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        if self.evaluator.take_uptime_request() {
            requests.push(Request::ReadUptime);
        }
        let Evaluator { view, prober, .. } = &mut self.evaluator;
        requests.extend(
            view.stores.take_new_watches().into_iter().map(|(store, query)| Request::Watch(store, query)),
        );
        requests.extend(self.diagnoser.take_new_requests().into_iter().map(Request::FetchEvidence));
        requests.extend(self.logs.take_due().into_iter().map(|task| Request::FollowLog(Box::new(task))));
        if self.is_stopping {
            return requests;
        }
        while let Some(write) = self.applier.next_write(view) {
            requests.push(Request::Write(Box::new(write)));
        }
        requests.extend(self.applier.take_errands().into_iter().map(Request::Errand));
        requests.extend(prober.take_new_tasks().into_iter().map(|task| Request::Probe(Box::new(task))));
        if let Some(pause) = view.take_discovery_request() {
            requests.push(Request::Discover { pause });
        }
        if self.mode == RunMode::Status || self.objects_are_ready() {
            let tasks = self.checks.take_due(self.evaluator.view.now());
            requests.extend(tasks.into_iter().map(|task| Request::Check(Box::new(task))));
        } else {
            self.checks.discard_answers();
        }
        requests
    }

    /// Returns how many watch events one input may hold. While the stability window runs they must come one at a time,
    /// so that not even the briefest flap is missed.
    pub(crate) fn max_batch(&self) -> usize {
        if self.window.is_running() { 1 } else { MAX_QUEUED_UPDATES }
    }

    /// Returns true if everything is ready now, and the stability window is over. This also moves the window along, so
    /// it must be called after every input.
    pub(crate) fn check_ready(&mut self) -> bool {
        let view = &self.evaluator.view;
        let server_answers = match view.environment.health {
            Health::Ready | Health::Unknown => true,
            Health::Unready { .. } => self.window.length.is_zero(),
            Health::Unreachable(_) => false,
        };
        let cluster_is_ready = server_answers && self.cluster.as_ref().is_none_or(ClusterCheck::is_ready);
        let all_is_ready =
            cluster_is_ready && !self.has_failed() && self.objects_are_ready() && self.checks.is_done();

        let new_wait = match (self.window.scope, &self.cluster) {
            (StabilityScope::Cluster { api_server_uptime }, Some(cluster)) if cluster_is_ready => {
                self.window.on_ready(view.now(), || cluster.unchanged_for(view).min(api_server_uptime))
            }
            _ if all_is_ready => self.window.on_ready(view.now(), || Duration::ZERO),
            (_, Some(cluster)) if cluster.shortfall().is_some() => {
                self.window.on_unready();
                None
            }
            _ if self.window.is_running() && server_answers && !self.is_seen_unready() => {
                self.window.on_blind_spot(view.now());
                None
            }
            _ => {
                self.window.on_doubt();
                None
            }
        };
        if let Some(wait) = new_wait {
            self.reporter.note(format!("ready; it must stay so for {}", text::duration(wait)));
        }
        all_is_ready && self.window.is_over(view.now())
    }

    /// Returns why the run must end although it is not ready, if it must. The deadline is the caller's to watch.
    pub(crate) fn stop_reason(&self) -> Option<StopReason> {
        if let Some(id) = &self.unrecoverable {
            return Some(StopReason::Unrecoverable(id.clone()));
        }
        match self.mode {
            RunMode::Status => self.is_conclusive().then_some(StopReason::StatusTaken),
            RunMode::Monitor => self.is_seen_unready().then_some(StopReason::StatusTaken),
            RunMode::ApplyAndWait | RunMode::ApplyOnly | RunMode::Wait => {
                self.has_failed().then_some(StopReason::Failed)
            }
        }
    }

    /// Makes the run send no more writes and leave its verdicts as they are, so that its failure can be explained. It
    /// still counts the writes that were in flight, and still keeps the view up to date for the diagnoser.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Returns the verdicts on the objects of the plan, on the targets and on the checks.
    pub(crate) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.applier.progress().verdicts().chain(self.waiter.verdicts()).chain(self.checks.verdicts())
    }

    /// Returns an error if `--strict` is set and any verdict, including those in `kube-system`, is unverified.
    pub(crate) fn check_strict(&self) -> Result<()> {
        let of_cluster = self.cluster.iter().flat_map(|cluster| cluster.system.verdicts());
        self.policy.check_strict(self.verdicts().chain(of_cluster))
    }

    /// Returns the objects that the run is waiting for, and that a diagnosis could say more about.
    pub(crate) fn unready_objects(&self) -> impl Iterator<Item = UnreadyObject> {
        let of_cluster = self.cluster.iter().flat_map(|cluster| cluster.system.unready_objects());
        self.applier.progress().unready_objects().chain(self.waiter.unready_objects()).chain(of_cluster)
    }

    /// Logs everything that the run is waiting for, so that `-vv` explains a run that is stuck.
    pub(crate) fn log_waits(&self) {
        let view = &self.evaluator.view;
        self.applier.progress().log_waits(view, MAX_DIAGNOSED);
        let of_cluster = self.cluster.iter().flat_map(|cluster| cluster.problems(view));
        for problem in self
            .waiter
            .problems(view)
            .into_iter()
            .chain(self.checks.problems())
            .chain(of_cluster)
            .take(MAX_DIAGNOSED)
        {
            tracing::debug!(object = %problem.object, reason = problem.reason, "still waiting");
        }
        if let Some(cluster) = self.cluster.as_ref().filter(|cluster| !cluster.is_ready()) {
            tracing::debug!(reason = cluster.shortfall(), "still waiting for the cluster");
        }
        for store in view.stores.iter().filter(|store| !store.is_synced()) {
            tracing::debug!(query = %store.query(), state = %store.sync_state(), "a watch is not live");
        }
        if view.environment.health != Health::Ready {
            tracing::debug!(health = ?view.environment.health, "the API server is not ready");
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.applier.progress().has_failed()
            || self.waiter.has_failed()
            || self.checks.has_failed()
            || self.cluster.as_ref().is_some_and(ClusterCheck::has_failed)
    }

    fn objects_are_ready(&self) -> bool {
        self.applier.is_done(&self.evaluator.view) && self.waiter.is_done()
    }

    fn on_update(&mut self, update: &ViewUpdate) {
        if self.is_stopping {
            return;
        }
        self.applier.on_update(update, &mut self.evaluator);
        self.waiter.on_update(update, &mut self.evaluator);
        if let Some(cluster) = &mut self.cluster {
            cluster.on_update(update, &mut self.evaluator);
        }
    }

    fn on_tick(&mut self) {
        let update = self.evaluator.on_tick();
        self.on_update(&update);
        self.applier.on_tick(&mut self.evaluator);
        self.waiter.on_tick(&mut self.evaluator);
        if let Some(cluster) = &mut self.cluster {
            cluster.on_tick(&mut self.evaluator);
        }
        if self.diagnoser.is_due(self.evaluator.view.now()) {
            let unready: Vec<UnreadyObject> = self.unready_objects().take(MAX_DIAGNOSED).collect();
            self.unrecoverable = self.diagnoser.diagnose_all(&unready, &self.evaluator);
        }
    }

    /// Returns true if everything has a verdict.
    fn is_conclusive(&self) -> bool {
        self.applier.progress().is_conclusive()
            && self.waiter.is_conclusive()
            && self.checks.is_conclusive()
            && self.cluster.as_ref().is_none_or(ClusterCheck::is_conclusive)
    }

    /// Returns true if the latest verdict on any object, or on the cluster, does not pass.
    fn is_seen_unready(&self) -> bool {
        self.verdicts().any(|(_, verdict)| !verdict.state.passes())
            || self.cluster.as_ref().is_some_and(|cluster| cluster.shortfall().is_some())
    }
}
