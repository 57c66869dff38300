//! What is done with a cluster file: bringing it [`up`], taking a [`look`] at it, and taking it [`down`].

mod down;
mod input;
mod local;
mod look;
mod up;

use std::{collections::BTreeMap, path::Path, time::Duration};

use settle_core::{
    Error, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
    inventory::Set,
};
use settle_io::tools::Toolbox;
use settle_kube::KubeconfigOptions;
use settle_providers::{ClusterDir, Provider, ProviderContext, Reconciler, aks};
use settle_sources::ManifestFile;

use crate::{
    Converge,
    deadline::{DEFAULT_TIMEOUT, Deadline},
    engine::ClusterRequirements,
};

/// For providers that wait for machines.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// A Cluster resource, and what it refers to in its namespace.
#[derive(Debug, Clone)]
pub(crate) struct ClusterResource {
    pub(crate) namespace: String,
    pub(crate) document: String,
    pub(crate) config_maps: BTreeMap<String, Vec<ManifestFile>>,
}

impl Converge {
    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| (self.environment)(name))
    }

    pub(crate) fn read_file(&self) -> Result<ClusterFile> {
        let Some(tenant) = &self.tenant else {
            return self.parse(
                &settle_sources::read_file(&self.file)
                    .map_err(|error| error.hint("name a cluster file with -f"))?,
            );
        };
        let file = ClusterFile::parse(&self.file.to_string_lossy(), tenant.document.as_bytes(), None)?;
        file.check_confined().map(|()| file)
    }

    pub(crate) fn parse(&self, source: &ManifestFile) -> Result<ClusterFile> {
        let used = parking_lot::Mutex::new(Vec::new());
        let mut file = ClusterFile::parse(
            &source.name,
            &source.bytes,
            Some(&|name| self.variable(name).inspect(|value| used.lock().push(value.clone()))),
        )?;
        file.variables = used.into_inner();
        file.check_unconfined().map(|()| file)
    }

    pub(crate) fn provider(&self, file: &ClusterFile, reporter: &Reporter) -> Result<Box<dyn Provider>> {
        let absolute = |path: &Path| {
            std::path::absolute(path)
                .map_err(|error| Error::input(format!("bad path `{}`: {error}", path.display())))
        };
        let context = ProviderContext {
            home: absolute(&self.home)?,
            tools: Toolbox { cache: absolute(&self.cache)?, mirror: self.mirror.clone() },
            program: if self.program.components().count() > 1 {
                absolute(&self.program)?
            } else {
                self.program.clone()
            },
            access: KubeconfigOptions { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() },
            variables: aks::VARIABLES
                .iter()
                .filter_map(|name| Some(((*name).into(), self.variable(name)?)))
                .collect(),
            tenant: self.tenant.as_ref().map(|tenant| tenant.namespace.clone()),
        };
        settle_providers::open(file, self.folder(), &context, reporter)
    }

    pub(crate) fn deadline(&self, file: &ClusterFile) -> Deadline {
        let is_slow = matches!(
            file.spec.provider,
            cluster_file::ProviderSpec::Hosts(_) | cluster_file::ProviderSpec::Aks(_)
        );
        Deadline::after(self.timeout.unwrap_or(if is_slow { LONG_TIMEOUT } else { DEFAULT_TIMEOUT }))
    }

    fn dir(&self, file: &ClusterFile) -> ClusterDir {
        ClusterDir::new(&self.home, &file.name)
    }

    /// One that may only look.
    pub(crate) async fn open_read_only(&self, file: &ClusterFile, reporter: &Reporter) -> Result<Reconciler> {
        Reconciler::open(Box::new(self.dir(file)), reporter).await
    }

    /// The caller's own, or else one that holds the cluster's folder.
    async fn reconciler<'a>(
        &self,
        slot: &'a mut Option<Reconciler>,
        file: &ClusterFile,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<&'a mut Reconciler> {
        let reconciler = match slot.take() {
            Some(reconciler) => reconciler,
            None => {
                Reconciler::open(
                    Box::new(
                        deadline.bound("waiting for another run", self.dir(file).locked(reporter)).await?,
                    ),
                    reporter,
                )
                .await?
            }
        };
        Ok(slot.insert(reconciler))
    }

    /// The namespace that a Cluster resource for the operator's own cluster is in. Its account may have no right
    /// outside it.
    fn home_namespace(&self, file: &ClusterFile) -> Option<&str> {
        let is_own = matches!(&file.spec.provider, cluster_file::ProviderSpec::Existing(existing) if existing.service_account.is_some());
        self.tenant.as_ref().filter(|_| is_own).map(|tenant| tenant.namespace.as_str())
    }

    pub(crate) fn set(&self, file: &ClusterFile) -> Set {
        let mut set = Set::of_cluster(&file.name);
        match (self.home_namespace(file), &self.tenant) {
            (Some(namespace), _) => set.parent.namespace = namespace.into(),
            // Resources of one name in two namespaces may lead to one cluster.
            (None, Some(tenant)) => set.parent.name += &format!(".{}", tenant.namespace),
            (None, None) => {}
        }
        set
    }

    fn expected(&self, file: &ClusterFile, provider: &dyn Provider) -> Option<ClusterRequirements> {
        self.home_namespace(file).is_none().then(|| self.readiness.whole_cluster(provider.nodes()))
    }
}
