//! `settle up`, and each pass of the operator: the provider's changes, the addons, and one verdict.

use std::time::Duration;

use settle_core::{
    Class, Result,
    cluster_file::{self, ClusterFile},
    event::{Reporter, Summary},
    phase::{self, Facts},
    plan::Plan,
};
use settle_kube::Client;
use settle_providers::{Provider, Reconciler};
use tokio::time::timeout_at;

use super::input::ClusterSources;
use crate::{
    Converge,
    consent::Confirmation,
    credentials::{self, Credentials},
    deadline::Deadline,
    engine::{self, RunMode, RunOptions},
};

/// Less than the operator gives a pass before it may have to give way.
const GLANCE: Duration = Duration::from_secs(9);

impl Converge {
    /// Without a `driver`, the status is kept in the cluster's folder.
    pub(crate) async fn up(
        &self,
        mut reconciler: Option<Reconciler>,
        reporter: &Reporter,
    ) -> Result<Summary> {
        let mut outcome = Box::pin(self.settle(&mut reconciler, reporter)).await;
        let Some(mut reconciler) = reconciler else {
            let phase = phase::derive(&Facts { verdict: Some(outcome.clone()), ..Facts::default() });
            return reporter.finish(outcome, Some(phase));
        };
        if let Err(error) = &mut outcome {
            // This class promises that nothing was changed.
            if error.class == Class::Input && reconciler.has_changed {
                error.class = Class::Failed;
            }
            error
                .location
                .take_if(|location| self.tenant.is_some() && *location.file == *self.file.to_string_lossy());
        }
        let is_verdict =
            !self.interrupt.is_raised() && (outcome.is_err() || (self.wait && self.only.is_empty()));
        let phase = reconciler.conclude(is_verdict.then(|| outcome.clone())).await;
        reporter.finish(outcome.and(phase.clone().map(drop)), phase.ok())
    }

    pub(super) fn consent(&self) -> Confirmation {
        if self.yes { Confirmation::Given } else { self.consent }
    }

    async fn settle(&self, slot: &mut Option<Reconciler>, reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let (mut provider, deadline) = (self.provider(&file, reporter)?, self.deadline(&file));
        let provider = &mut *provider;
        if !matches!(file.spec.provider, cluster_file::ProviderSpec::Existing(_))
            && (self.kubeconfig.is_some() || self.context.is_some())
        {
            reporter.warn("this provider makes its own kubeconfig, and ignores --kubeconfig and --context");
        }
        let input = self.read(&file, provider, deadline, reporter).await?;
        self.readiness.policy(Some(&file))?;
        // Whatever is wrong with the input shows before a cluster is made for it. In one that exists, a chart
        // may depend on what it looks up.
        if !input.addons.has_charts()
            || !deadline.bound("looking at the cluster", provider.observe()).await?.exists
        {
            let silent = Reporter::silent();
            Plan::new(input.render(provider, None, deadline, &silent).await?.0, |_| None, &[], &silent)?;
        }
        let reconciler = self.reconciler(slot, &file, deadline, reporter).await?;
        deadline.bound("storing the status", reconciler.begin(&input.digest, provider)).await?;
        // Others take a resource's status at its word, and it may have gone stale while no operator watched.
        if self.tenant.is_some() && reconciler.says_ready() {
            let (silent, soon) = (Reporter::silent(), Deadline::after(GLANCE));
            if let Err(error) = soon
                .bound(
                    "looking at the cluster",
                    Box::pin(self.evaluate(&file, &input, provider, RunMode::Status, soon, &silent)),
                )
                .await
            {
                reconciler.mark_degraded(error).await?;
            }
        }
        deadline
            .bound("waiting for the cluster's control plane", reconciler.verify_identity(provider))
            .await?;
        loop {
            let delivery =
                timeout_at(deadline.at, reconciler.reconcile(provider, &self.consent(), deadline.at)).await;
            delivery.unwrap_or_else(|_| Err(deadline.missed(&format!("still {}", reconciler.doing))))?;
            let client = deadline.bound("getting credentials", provider.connect(reporter)).await?;
            if let Some(Credentials { settings, .. }) = &input.credentials {
                deadline
                    .bound(
                        "starting the credentials injector",
                        provider.host_injector(Some(&settings.to_bytes())),
                    )
                    .await?;
            }
            self.apply(&file, &input, provider, &client, deadline, reporter).await?;
            match &input.credentials {
                Some(_) => self.see_to_missed_pods(&client, deadline, reporter).await?,
                None if file.spec.addons.iter().any(|addon| addon.enabled && addon.credentials.is_some()) => {
                }
                None => provider.host_injector(None).await?,
            }
            if !self.wait {
                return Ok(());
            }
            if deadline.bound("looking at the cluster once more", reconciler.confirm(provider)).await? {
                return deadline.bound("trying the published ports", provider.announce(&client)).await;
            }
        }
    }

    async fn apply(
        &self,
        file: &ClusterFile,
        input: &ClusterSources<'_>,
        provider: &mut dyn Provider,
        client: &Client,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<()> {
        loop {
            let (addons, rendered_for) = input.render(provider, Some(client), deadline, reporter).await?;
            let specs =
                file.spec.addons.iter().filter(|spec| addons.iter().any(|addon| addon.name == spec.name));
            let work = RunOptions {
                namespaces: specs.filter_map(|spec| spec.namespace.clone()).collect(),
                addons,
                rendered_for,
                only: self.only.clone(),
                set: Some(input.set.clone()),
                cluster: self.expected(file, provider),
                mode: RunMode::writing(self.wait),
                criteria: self.readiness.policy(Some(file))?,
                prune: true,
                deletes_data: self.delete_data,
                adopt: self.adopt,
                consent: self.consent(),
                interrupt: self.interrupt.clone(),
                ..RunOptions::default()
            };
            match engine::settle(client, work, deadline, reporter, &mut || provider.fault()).await {
                Err(error) if error.message == engine::OUTDATED => {
                    reporter.note(format!("{}; rendering again", error.message))
                }
                outcome => return outcome,
            }
        }
    }

    async fn see_to_missed_pods(
        &self,
        client: &Client,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<()> {
        if self.restart_missed {
            let targets =
                deadline.bound_requests(client, credentials::restart_missed(client, reporter)).await?;
            if !self.wait {
                return Ok(());
            }
            engine::settle(
                client,
                RunOptions { mode: RunMode::Wait, targets, ..RunOptions::default() },
                deadline,
                reporter,
                &mut || None,
            )
            .await?;
        }
        credentials::name_missed(client, reporter).await;
        Ok(())
    }
}
