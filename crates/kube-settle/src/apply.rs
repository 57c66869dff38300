//! `settle apply`: manifests onto a cluster that exists.

use std::{path::PathBuf, time::Duration};

use settle_core::{
    Error, Object, Result,
    event::{Event, Reporter, Summary},
    inventory::Set,
    plan::Addon,
    text::{DNS_LABEL_RULE, is_dns_label},
};
use settle_io::tools::Toolbox;
use settle_kube::{Client, KubeconfigOptions};
use settle_sources::{Loader, ManifestFile};

use crate::{
    Readiness,
    deadline::{DEFAULT_TIMEOUT, Deadline},
    engine,
    engine::{RunMode, RunOptions},
    interrupt::Interrupt,
};

/// What to [`apply`], and where.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Apply {
    /// Files, folders, https URLs, and `-` for standard input.
    pub paths: Vec<PathBuf>,
    /// Read the subfolders of folders too.
    pub recursive: bool,
    /// Folders or URLs of kustomizations.
    pub kustomizations: Vec<PathBuf>,
    /// Holds downloads, as `SETTLE_CACHE` does. Without it, `kustomize` or `kubectl` must be in `PATH`.
    pub cache: Option<PathBuf>,
    /// A copy of conda-forge to download from, as `SETTLE_MIRROR` names.
    pub mirror: Option<String>,
    /// The set to record the objects in. Without one, no inventory is kept.
    pub name: Option<String>,
    /// As kubectl's `--namespace`. The inventory is kept there too.
    pub namespace: Option<String>,
    /// Delete the members of the set that the input no longer has, once the rest is ready.
    pub prune: bool,
    /// Prune Namespaces, CRDs, claims and volumes too.
    pub delete_data: bool,
    /// Take over objects that belong to another set, or to a Helm release.
    pub adopt: bool,
    /// Wait for everything to be ready. The order is kept either way.
    pub wait: bool,
    /// What counts as ready.
    pub readiness: Readiness,
    /// One deadline for the whole run.
    pub timeout: Duration,
    /// In place of `KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current one.
    pub context: Option<String>,
    pub(crate) interrupt: Interrupt,
}

impl Apply {
    /// A request that waits for up to ten minutes, keeps no inventory and prunes nothing.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            paths: paths.into_iter().map(Into::into).collect(),
            recursive: false,
            kustomizations: Vec::new(),
            cache: None,
            mirror: None,
            name: None,
            namespace: None,
            wait: true,
            readiness: Readiness::default(),
            timeout: DEFAULT_TIMEOUT,
            kubeconfig: None,
            context: None,
            prune: false,
            delete_data: false,
            adopt: false,
            interrupt: Interrupt::default(),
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

    pub(crate) async fn run(&self, reporter: &Reporter) -> Result<Summary> {
        reporter.finish(self.settle(reporter).await, None)
    }

    async fn settle(&self, reporter: &Reporter) -> Result<()> {
        if self.prune && self.name.is_none() {
            return Err(Error::input("--prune needs --name").hint("only a set remembers what was applied"));
        }
        let deadline = Deadline::after(self.timeout);
        let objects = settle_sources::decode(self.read(deadline, reporter).await?, reporter)?;
        let criteria = self.readiness.policy(None)?;
        let access = KubeconfigOptions { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        let client = deadline.bound("getting credentials", Client::connect(&access, reporter)).await?;

        let addon = loose_addon(objects, self.namespace.as_deref(), client.namespace())?;
        let set = self.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?;
        let work = RunOptions {
            home: addon.namespace.clone(),
            prune: self.prune,
            deletes_data: self.delete_data,
            adopt: self.adopt,
            interrupt: self.interrupt.clone(),
            addons: vec![addon],
            set,
            mode: RunMode::writing(self.wait),
            cluster: self.readiness.counts(),
            criteria,
            ..RunOptions::default()
        };
        engine::settle(&client, work, deadline, reporter, &mut || None).await
    }
}

/// Objects from the command line, placed as kubectl would place them.
pub(crate) fn loose_addon(objects: Vec<Object>, flag: Option<&str>, default: &str) -> Result<Addon> {
    let flag = flag.filter(|namespace| !namespace.is_empty());
    let namespace = flag.unwrap_or(default);
    if !is_dns_label(namespace) {
        return Err(Error::input(format!("`{namespace}` cannot be a namespace")).hint(DNS_LABEL_RULE));
    }
    Ok(Addon { namespace: namespace.into(), enforce_namespace: flag.is_some(), objects, ..Addon::default() })
}

/// Applies manifests in the order that they imply, and waits until all are ready at the same time.
pub async fn apply(request: &Apply, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    request.run(&Reporter::new(on_event)).await
}
