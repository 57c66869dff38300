//! Finds out whether a cluster is as its file says, without changing anything. This serves `settle status`,
//! `settle wait`, and the operator between two reconciles.

use std::time::Duration;

use settle_core::{Class, Error, Result, cluster_file::ProviderSpec};
use settle_engine::{Deadline, RunOptions, STATUS_OUTAGE_TIMEOUT};
use settle_kube::Client;
use settle_providers::Reconciler;
use settle_sources::Purpose;
use tokio::time::{Instant, sleep, timeout};

use super::{managed::ManagedCluster, missed_pods::warn_of_missed_pods, sources::ClusterSources};
use crate::request::WaitMode;

/// The pause before `wait` looks at the provider again starts at this, and grows by a tenth each time.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Azure cannot be watched, so monitoring ends after this long, and the next reconcile asks Azure again.
const CLOUD_POLL_INTERVAL: Duration = Duration::from_secs(120);
/// How long `status` gives hosts or a cloud to answer.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(40);

impl ManagedCluster<'_> {
    /// Returns `Ok` if the provider has nothing left to do and everything in the cluster is ready.
    pub(crate) async fn status(&mut self, reconciler: &mut Reconciler, mode: WaitMode) -> Result<()> {
        let sources = self.read_sources().await?;
        self.verify_identity(reconciler, mode).await?;
        let mut pause = FIRST_PAUSE;
        let mut last_note = String::new();
        loop {
            let Err(error) = self.check_provider_and_addons(reconciler, &sources, mode).await else {
                return Ok(());
            };
            let may_retry = mode == WaitMode::UntilReady
                && error.class == Class::NotReady
                && Instant::now() + pause < self.deadline.at;
            if !may_retry {
                return Err(error);
            }
            if last_note != error.message {
                self.reporter.note(&error.message);
                last_note = error.message;
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause.mul_f64(1.1));
        }
    }

    /// Returns an error as soon as the cluster is seen not to be ready, and `Ok` at the deadline.
    pub(crate) async fn monitor(&mut self) -> Result<()> {
        let sources = self.read_sources().await?;
        let interval = self.file.spec.interval;
        if let Some(interval) = interval {
            self.deadline = Deadline::after(interval);
        }
        if matches!(self.file.spec.provider, ProviderSpec::Aks(_)) {
            self.deadline = Deadline::after(interval.unwrap_or(CLOUD_POLL_INTERVAL).min(CLOUD_POLL_INTERVAL));
            // The provider learns from this how many nodes there should be.
            self.deadline.bound("looking at the cluster", self.provider.observe()).await?;
        }
        let monitor = async {
            let (client, options) = self.connect_and_render(&sources).await?;
            self.engine(&client).monitor(options, &mut || self.reason_to_start_over()).await
        };
        match monitor.await {
            Err(error) if Instant::now() < self.deadline.at => Err(error),
            _ => Ok(()),
        }
    }

    /// Makes sure that the cluster is the one whose status is stored. `status` does not wait long for it to answer.
    async fn verify_identity(&mut self, reconciler: &mut Reconciler, mode: WaitMode) -> Result<()> {
        let verify = self.deadline.bound(
            "waiting for the cluster's control plane",
            reconciler.verify_identity(&mut *self.provider),
        );
        if mode == WaitMode::UntilReady {
            return verify.await;
        }
        if let Ok(outcome) = timeout(STATUS_OUTAGE_TIMEOUT, verify).await {
            return outcome;
        }
        let outage = self.provider.connect(self.reporter).await?.outage();
        Err(not_ready(outage.unwrap_or_else(|| "the API server does not answer".into())))
    }

    /// Checks the provider and the addons. The provider is asked both before and after the addons, so that a change
    /// which began in between is not missed.
    async fn check_provider_and_addons(
        &mut self,
        reconciler: &mut Reconciler,
        sources: &ClusterSources<'_>,
        mode: WaitMode,
    ) -> Result<()> {
        self.check_provider(reconciler, sources, mode).await?;
        self.check_addons(sources, mode).await?;
        self.check_provider(reconciler, sources, mode).await
    }

    /// Returns an error if the provider has anything left to do.
    async fn check_provider(
        &mut self,
        reconciler: &mut Reconciler,
        sources: &ClusterSources<'_>,
        mode: WaitMode,
    ) -> Result<()> {
        let deadline = match mode {
            WaitMode::Once => Deadline::after(PROVIDER_TIMEOUT),
            WaitMode::UntilReady => self.deadline,
        };
        let has_other_run = self.dir().is_in_use();
        let look = reconciler.check_status(&sources.digest, &mut *self.provider, has_other_run);
        match deadline.bound("looking at the cluster", look).await? {
            Some(obstacle) => Err(obstacle.about("not ready")),
            None => Ok(()),
        }
    }

    /// Returns an error unless the addons are as their sources have them, and they and the cluster are ready.
    async fn check_addons(&mut self, sources: &ClusterSources<'_>, mode: WaitMode) -> Result<()> {
        let (client, options) = self.connect_and_render(sources).await?;
        let engine = self.engine(&client);
        if mode == WaitMode::UntilReady {
            return engine.wait(options, &mut || self.reason_to_start_over()).await;
        }
        let sees_whole_cluster = options.cluster.is_some();
        let outcome = engine.status(options).await;
        if sees_whole_cluster {
            warn_of_missed_pods(&client, self.reporter).await;
        }
        outcome
    }

    async fn connect_and_render(&mut self, sources: &ClusterSources<'_>) -> Result<(Client, RunOptions)> {
        let client = self.connect().await?;
        let bundle = self.render(sources, Some(&client), Purpose::Observe, self.reporter).await?;
        Ok((client, self.run_options(bundle)?))
    }

    /// Returns an error if the provider has broken or another run has begun. Either makes a wait out of date.
    fn reason_to_start_over(&mut self) -> Option<Error> {
        if let Some(fault) = self.provider.fault() {
            return Some(not_ready(fault.message));
        }
        self.dir().is_in_use().then(|| not_ready("a run is at work".into()))
    }
}

fn not_ready(why: String) -> Error {
    Error::new(Class::NotReady, why).about("not ready")
}
