//! A cluster file with its provider, and what every operation on it needs.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use settle_core::{
    Bundle, Error, Result,
    cluster_file::{ClusterFile, ProviderSpec},
    event::Reporter,
    http_check::HttpCheck,
    inventory::Set,
    plan::Addon,
};
use settle_engine::{
    ApplyOptions, ClusterRequirements, Confirmation, DEFAULT_TIMEOUT, Deadline, Engine, RunOptions,
};
use settle_io::tools::Toolbox;
use settle_kube::{Client, KubeconfigOptions};
use settle_providers::{Approval, ClusterDir, Provider, ProviderContext, Reconciler, aks};
use settle_sources::{Purpose, RenderContext};

use super::{
    file::{folder_of, variable},
    lock_file,
    reach::Reach,
    sources::ClusterSources,
};
use crate::request::Converge;

/// The default timeout where machines must be waited for.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// The cluster that a cluster file describes.
pub(crate) struct ManagedCluster<'a> {
    pub(super) request: &'a Converge,
    pub(super) file: &'a ClusterFile,
    pub(super) reporter: &'a Reporter,
    pub(crate) provider: Box<dyn Provider>,
    pub(crate) deadline: Deadline,
    /// This is known once the cluster has been connected to.
    reach: Option<Reach>,
}

impl<'a> ManagedCluster<'a> {
    /// Opens the file's provider and starts the deadline. Nothing is contacted yet.
    pub(crate) fn new(request: &'a Converge, file: &'a ClusterFile, reporter: &'a Reporter) -> Result<Self> {
        // To ignore `--as` or `--token` would be to act with other rights than those that were asked for.
        if !request.overrides.is_empty() && !matches!(file.spec.provider, ProviderSpec::Existing(_)) {
            return Err(Error::input(
                "--server, --token, --as and the like are only for the `existing` provider",
            )
            .hint("the other providers have credentials of their own"));
        }
        let provider =
            settle_providers::open(file, folder_of(request), &provider_context(request)?, reporter)?;
        let waits_for_machines = matches!(file.spec.provider, ProviderSpec::Hosts(_) | ProviderSpec::Aks(_));
        let default_timeout = if waits_for_machines { LONG_TIMEOUT } else { DEFAULT_TIMEOUT };
        let deadline = Deadline::after(request.timeout.unwrap_or(default_timeout));
        Ok(Self { request, file, reporter, provider, deadline, reach: None })
    }

    /// Reads everything that the file's addons name.
    pub(crate) async fn read_sources(&self) -> Result<ClusterSources<'a>> {
        let read = ClusterSources::read(self.request, self.file, &*self.provider, self.reporter);
        self.deadline.bound("reading the addons", read).await
    }

    /// Renders the addons for the cluster that `client` reaches, or without a client for a cluster that is yet to be made.
    pub(crate) async fn render(
        &self,
        sources: &ClusterSources<'_>,
        client: Option<&Client>,
        purpose: Purpose,
        reporter: &Reporter,
    ) -> Result<Bundle> {
        let context = match client {
            Some(client) if sources.has_charts() => {
                self.deadline.bound_requests(client, RenderContext::of(client, &self.set(), purpose)).await?
            }
            _ => RenderContext::without_cluster(self.provider.version().map(|version| version.to_string())),
        };
        let render = Box::pin(sources.render(context, client, &*self.provider, reporter));
        self.deadline.bound("rendering the charts", render).await
    }

    /// Reads and renders the addons that `--only` leaves out.
    pub(crate) async fn other_addons(&mut self, client: &Client) -> Result<Vec<Addon>> {
        let silent = self.reporter.muted();
        let for_all = Converge { only: Vec::new(), ..self.request.clone() };
        let read = async {
            let read = ClusterSources::read(&for_all, self.file, &*self.provider, &silent);
            let sources = self.deadline.bound("reading the addons", read).await?;
            self.render(&sources, Some(client), Purpose::Observe, &silent).await
        };
        let about =
            |error: Error| error.about("cannot prune without reading the addons that --only leaves out");
        let mut addons = read.await.map_err(about)?.addons;
        addons.retain(|addon| !self.request.only.contains(&addon.name));
        Ok(addons)
    }

    /// Connects, and the first time finds the inventory.
    pub(crate) async fn connect(&mut self) -> Result<Client> {
        let client = self.deadline.bound("getting credentials", self.provider.connect(self.reporter)).await?;
        self.find_reach(&client).await?;
        Ok(client)
    }

    pub(super) async fn find_reach(&mut self, client: &Client) -> Result<()> {
        if self.reach.is_none() {
            let find = Reach::find(self.request, self.file, client, self.reporter);
            self.reach = Some(self.deadline.bound_requests(client, Box::pin(find)).await?);
        }
        Ok(())
    }

    fn reach(&self) -> Reach {
        self.reach.clone().unwrap_or_else(|| Reach::assumed(self.request, self.file))
    }

    /// Says which cluster and user a run that writes is using, if a kubeconfig decides that. With any other provider the file
    /// does, and the engine says it once the cluster exists.
    pub(super) async fn introduce(&mut self) -> Result<()> {
        if matches!(self.file.spec.provider, ProviderSpec::Existing(_)) {
            let client =
                self.deadline.bound("getting credentials", self.provider.connect(self.reporter)).await?;
            client.introduce(self.reporter);
        }
        Ok(())
    }

    /// Connects, after making sure that the cluster is the one whose status is stored.
    pub(crate) async fn connect_to_known_cluster(&mut self) -> Result<Client> {
        let mut reconciler = self.open_read_only().await?;
        self.deadline
            .bound("connecting to the cluster", reconciler.verify_identity(&mut *self.provider))
            .await?;
        self.connect().await
    }

    /// Returns the set that the addons are recorded in.
    pub(crate) fn set(&self) -> Set {
        self.reach().set
    }

    /// Opens the stored status without taking the cluster's lock, for an operation that changes nothing.
    pub(crate) async fn open_read_only(&self) -> Result<Reconciler> {
        Reconciler::open(Box::new(self.dir()), self.reporter).await
    }

    /// Returns the reconciler in `slot`. If that is empty, it first fills it with one that keeps the status in the
    /// cluster's folder and holds that folder's lock. The operator passes its own, which keeps it in a Cluster resource.
    pub(super) async fn reconciler<'s>(
        &self,
        slot: &'s mut Option<Reconciler>,
    ) -> Result<&'s mut Reconciler> {
        let reconciler = match slot.take() {
            Some(reconciler) => reconciler,
            None => Reconciler::open(Box::new(self.lock_dir().await?), self.reporter).await?,
        };
        Ok(slot.insert(reconciler))
    }

    /// Returns the folder that holds the cluster's state.
    pub(super) fn dir(&self) -> ClusterDir {
        ClusterDir::new(&self.request.home, &self.file.name)
    }

    /// Waits until no other run is working on the cluster, and keeps them away until the result is dropped.
    pub(crate) async fn lock_dir(&self) -> Result<ClusterDir> {
        self.deadline.bound("waiting for another run", self.dir().locked(self.reporter)).await
    }

    pub(crate) fn engine<'c>(&self, client: &'c Client) -> Engine<'c>
    where
        'a: 'c,
    {
        Engine::new(client, self.deadline, self.reporter)
            .with_interrupt(&self.request.interrupt)
            .with_logs(self.request.logs)
    }

    /// Returns the choices for a run that applies the addons.
    pub(super) fn apply_options(&self) -> ApplyOptions {
        let Converge { only, wait, delete_data, adopt, origin, rollback_timeout, saved_plan, .. } =
            self.request;
        let addons = self.file.spec.addons.iter().filter(|addon| addon.enabled).map(|addon| &addon.name);
        // A cluster that the plan is to create has had no state that could have changed.
        let saved_plan = saved_plan.as_ref().filter(|plan| plan.cluster.is_some());
        ApplyOptions {
            wait: *wait,
            prune: true,
            only: only.clone(),
            left_out: addons.filter(|name| !only.is_empty() && !only.contains(name)).cloned().collect(),
            delete_data: *delete_data,
            adopt: *adopt,
            confirmation: self.confirmation(),
            origin: origin.clone(),
            reviewed: saved_plan.map(|plan| plan.changes.clone()),
            rollback_timeout: *rollback_timeout,
            ..ApplyOptions::default()
        }
    }

    /// Returns the options for a run on the addons in `bundle`, and on the cluster itself.
    pub(crate) fn run_options(&self, bundle: Bundle) -> Result<RunOptions> {
        let readiness = &self.request.readiness;
        let Reach { set, sees_whole_cluster } = self.reach();
        // The addons that `--only` leaves out may not be installed.
        let is_in_run = |check: &&HttpCheck| self.request.only.is_empty() || bundle.has(&check.service);
        Ok(RunOptions {
            checks: self.file.checks.iter().filter(is_in_run).cloned().collect(),
            bundle,
            set: Some(set),
            cluster: sees_whole_cluster.then(|| ClusterRequirements {
                provided_nodes: self.provider.min_nodes(),
                tolerates_lost_nodes: true,
                ..readiness.whole_cluster()
            }),
            policy: readiness.policy(Some(self.file))?,
            has_simulated_nodes: self.provider.has_simulated_nodes(),
            ..RunOptions::default()
        })
    }

    pub(super) fn confirmation(&self) -> Confirmation {
        if self.request.yes { Confirmation::Given } else { self.request.confirmation }
    }
}

/// Lets a provider ask for confirmation in the same way as the engine does.
pub(super) struct ProviderConfirmation(pub(super) Confirmation);

#[async_trait]
impl Approval for ProviderConfirmation {
    async fn approve(&self, action: String) -> Result<()> {
        self.0.confirm(action).await
    }
}

/// Returns what a provider needs to know of this machine. Paths are made absolute, because a local cluster's processes
/// run in other folders.
fn provider_context(request: &Converge) -> Result<ProviderContext> {
    let absolute = |path: &Path| -> Result<PathBuf> {
        std::path::absolute(path)
            .map_err(|error| Error::input(format!("bad path `{}`: {error}", path.display())))
    };
    let is_looked_up_in_path = request.program.components().count() <= 1;
    let azure_variables =
        aks::VARIABLES.iter().filter_map(|name| Some((name.to_string(), variable(request, name)?)));
    Ok(ProviderContext {
        home: absolute(&request.home)?,
        // Whatever reads the sources reports a lock that is damaged, and `down` works without it.
        tools: Toolbox {
            cache: absolute(&request.cache)?,
            ..lock_file::toolbox(request, lock_file::read(request).ok().flatten().as_ref())
        },
        program: if is_looked_up_in_path { request.program.clone() } else { absolute(&request.program)? },
        access: KubeconfigOptions {
            kubeconfig: request.kubeconfig.clone(),
            context: request.context.clone(),
            overrides: request.overrides.clone(),
        },
        variables: azure_variables.collect(),
        tenant: request.resource.as_ref().map(|resource| resource.namespace.clone()),
    })
}
