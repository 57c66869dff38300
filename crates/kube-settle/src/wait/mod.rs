//! `settle wait` and `settle status`: verdicts on what is in a cluster, without a write.

mod offline;
mod targets;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{
    Class, Error, Result,
    event::{Event, Reporter, Summary},
    expectation::Expectation,
};
use settle_io::tools::Toolbox;
use settle_kube::{Client, KubeconfigOptions};
use settle_sources::{Loader, ManifestFile};
use tokio::time::Instant;

use crate::{
    Converge, Readiness, credentials,
    deadline::{DEFAULT_TIMEOUT, Deadline, outage},
    engine,
    engine::{ClusterRequirements, RunMode, RunOptions},
};

/// How long one look outlasts an outage. Wrong credentials take less to be recognised.
pub(crate) const STATUS_OUTAGE_TIMEOUT: Duration = Duration::from_secs(6);

/// What to [`wait`] for. With no targets and no paths, that is the whole cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Wait {
    /// As kubectl takes them: `KIND/NAME`s, a kind and names, or kinds with commas between them.
    pub targets: Vec<String>,
    /// A label selector, for targets that are only kinds.
    pub selector: Option<String>,
    /// Look for the targets in every namespace.
    pub all_namespaces: bool,
    /// Manifests that name the objects: files, folders, https URLs, and `-` for standard input. Not cluster files.
    pub paths: Vec<PathBuf>,
    /// Read the subfolders of folders too.
    pub recursive: bool,
    /// Folders or URLs of kustomizations.
    pub kustomizations: Vec<PathBuf>,
    /// Holds downloads, as `SETTLE_CACHE` does. Without it, `kustomize` or `kubectl` must be in `PATH`.
    pub cache: Option<PathBuf>,
    /// A copy of conda-forge to download from, as `SETTLE_MIRROR` names.
    pub mirror: Option<String>,
    /// What the objects must meet instead of being ready, in the forms of `--for`.
    pub conditions: Vec<String>,
    /// What counts as ready.
    pub readiness: Readiness,
    /// As kubectl's `--namespace`.
    pub namespace: Option<String>,
    /// Zero means one look, as with [`status`].
    pub timeout: Duration,
    /// In place of `KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current one.
    pub context: Option<String>,
}

/// Makes the request for a cluster file, which only the command line can place.
pub(crate) type ForCluster<'a> = &'a (dyn Fn(&Path) -> Result<Converge> + Sync);

impl Wait {
    /// A request that waits for up to ten minutes until the targets are ready.
    pub fn new(targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            targets: targets.into_iter().map(Into::into).collect(),
            selector: None,
            all_namespaces: false,
            paths: Vec::new(),
            recursive: false,
            kustomizations: Vec::new(),
            cache: None,
            mirror: None,
            conditions: Vec::new(),
            readiness: Readiness::default(),
            namespace: None,
            timeout: DEFAULT_TIMEOUT,
            kubeconfig: None,
            context: None,
        }
    }

    pub(crate) async fn read(&self, deadline: Deadline, reporter: &Reporter) -> Result<Vec<ManifestFile>> {
        let tools = self.cache.clone().map(|cache| Toolbox { cache, mirror: self.mirror.clone() });
        deadline
            .bound(
                "reading the input",
                Loader::here(tools.as_ref(), reporter).all(&self.paths, self.recursive, &self.kustomizations),
            )
            .await
    }

    pub(crate) async fn run(
        &self,
        mode: RunMode,
        for_cluster: ForCluster<'_>,
        reporter: &Reporter,
    ) -> Result<Summary> {
        let (mode, timeout) =
            if self.timeout.is_zero() { (RunMode::Status, DEFAULT_TIMEOUT) } else { (mode, self.timeout) };
        if mode == RunMode::Status && self.readiness.stable_for.is_some_and(|window| !window.is_zero()) {
            return reporter.finish(
                Err(Error::input("one look cannot show --stable-for")
                    .hint("use `settle wait` with a timeout")),
                None,
            );
        }
        let deadline = Deadline::after(timeout);
        let sources = match self.read(deadline, reporter).await {
            Ok(sources) => sources,
            Err(error) => return reporter.finish(Err(error), None),
        };
        let Some(path) = settle_sources::cluster_file(&sources) else {
            return reporter.finish(self.objects(sources, mode, deadline, reporter).await, None);
        };
        let opened = for_cluster(path).and_then(|request| {
            if !(self.targets.is_empty() && self.selector.is_none() && self.conditions.is_empty()) {
                return Err(Error::input(
                    "a cluster file cannot be combined with other targets, or with --for",
                ));
            }
            Ok((
                request.parse(&sources[0])?,
                Converge {
                    readiness: self.readiness.clone(),
                    timeout: request.timeout.filter(|timeout| !timeout.is_zero()),
                    ..request
                },
            ))
        });
        match opened {
            Ok((file, request)) => request.look(&file, mode, reporter).await,
            Err(error) => reporter.finish(Err(error), None),
        }
    }

    fn expectations(&self) -> Result<Vec<Expectation>> {
        let parsed = self.conditions.iter().map(|text| Expectation::parse(text).map_err(Error::input));
        let expectations: Vec<Expectation> = parsed.collect::<Result<_>>()?;
        if expectations.iter().any(Expectation::is_deletion)
            && !expectations.iter().all(Expectation::is_deletion)
        {
            return Err(Error::input("an object cannot both be deleted and meet another --for"));
        }
        Ok(expectations)
    }

    async fn objects(
        &self,
        sources: Vec<ManifestFile>,
        mode: RunMode,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<()> {
        let (expectations, criteria) = (self.expectations()?, self.readiness.policy(None)?);
        let access = KubeconfigOptions { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        let objects =
            if sources.is_empty() { Vec::new() } else { settle_sources::decode(sources, reporter)? };
        let client = deadline.bound("getting credentials", Client::connect(&access, reporter)).await?;
        let targets = targets::of(self, objects, client.namespace())?;

        let mut cluster = self.readiness.counts();
        if targets.is_empty() {
            if !expectations.is_empty() {
                return Err(Error::input("--for needs objects to apply to")
                    .hint("name them as KIND/NAME, or with -l or -f"));
            }
            cluster = Some(ClusterRequirements {
                needs_a_node: cluster.is_none(),
                ..self.readiness.whole_cluster(None)
            });
        }
        observe(
            &client,
            RunOptions { mode, targets, expectations, cluster, criteria, ..RunOptions::default() },
            deadline,
            reporter,
        )
        .await
    }
}

pub(crate) async fn observe(
    client: &Client,
    work: RunOptions,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<()> {
    let (is_look, started) = (work.mode == RunMode::Status, Instant::now());
    let mut is_away = || {
        let outage = outage(client).filter(|_| is_look && started.elapsed() > STATUS_OUTAGE_TIMEOUT)?;
        Some(Error::new(Class::NotReady, format!("not ready: {outage}")))
    };
    let is_whole_cluster = work.cluster.as_ref().is_some_and(|cluster| cluster.system_workloads);
    let outcome = engine::settle(client, work, deadline, reporter, &mut is_away).await;
    if is_look && is_whole_cluster {
        credentials::name_missed(client, reporter).await;
    }
    outcome
}

fn no_cluster_file(_: &Path) -> Result<Converge> {
    Err(Error::input("this is a cluster file, not a manifest").hint("pass it to `converge`"))
}

/// Waits until the targets are ready at the same time. It changes nothing.
pub async fn wait(request: &Wait, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    request.run(RunMode::Wait, &no_cluster_file, &Reporter::new(on_event)).await
}

/// Judges the targets once. If they are not ready now, the error's class is [`Class::NotReady`].
pub async fn status(request: &Wait, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    request.run(RunMode::Status, &no_cluster_file, &Reporter::new(on_event)).await
}
