//! The loop that every command ends in: take an input, decide, and sleep until the next.

use std::{sync::Arc, time::Duration};

use settle_core::{Error, ObjectId, Result, diagnosis::describe_command, routes::is_route};
use settle_kube::{Health, cache::Watchers};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::{Instant, MissedTickBehavior, interval, interval_at, sleep_until, timeout_at},
};

use super::executor::{Executor, environment};
use crate::{
    apply::Errand,
    diagnose::{MAX_DIAGNOSED, UnreadyObject},
    guard::ProbeOwner,
    options::{AbortCheck, RunContext},
    pacing::{TICK, WAIT_LOG_INTERVAL, WIND_DOWN_TIMEOUT},
    routes,
    run::{ApiTrouble, Input, Run, StopReason, describe_failure},
};

/// How long a run that has failed may take to find out why.
const FINAL_DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a run waits at its end for the last lines of containers that have exited.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// A run, together with the tasks that do its I/O.
pub(crate) struct EventLoop<'a> {
    pub(crate) run: Run,
    context: RunContext<'a>,
    executor: Executor,
}

impl<'a> EventLoop<'a> {
    /// Returns the loop, and the errands that it will ask for. The `watchers` are those that fill the run's stores.
    pub(crate) fn new(
        run: Run,
        context: RunContext<'a>,
        watchers: Watchers,
        probe_owner: Arc<ProbeOwner>,
    ) -> (Self, UnboundedReceiver<Errand>) {
        let (sender, errands) = unbounded_channel();
        (
            Self { run, context, executor: Executor::new(context.client, watchers, probe_owner, sender) },
            errands,
        )
    }

    /// Runs until everything is ready at the same time, something fails, or the deadline comes.
    pub(crate) async fn until_ready(&mut self, abort: AbortCheck<'_>) -> Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut wait_logs = interval_at(Instant::now() + WAIT_LOG_INTERVAL, WAIT_LOG_INTERVAL);
        // The caller may have changed the cluster since the last call, for example by pruning.
        self.run.checks.discard_answers();
        self.catch_up();
        let reason = loop {
            if self.run.check_ready() && self.is_ready_after_logs().await && self.confirm_ready().await {
                return abort().map_or_else(|| self.run.check_strict(), Err);
            }
            if let Some(reason) = self.run.stop_reason() {
                break reason;
            }
            tokio::select! {
                () = sleep_until(self.context.deadline.at) => break StopReason::Deadline,
                input = self.executor.next_input(self.run.max_batch()) => self.handle(input),
                _ = ticks.tick() => match abort() {
                    Some(error) => return Err(error),
                    None => self.handle(Input::Tick),
                },
                _ = wait_logs.tick(), if tracing::enabled!(tracing::Level::DEBUG) => self.run.log_waits(),
            }
        };
        Err(self.explain(&reason).await)
    }

    /// Runs until everything is ready, then sends a real request through each Ingress and HTTPRoute, and then makes sure
    /// that everything is still ready.
    pub(crate) async fn until_ready_and_routed(&mut self, abort: AbortCheck<'_>) -> Result<()> {
        self.until_ready(abort).await?;
        let routes = self.run.verdicts().filter(|(id, verdict)| is_route(&id.kind) && !verdict.is_waived);
        let routes: Vec<ObjectId> = routes.map(|(id, _)| id.clone()).collect();
        if routes.is_empty() || self.run.evaluator.view.has_simulated_nodes {
            return Ok(());
        }
        let RunContext { client, deadline, reporter, .. } = self.context;
        let probes = async { Ok(routes::probe_all(client, routes, reporter).await) };
        let verdicts = deadline.bound("trying the routes", probes).await?;
        self.run.policy.check_strict(verdicts.iter().map(|(id, verdict)| (id, verdict)))?;
        self.until_ready(abort).await
    }

    /// Runs until anything is seen not to be ready, and returns that as an error, or until the deadline. It does without
    /// ticks, so it costs nothing while nothing happens.
    pub(crate) async fn until_unready(&mut self) -> Result<()> {
        self.context.client.slow_heartbeat();
        self.catch_up();
        loop {
            if let Some(reason) = self.run.stop_reason() {
                return Err(self.describe(&reason));
            }
            if !self.handle_next_input_before(self.context.deadline.at).await {
                return Ok(());
            }
        }
    }

    fn handle(&mut self, input: Input) {
        self.run.handle(input, environment(self.context.client));
        self.start_requests();
    }

    fn start_requests(&mut self) {
        for request in self.run.take_requests() {
            self.executor.start(request);
        }
    }

    /// Handles one input. Returns false if none came in time.
    async fn handle_next_input_before(&mut self, limit: Instant) -> bool {
        let input = tokio::select! {
            biased;
            () = sleep_until(limit) => return false,
            input = self.executor.next_input(self.run.max_batch()) => input,
        };
        self.handle(input);
        true
    }

    /// Takes in whatever has happened while the caller was busy with something else.
    fn catch_up(&mut self) {
        self.handle(Input::HealthChanged);
        while let Some(input) = self.executor.waiting_input(self.run.max_batch()) {
            self.handle(input);
            self.run.check_ready();
        }
    }

    /// Waits for the last lines of the logs, and returns true if everything is still ready then.
    async fn is_ready_after_logs(&mut self) -> bool {
        let limit = Instant::now() + LAST_LINES_TIMEOUT;
        while self.run.logs.is_behind() {
            if !self.handle_next_input_before(limit).await {
                self.run.logs.stop_waiting();
            }
            if !self.run.check_ready() {
                return false;
            }
        }
        true
    }

    /// Returns true if a stability window that has just ended can be believed. A quiet window may only mean that the
    /// connection is dead, so it ends with a fresh answer from the API server.
    async fn confirm_ready(&mut self) -> bool {
        if self.run.window.length.is_zero() {
            return true;
        }
        if timeout_at(self.context.deadline.at, self.context.client.check_health()).await != Ok(Health::Ready)
        {
            self.run.window.on_unready();
        }
        self.catch_up();
        self.run.check_ready()
    }

    fn describe(&self, reason: &StopReason) -> Error {
        let client = self.context.client;
        let trouble = ApiTrouble { outage: client.outage(), last_error: client.last_retried_error() };
        describe_failure(&self.run, reason, self.context.deadline, &trouble)
    }

    /// Stops the run, and returns its error with the cause of each problem.
    async fn explain(&mut self, reason: &StopReason) -> Error {
        tracing::debug!(?reason, "the run stops");
        self.run.stop();
        if matches!(reason, StopReason::Failed | StopReason::Unrecoverable(_)) {
            // Hear how the writes in flight end, so that the summary counts them.
            let limit = Instant::now() + WIND_DOWN_TIMEOUT;
            while self.run.applier.has_writes_in_flight() && self.handle_next_input_before(limit).await {}
        }
        let mut error = self.describe(reason);

        let is_shown =
            |id: &ObjectId| error.problems.iter().take(MAX_DIAGNOSED).any(|problem| problem.object == *id);
        let objects: Vec<UnreadyObject> = match self.context.client.outage() {
            Some(_) => Vec::new(),
            None => self.run.unready_objects().filter(|object| is_shown(&object.id)).collect(),
        };
        let limit = Instant::now() + FINAL_DIAGNOSIS_TIMEOUT;
        while !self.run.diagnoser.diagnose_now(&objects, &self.run.evaluator) {
            self.start_requests();
            if !self.handle_next_input_before(limit).await {
                break;
            }
        }
        self.run.diagnoser.add_causes(&mut error);
        let limit = Instant::now() + LAST_LINES_TIMEOUT;
        while self.run.logs.is_behind() && self.handle_next_input_before(limit).await {}

        if error.hint.is_none() {
            let stores = &self.run.evaluator.view.stores;
            let exists = |object: &&UnreadyObject| {
                stores[object.store].get(&object.id.namespace, &object.id.name).is_some()
            };
            error.hint = objects.iter().find(exists).map(|object| describe_command(&object.id));
        }
        error
    }
}
