//! `settle up`: a cluster file into a cluster that is ready.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{
    Class, Error, Result,
    cluster_file::ClusterFile,
    credentials::Developer,
    event::{Event, Reporter, Summary},
    inventory::{Inventory, Set},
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
    sources::{self, Addons, Reader, Site, Source},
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
    /// Values for `${NAME}` in the file.
    pub variables: BTreeMap<String, String>,
    /// Apply only these addons, and prune nothing of the others.
    pub only: Vec<String>,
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
    /// Gives the variables that `variables` lacks.
    pub(crate) environment: fn(&str) -> Option<String>,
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
            variables: BTreeMap::new(),
            only: Vec::new(),
            environment: |_| None,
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
        let file = ClusterFile::parse(&source.name, &source.bytes, &|name| self.variable(name))?;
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

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| (self.environment)(name))
    }

    async fn read<'a>(
        &self,
        file: &'a ClusterFile,
        provider: &dyn Provider,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<Input<'a>> {
        let (tools, variables) =
            (Toolbox { cache: self.cache.clone(), mirror: self.mirror.clone() }, |name: &str| {
                self.variable(name)
            });
        let reader = Reader { base: self.folder(), tools: Some(&tools), reporter };
        let addons =
            deadline.bound("reading the addons", Addons::read(file, &self.only, reader, &variables)).await?;
        let credentials = Credentials::of(file, &self.only, self.folder(), &self.developer, provider)?;
        Ok(Input { addons, credentials, set: Set::of_cluster(&file.name) })
    }

    /// The file's addons, for the cluster that `client` reaches or else for a new one.
    pub(crate) async fn addons(
        &self,
        file: &ClusterFile,
        provider: &dyn Provider,
        client: Option<&Client>,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<Vec<Addon>> {
        Ok(self
            .read(file, provider, deadline, reporter)
            .await?
            .render(provider, client, deadline, reporter)
            .await?
            .0)
    }

    async fn settle(&self, reporter: &Reporter, delivered: &mut bool) -> Result<()> {
        let deadline = Deadline::after(self.timeout);
        let (file, mut provider) = self.open(reporter)?;
        let input = self.read(&file, &*provider, deadline, reporter).await?;
        self.readiness.criteria(Some(&file))?;
        // Whatever is wrong with the input shows before a cluster is made for it. In one that exists, a chart
        // may depend on what it looks up.
        if !input.addons.has_charts() || provider.access().is_err() {
            let silent = Reporter::silent();
            Plan::new(input.render(&*provider, None, deadline, &silent).await?.0, |_| None, &[], &silent)?;
        }

        let Delivered { client, changed } =
            deadline.bound("waiting for the cluster's control plane", provider.up()).await?;
        *delivered = true;
        if let Some(Credentials { settings, .. }) = &input.credentials {
            deadline
                .bound(
                    "starting the credentials injector",
                    provider.host_injector(Some(&settings.to_bytes())),
                )
                .await?;
        }
        self.apply(&file, &input, &mut *provider, &client, deadline, reporter).await.map_err(
            |mut error| {
                // This class promises that nothing was changed.
                if error.class == Class::Input && changed {
                    error.class = Class::Failed;
                }
                error
            },
        )?;
        match &input.credentials {
            Some(_) => self.see_to_missed_pods(&client, deadline, reporter).await,
            None if file.spec.addons.iter().any(|addon| addon.enabled && addon.credentials.is_some()) => {
                Ok(())
            }
            None => provider.host_injector(None).await,
        }
    }

    async fn apply(
        &self,
        file: &ClusterFile,
        input: &Input<'_>,
        provider: &mut dyn Provider,
        client: &Client,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<()> {
        loop {
            let (addons, rendered_for) = input.render(provider, Some(client), deadline, reporter).await?;
            let specs =
                file.spec.addons.iter().filter(|spec| addons.iter().any(|addon| addon.name == spec.name));
            let work = Work {
                namespaces: specs.filter_map(|spec| spec.namespace.clone()).collect(),
                addons,
                rendered_for,
                only: self.only.clone(),
                set: Some(input.set.clone()),
                cluster: Some(self.readiness.whole_cluster(provider.nodes())),
                mode: Mode::writing(self.wait),
                criteria: self.readiness.criteria(Some(file))?,
                prune: true,
                deletes_data: self.delete_data,
                adopt: self.adopt,
                consent: if self.yes { Consent::Given } else { self.consent },
                interrupt: self.interrupt.clone(),
                ..Work::default()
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

/// All that a cluster file names, read from where it is.
struct Input<'a> {
    addons: Addons<'a>,
    credentials: Option<Credentials>,
    set: Set,
}

impl Input<'_> {
    /// The addons, and the inventory that they depend on if any is a chart.
    async fn render(
        &self,
        provider: &dyn Provider,
        client: Option<&Client>,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<(Vec<Addon>, Option<Inventory>)> {
        let site = match client.filter(|_| self.addons.has_charts()) {
            Some(client) => {
                deadline.bound_requests(client, Site::of(client, provider.access()?, &self.set)).await?
            }
            None => Site::unborn(provider.version()),
        };
        let mut addons = deadline.bound("rendering the charts", self.addons.render(&site, reporter)).await?;
        addons.extend(self.credentials.as_ref().map(|credentials| credentials.addon(provider)));
        Ok((addons, self.addons.has_charts().then_some(site.inventory)))
    }
}

/// Brings up the cluster that a file describes, applies its addons, and waits until all is ready.
pub async fn converge(
    request: &Converge,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Summary> {
    request.run(&Reporter::new(on_event)).await
}
