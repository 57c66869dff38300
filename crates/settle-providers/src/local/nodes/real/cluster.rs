//! The state that all the parts of the real-node backend share during a run.

use std::path::{Path, PathBuf};

use settle_core::{Location, Result, cluster_file, cluster_file::ClusterFile, event::Reporter};
use settle_io::{files, tools::Toolbox};

use super::{
    error::cannot,
    images::ImageStore,
    machine::Programs,
    published,
    published::PortMapping,
    records,
    records::{Daemon, NodeRecords},
    task::Task,
};
use crate::{cluster_dir::ClusterDir, local::pools, provider::ProviderContext};

/// The backend for real nodes: what the cluster file says about them, and what this run has found out.
pub(crate) struct RealNodes {
    pub(super) dir: ClusterDir,
    pub(super) spec: cluster_file::LocalSpec,
    /// The names of all the nodes in the file's pools.
    pub(super) wanted_nodes: Vec<String>,
    /// The folder at which the cluster file's relative paths start.
    pub(super) folder: PathBuf,
    /// The place of `images` in the file, for errors.
    pub(super) images_at: Location,
    /// The place of `ports` in the file, for errors.
    ports_at: Location,
    /// The path of the `settle` program.
    pub(super) settle: PathBuf,
    pub(super) tools: Toolbox,
    pub(super) store: ImageStore,
    pub(super) reporter: Reporter,
    /// The programs from the machine's distribution, once the machine has passed its check.
    pub(super) system: Option<Programs>,
    /// All the programs that nodes share. It is empty until they have been fetched.
    pub(super) programs: Programs,
    /// `nodes.json` as it was when the latest observation began. Code that makes changes reads the file anew.
    pub(super) observed: NodeRecords,
}

impl RealNodes {
    /// Takes the settings from the cluster file, without looking at the machine. Relative paths in `spec`
    /// start at `folder`.
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &cluster_file::LocalSpec,
        folder: &Path,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Self {
        let dir = ClusterDir::new(&context.home, &file.name);
        Self {
            store: ImageStore::new(dir.root(), &context.tools.cache),
            dir,
            spec: spec.clone(),
            wanted_nodes: pools::of(file).iter().flat_map(pools::names).collect(),
            folder: folder.into(),
            images_at: file.locate("/spec/provider/local/images"),
            ports_at: file.locate("/spec/provider/local/ports"),
            settle: context.program.clone(),
            tools: context.tools.clone(),
            reporter: reporter.clone(),
            system: None,
            programs: Programs::default(),
            observed: NodeRecords::new(),
        }
    }

    /// Returns true if the cluster has been created with real nodes.
    pub(crate) fn exist(&self) -> bool {
        self.dir.path(records::FILE).exists()
    }

    /// Fails if a port that the file publishes is taken, according to the latest observation.
    pub(crate) fn check_ports(&self) -> Result<()> {
        self.resolve_ports(&self.observed).map(drop)
    }

    /// Returns the ports to publish, after checking that each is free or already held by the gateway in
    /// `records`.
    pub(super) fn resolve_ports(&self, records: &NodeRecords) -> Result<Vec<PortMapping>> {
        let ports = published::resolve(&self.spec.ports, &records.ports, records.runs(Daemon::Gateway));
        ports.map_err(|error| error.at(&self.ports_at))
    }

    /// Deletes a folder in the cluster's folder. If it holds files of subordinate ids, a process in a user
    /// namespace with those ids has to do that.
    pub(super) async fn wipe(&self, within_cluster: &Path) -> Result<()> {
        let folder = self.dir.root().join(within_cluster);
        if files::remove_dir_if_present(&folder).is_ok() {
            return Ok(());
        }
        Task::Wipe
            .run_to_end(&self.settle, Some(&folder))
            .await
            .map_err(cannot(format!("delete {}", folder.display())))
    }
}
