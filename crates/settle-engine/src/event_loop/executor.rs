//! Carries out a run's requests as background tasks, and hands their results back as inputs.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use settle_kube::{Client, Discovery, Health, cache::Watchers, evidence, pod_proxy::PodProxy};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, unconstrained},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{
    apply::{Errand, WriteRequest, WriteResult},
    guard::ProbeOwner,
    run::{Input, Request},
    view::Environment,
    webhooks::{ProbeKey, ProbeReport, ProbeTask},
};

/// Reads the clocks, and the health of the API server.
pub(crate) fn environment(client: &Client) -> Environment {
    Environment { now: Instant::now(), server_time: client.now(), health: client.health().borrow().clone() }
}

/// Owns every task of a run. Dropping it aborts them all.
pub(super) struct Executor {
    client: Client,
    watchers: Watchers,
    health: watch::Receiver<Health>,
    /// The tasks that end with one result.
    tasks: JoinSet<Input>,
    probe_owner: Arc<ProbeOwner>,
    probes: HashMap<ProbeKey, AbortOnDropHandle<()>>,
    probe_sender: mpsc::UnboundedSender<ProbeReport>,
    probe_reports: mpsc::UnboundedReceiver<ProbeReport>,
    errands: mpsc::UnboundedSender<Errand>,
    /// The connections for checks, once there has been one.
    proxy: Option<Arc<PodProxy>>,
}

impl Executor {
    pub(super) fn new(
        client: &Client,
        watchers: Watchers,
        probe_owner: Arc<ProbeOwner>,
        errands: mpsc::UnboundedSender<Errand>,
    ) -> Self {
        let (probe_sender, probe_reports) = mpsc::unbounded_channel();
        Self {
            client: client.clone(),
            watchers,
            health: client.health(),
            tasks: JoinSet::new(),
            probe_owner,
            probes: HashMap::new(),
            probe_sender,
            probe_reports,
            errands,
            proxy: None,
        }
    }

    pub(super) fn start(&mut self, request: Request) {
        let client = self.client.clone();
        match request {
            Request::Watch(store, query) => self.watchers.start(store, query),
            Request::Probe(task) => self.start_probe(*task),
            Request::Errand(errand) => {
                // This fails only for a run whose caller does no errands, such as that of a chart's delete hooks.
                let _ = self.errands.send(errand);
            }
            Request::Write(request) => {
                let WriteRequest { step, id, write } = *request;
                let task = async move {
                    Input::Written(Box::new(WriteResult { step, outcome: write.run(&client).await }))
                };
                self.tasks.spawn(task.instrument(tracing::debug_span!("object", %id)));
            }
            Request::Discover { pause } => {
                let task = async move {
                    sleep(pause).await;
                    Input::Discovered(Discovery::fetch(&client).await.ok())
                };
                self.tasks.spawn(task.in_current_span());
            }
            Request::Check(task) => {
                let proxy = self.proxy.get_or_insert_with(|| PodProxy::new(&client).into()).clone();
                self.tasks
                    .spawn(async move { Input::Checked(task.run(&client, &proxy).await) }.in_current_span());
            }
            Request::ReadUptime => {
                self.tasks
                    .spawn(async move { Input::Uptime(evidence::uptime(&client).await) }.in_current_span());
            }
            Request::FollowLog(task) => {
                self.tasks.spawn(async move { Input::LogEnded(task.run(&client).await) }.in_current_span());
            }
            Request::FetchEvidence(request) => {
                self.tasks
                    .spawn(async move { Input::Diagnosed(request.run(&client).await) }.in_current_span());
            }
        }
    }

    /// Waits for the next input, which holds at most `max_batch` watch events. It is safe to cancel.
    pub(super) async fn next_input(&mut self, max_batch: usize) -> Input {
        tokio::select! {
            updates = self.watchers.next_updates(max_batch) => Input::Watched(updates),
            Some(joined) = self.tasks.join_next() => {
                joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            }
            Some(report) = self.probe_reports.recv() => Input::Probed(report),
            Ok(()) = self.health.changed() => Input::HealthChanged,
        }
    }

    /// Returns an input that has already arrived, if there is one.
    pub(super) fn waiting_input(&mut self, max_batch: usize) -> Option<Input> {
        // Without `unconstrained`, Tokio could report that nothing is waiting only to make this task yield.
        unconstrained(self.next_input(max_batch)).now_or_never()
    }

    /// Starts a probe, and aborts the one that it replaces.
    fn start_probe(&mut self, task: ProbeTask) {
        let key = task.key.clone();
        let client = self.client.clone();
        let owner = self.probe_owner.clone();
        let sender = self.probe_sender.clone();
        let report = move |report| {
            // This fails only if the run has ended.
            let _ = sender.send(report);
        };
        let handle = tokio::spawn(async move { task.run(&client, &owner, report).await }.in_current_span());
        self.probes.insert(key, AbortOnDropHandle::new(handle));
    }
}
