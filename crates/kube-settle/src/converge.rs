//! `settle up`: a cluster file into a cluster that is ready.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{
    Class, Error, Result,
    cluster_file::ClusterFile,
    credentials::Developer,
    event::{Event, Reporter, Summary},
    inventory::Set,
    phase,
    plan::{Addon, Plan},
};
use settle_kube::{Access, Client};
use settle_providers::{Delivered, Provider, Surroundings, tools::Toolbox};

use crate::{
    Readiness,
    consent::Consent,
    credentials::{self, Credentials},
    deadline::{DEFAULT_TIMEOUT, Deadline},
    engine::{self, Mode, Work},
    interrupt::Interrupt,
    sources::{self, Source},
};

/// Which cluster to [`converge`], and where its state is kept.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Converge {
    /// The cluster file.
    pub file: PathBuf,
    /// Holds the state of each cluster, as `SETTLE_HOME` does.
    pub home: PathBuf,
    /// Holds downloads, as `SETTLE_CACHE` does.
    pub cache: PathBuf,
    /// A copy of conda-forge to download from, as `SETTLE_MIRROR` names.
    pub mirror: Option<String>,
    /// The `settle` program, which runs the local provider's simulated nodes. By default it is looked up in `PATH`.
    pub program: PathBuf,
    /// Remove addons that the file no longer has. Without this, their removal is an error.
    pub yes: bool,
    /// Delete the Namespaces, CRDs, claims and volumes that leave the addons too.
    pub delete_data: bool,
    /// Take over objects that belong to another set, or to a Helm release.
    pub adopt: bool,
    /// Restart the workloads whose pods started without the credentials addon's credentials.
    pub restart_missed: bool,
    /// Wait for everything to be ready. The order is kept either way.
    pub wait: bool,
    /// These go before what the file says.
    pub readiness: Readiness,
    pub timeout: Duration,
    /// For the `existing` provider, in place of what the file says.
    pub kubeconfig: Option<PathBuf>,
    /// For the `existing` provider, in place of what the file says.
    pub context: Option<String>,
    /// What stands in for `yes`.
    pub(crate) consent: Consent,
    pub(crate) interrupt: Interrupt,
    /// Without it, the credentials addon needs the path of every file.
    pub(crate) developer: Developer,
}

impl Converge {
    pub fn new(file: impl Into<PathBuf>, home: impl Into<PathBuf>, cache: impl Into<PathBuf>) -> Self {
        Self {
            file: file.into(),
            home: home.into(),
            cache: cache.into(),
            mirror: None,
            program: "settle".into(),
            wait: true,
            readiness: Readiness::default(),
            timeout: DEFAULT_TIMEOUT,
            kubeconfig: None,
            context: None,
            yes: false,
            restart_missed: false,
            developer: Developer::default(),
            delete_data: false,
            adopt: false,
            consent: Consent::Withheld,
            interrupt: Interrupt::default(),
        }
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    pub(crate) fn open(&self, reporter: &Reporter) -> Result<(ClusterFile, Box<dyn Provider>)> {
        let source =
            sources::read_file(&self.file).map_err(|error| error.hint("name a cluster file with -f"))?;
        self.open_source(&source, reporter)
    }

    pub(crate) fn open_source(
        &self,
        source: &Source,
        reporter: &Reporter,
    ) -> Result<(ClusterFile, Box<dyn Provider>)> {
        let file = ClusterFile::parse(&source.name, &source.bytes)?;
        let absolute = |path: &Path| {
            std::path::absolute(path)
                .map_err(|error| Error::input(format!("bad path `{}`: {error}", path.display())))
        };
        let around = Surroundings {
            home: absolute(&self.home)?,
            tools: Toolbox { cache: absolute(&self.cache)?, mirror: self.mirror.clone() },
            program: if self.program.components().count() > 1 {
                absolute(&self.program)?
            } else {
                self.program.clone()
            },
            access: Access { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() },
        };
        let provider = settle_providers::open(&file, self.folder(), &around, reporter)?;
        Ok((file, provider))
    }

    pub(crate) async fn run(&self, reporter: &Reporter) -> Result<Summary> {
        let mut delivered = false;
        let outcome = self.settle(reporter, &mut delivered).await;
        let phase = phase::derive(delivered, outcome.as_ref().err().map(|error| error.class));
        reporter.finish(outcome, Some(phase))
    }

    /// The file's addons, for a cluster that is not about to be changed.
    pub(crate) async fn addons(
        &self,
        file: &ClusterFile,
        provider: &dyn Provider,
        reporter: &Reporter,
    ) -> Result<Vec<Addon>> {
        let credentials = Credentials::of(file, self.folder(), &self.developer, provider)?;
        let addons = sources::addons(file, self.folder(), reporter).await?;
        Ok(addons.into_iter().chain(credentials.map(|credentials| credentials.addon(provider))).collect())
    }

    async fn settle(&self, reporter: &Reporter, delivered: &mut bool) -> Result<()> {
        let deadline = Deadline::after(self.timeout);
        let (file, mut provider) = self.open(reporter)?;
        let mut addons =
            deadline.bound("reading the addons", sources::addons(&file, self.folder(), reporter)).await?;
        let credentials = Credentials::of(&file, self.folder(), &self.developer, &*provider)?;
        let built_in =
            |provider: &dyn Provider| credentials.as_ref().map(|credentials| credentials.addon(provider));
        let criteria = self.readiness.criteria(Some(&file))?;
        // Whatever is wrong with the input shows before a cluster is made for it.
        Plan::new(
            addons.iter().cloned().chain(built_in(&*provider)).collect(),
            |_| None,
            &[],
            &Reporter::silent(),
        )?;

        let Delivered { client, changed } =
            deadline.bound("waiting for the cluster's control plane", provider.up()).await?;
        *delivered = true;
        if let Some(Credentials { settings, .. }) = &credentials {
            deadline
                .bound(
                    "starting the credentials injector",
                    provider.host_injector(Some(&settings.to_bytes())),
                )
                .await?;
        }
        addons.extend(built_in(&*provider));
        let work = Work {
            addons,
            set: Some(Set::of_cluster(&file.name)),
            namespaces: file
                .spec
                .addons
                .iter()
                .filter(|addon| addon.enabled)
                .filter_map(|addon| addon.namespace.clone())
                .collect(),
            cluster: Some(self.readiness.whole_cluster(provider.nodes())),
            mode: Mode::writing(self.wait),
            criteria,
            prune: true,
            deletes_data: self.delete_data,
            adopt: self.adopt,
            consent: if self.yes { Consent::Given } else { self.consent },
            interrupt: self.interrupt.clone(),
            ..Work::default()
        };
        engine::settle(&client, work, deadline, reporter, &mut || provider.fault()).await.map_err(
            |mut error| {
                // This class promises that nothing was changed.
                if error.class == Class::Input && changed {
                    error.class = Class::Failed;
                }
                error
            },
        )?;
        match credentials {
            Some(_) => self.see_to_missed_pods(&client, deadline, reporter).await,
            None => provider.host_injector(None).await,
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
                Work { mode: Mode::Wait, targets, ..Work::default() },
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

/// Brings up the cluster that a file describes, applies its addons, and waits until all is ready.
pub async fn converge(
    request: &Converge,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Summary> {
    request.run(&Reporter::new(on_event)).await
}
