//! Whether a cluster is as its file has it, without a write: for `status`, `wait`, and the operator between passes.

use std::time::Duration;

use settle_core::{
    Class, Error, Result,
    cluster_file::{self, ClusterFile},
    event::{Reporter, Summary},
};
use settle_providers::{Provider, Reconciler};
use tokio::time::{Instant, sleep, timeout};

use super::input::ClusterSources;
use crate::{
    Converge,
    deadline::{Deadline, outage},
    engine::{self, RunMode, RunOptions},
    wait::{self, STATUS_OUTAGE_TIMEOUT},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Azure cannot be watched, so a watch ends after this long, for the next pass to ask it.
const CLOUD_POLL: Duration = Duration::from_secs(120);
/// How long one look gives hosts or a cloud to answer.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(40);

struct StatusCheck<'a> {
    request: &'a Converge,
    file: &'a ClusterFile,
    input: ClusterSources<'a>,
    provider: Box<dyn Provider>,
    mode: RunMode,
    deadline: Deadline,
    reporter: &'a Reporter,
}

impl Converge {
    pub(crate) async fn look(
        &self,
        file: &ClusterFile,
        mode: RunMode,
        reporter: &Reporter,
    ) -> Result<Summary> {
        let mut reconciler = match self.open_read_only(file, reporter).await {
            Ok(reconciler) => reconciler,
            Err(error) => return reporter.finish(Err(error), None),
        };
        let verdict =
            async { StatusCheck::new(self, file, mode, reporter).await?.until_ready(&mut reconciler).await }
                .await;
        let phase = reconciler.show(verdict.clone());
        reporter.finish(verdict, Some(phase))
    }

    /// Returns an error as soon as the cluster is seen not to be ready, and `Ok` at the deadline.
    pub(crate) async fn watch(&self, reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let mut look = StatusCheck::new(self, &file, RunMode::Monitor, reporter).await?;
        if matches!(file.spec.provider, cluster_file::ProviderSpec::Aks(_)) {
            look.deadline = Deadline::after(CLOUD_POLL);
            // For the number of nodes.
            look.deadline.bound("looking at the cluster", look.provider.observe()).await?;
        }
        look.evaluate()
            .await
            .or_else(|error| if Instant::now() < look.deadline.at { Err(error) } else { Ok(()) })
    }

    /// The verdict on the cluster and its addons.
    pub(super) async fn evaluate(
        &self,
        file: &ClusterFile,
        input: &ClusterSources<'_>,
        provider: &mut dyn Provider,
        mode: RunMode,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<()> {
        let client = deadline.bound("getting credentials", provider.connect(reporter)).await?;
        let work = RunOptions {
            mode,
            addons: input.render(provider, Some(&client), deadline, reporter).await?.0,
            set: Some(input.set.clone()),
            cluster: self.expected(file, provider),
            criteria: self.readiness.policy(Some(file))?,
            prune: true,
            ..RunOptions::default()
        };
        if mode == RunMode::Status {
            return wait::observe(&client, work, deadline, reporter).await;
        }
        // Either makes what this wait was begun for outdated.
        let dir = self.dir(file);
        let mut has_moved_on = || {
            let why = provider
                .fault()
                .map(|error| error.message)
                .or_else(|| dir.is_in_use().then(|| "a run is at work".into()))?;
            Some(Error::new(Class::NotReady, why).about("not ready"))
        };
        engine::settle(&client, work, deadline, reporter, &mut has_moved_on).await
    }
}

impl<'a> StatusCheck<'a> {
    async fn new(
        request: &'a Converge,
        file: &'a ClusterFile,
        mode: RunMode,
        reporter: &'a Reporter,
    ) -> Result<Self> {
        let (provider, deadline) = (request.provider(file, reporter)?, request.deadline(file));
        let input = request.read(file, &*provider, deadline, reporter).await?;
        Ok(Self { request, file, input, provider, mode, deadline, reporter })
    }

    async fn until_ready(&mut self, reconciler: &mut Reconciler) -> Result<()> {
        self.recognise(reconciler).await?;
        let (mut pause, mut said) = (FIRST_PAUSE, String::new());
        loop {
            let verdict = async {
                self.observe(reconciler).await?;
                self.evaluate().await?;
                self.observe(reconciler).await
            };
            match verdict.await {
                Err(error)
                    if error.class == Class::NotReady
                        && self.mode == RunMode::Wait
                        && Instant::now() + pause < self.deadline.at =>
                {
                    if said != error.message {
                        self.reporter.note(&error.message);
                        said = error.message;
                    }
                }
                verdict => return verdict,
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause.mul_f64(1.1));
        }
    }

    async fn recognise(&mut self, reconciler: &mut Reconciler) -> Result<()> {
        let recognition = self.deadline.bound(
            "waiting for the cluster's control plane",
            reconciler.verify_identity(&mut *self.provider),
        );
        if let Ok(outcome) = timeout(
            if self.mode == RunMode::Status { STATUS_OUTAGE_TIMEOUT } else { Duration::MAX },
            recognition,
        )
        .await
        {
            return outcome;
        }
        let why = outage(&self.provider.connect(self.reporter).await?)
            .unwrap_or_else(|| "the API server does not answer".into());
        Err(Error::new(Class::NotReady, why).about("not ready"))
    }

    /// Whether the provider has anything left to do.
    async fn observe(&mut self, reconciler: &mut Reconciler) -> Result<()> {
        let deadline =
            if self.mode == RunMode::Status { Deadline::after(PROVIDER_TIMEOUT) } else { self.deadline };
        let look =
            reconciler.look(&self.input.digest, &mut *self.provider, self.request.dir(self.file).is_in_use());
        deadline
            .bound("looking at the cluster", look)
            .await?
            .map_or(Ok(()), |obstacle| Err(obstacle.about("not ready")))
    }

    async fn evaluate(&mut self) -> Result<()> {
        self.request
            .evaluate(self.file, &self.input, &mut *self.provider, self.mode, self.deadline, self.reporter)
            .await
    }
}
