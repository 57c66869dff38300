//! Brings a cluster up: first the provider's changes, then the addons, then one more look at the provider.

use std::time::Duration;

use settle_core::{Error, Result, cluster_file::ProviderSpec, event::Reporter, plan::Plan};
use settle_engine::{Deadline, Engine, RunError, RunOptions};
use settle_kube::Client;
use settle_providers::Reconciler;
use settle_sources::Purpose;
use tokio::time::timeout_at;

use super::{
    managed::{ManagedCluster, ProviderConfirmation},
    missed_pods::{restart_missed_pods, warn_of_missed_pods},
    sources::ClusterSources,
};

/// How long the operator may take to check a stored Ready status. It is less than the 10 seconds after which the
/// operator may cancel a reconcile to let another one run.
const STORED_STATUS_CHECK_TIMEOUT: Duration = Duration::from_secs(9);

impl<'a> ManagedCluster<'a> {
    /// Makes the cluster and its addons what the file says, and waits until all is ready. The caller must conclude the
    /// reconciler that this leaves in `slot`; see [`Self::reconciler`].
    pub(crate) async fn up(&mut self, slot: &mut Option<Reconciler>) -> Result<()> {
        let deadline = self.deadline;
        let sources = self.read_and_check_input().await?;
        if self.request.resource.is_none() {
            self.introduce().await?;
        }
        let reconciler = self.reconciler(slot).await?;
        deadline.bound("storing the status", reconciler.begin(&sources.digest, &mut *self.provider)).await?;

        // Others take a Cluster resource's status at its word, and it may have gone stale while no operator watched.
        if self.request.resource.is_some()
            && reconciler.says_ready()
            && let Err(error) = self.check_stored_status(&sources).await
        {
            reconciler.mark_degraded(error).await?;
        }
        deadline
            .bound("waiting for the cluster's control plane", reconciler.verify_identity(&mut *self.provider))
            .await?;

        // The provider may turn out to have more to do once the addons are ready, and then everything is repeated.
        loop {
            let confirmation = ProviderConfirmation(self.confirmation());
            match timeout_at(
                deadline.at,
                reconciler.reconcile(&mut *self.provider, &confirmation, deadline.at),
            )
            .await
            {
                Ok(outcome) => outcome?,
                Err(_) => return Err(deadline.missed(&format!("still {}", reconciler.activity))),
            }
            let client = self.connect().await?;
            self.apply_with_injector(&sources, &client).await?;
            if !self.request.wait {
                return Ok(());
            }
            if deadline
                .bound("looking at the cluster once more", reconciler.confirm(&mut *self.provider))
                .await?
            {
                return deadline.bound("trying the published ports", self.provider.announce(&client)).await;
            }
            if self.request.saved_plan.is_some() {
                return Err(Error::failed(
                    "the plan has been applied, but the cluster has changed meanwhile",
                )
                .hint("a new plan shows what is left to do"));
            }
        }
    }

    /// Reads the addons, and makes the checks that need no cluster. That includes rendering and ordering them, unless
    /// they have charts and the cluster exists. The engine's own checks come later, once it can ask the cluster.
    async fn read_and_check_input(&mut self) -> Result<ClusterSources<'a>> {
        let request = self.request;
        let names_a_kubeconfig = request.kubeconfig.is_some() || request.context.is_some();
        if names_a_kubeconfig && !matches!(self.file.spec.provider, ProviderSpec::Existing(_)) {
            self.reporter
                .warn("this provider makes its own kubeconfig, and ignores --kubeconfig and --context");
        }
        request.readiness.policy(Some(self.file))?;
        if let Some(plan) = &request.saved_plan {
            return self.check_saved_plan(plan).await;
        }
        let sources = self.read_sources().await?;

        // A chart may depend on what it looks up in a cluster that exists, so it cannot be tried without that cluster.
        let needs_the_cluster = sources.has_charts()
            && self.deadline.bound("looking at the cluster", self.provider.observe()).await?.exists;
        if !needs_the_cluster {
            let silent = Reporter::silent();
            let bundle = self.render(&sources, None, Purpose::Apply, &silent).await?;
            Plan::new(bundle.addons, |_| None, &[], &silent)?;
        }
        Ok(sources)
    }

    /// Looks once, briefly and without reporting anything, at whether the cluster is ready.
    async fn check_stored_status(&mut self, sources: &ClusterSources<'_>) -> Result<()> {
        let silent = Reporter::silent();
        let deadline = Deadline::after(STORED_STATUS_CHECK_TIMEOUT);
        let check = async {
            let client = self.provider.connect(&silent).await?;
            self.find_reach(&client).await?;
            let bundle = self.render(sources, Some(&client), Purpose::Observe, &silent).await?;
            Engine::new(&client, deadline, &silent).status(self.run_options(bundle)?).await
        };
        deadline.bound("looking at the cluster", Box::pin(check)).await
    }

    /// Applies the addons. The credentials injector, if the provider runs it, is started before that and stopped after.
    async fn apply_with_injector(&mut self, sources: &ClusterSources<'_>, client: &Client) -> Result<()> {
        if let Some(settings) = sources.injector() {
            let settings = settings.to_bytes();
            self.deadline
                .bound("starting the credentials injector", self.provider.host_injector(Some(&settings)))
                .await?;
        }
        self.apply(sources, client).await?;

        // With `--only`, the file may have a credentials addon that this run has not read.
        let file_has_credentials =
            self.file.spec.addons.iter().any(|addon| addon.enabled && addon.credentials.is_some());
        if sources.injector().is_some() {
            self.handle_missed_pods(client).await?;
        } else if !file_has_credentials {
            self.provider.host_injector(None).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, sources: &ClusterSources<'_>, client: &Client) -> Result<()> {
        let apply = self.apply_options();
        let engine = self.engine(client);
        let mut other_addons = None;
        loop {
            let mut bundle = self
                .render(sources, Some(client), Purpose::to_apply(self.request.adopt), self.reporter)
                .await?;
            bundle.other_addons = bundle.other_addons.or(other_addons.clone());
            // Like an addon's namespace, the one that the file names for the inventory is created if it is missing.
            bundle.namespaces.extend(self.file.spec.inventory_namespace.clone());
            let options = self.run_options(bundle)?;
            match engine.apply(options, &apply, &mut || self.provider.fault()).await {
                Ok(()) => return Ok(()),
                Err(RunError::Failed(error)) => return Err(error),
                Err(RunError::NeedsOtherAddons) => other_addons = Some(self.other_addons(client).await?),
                Err(changed @ RunError::InventoryChanged) => {
                    self.reporter.note(format!("{}; rendering again", Error::from(changed)));
                }
            }
        }
    }

    /// Restarts the pods that started without credentials if that was asked for, and warns of any that are left.
    async fn handle_missed_pods(&self, client: &Client) -> Result<()> {
        if self.request.restart_missed {
            let targets =
                self.deadline.bound_requests(client, restart_missed_pods(client, self.reporter)).await?;
            if !self.request.wait {
                return Ok(());
            }
            self.engine(client).wait(RunOptions { targets, ..RunOptions::default() }, &mut || None).await?;
        }
        warn_of_missed_pods(client, self.reporter).await;
        Ok(())
    }
}
