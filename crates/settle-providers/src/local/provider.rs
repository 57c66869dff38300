//! The [`Provider`] for a local cluster, which joins its control plane, its pools and its nodes.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;
use settle_core::{
    Error, Json, ObjectId, Result,
    cluster_file::{ClusterFile, LocalSpec, Pool},
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange, ClusterPart, ClusterShape, Planner, Version},
    phase::Identity,
};
use settle_io::{process, tools::Toolbox};
use settle_kube::{Client, KubeconfigOptions, drain};
use tokio::time::Instant;

use super::{
    binaries::BinarySource,
    component::Component,
    control_plane::{ControlPlane, ProcessRecords},
    nodes::{Nodes, StopMode},
    pools,
    pools::PoolOperation,
    ports,
};
use crate::{
    cluster_dir::ClusterDir,
    node_objects,
    node_objects::NodeList,
    provider::{Observation, Provider, ProviderContext, Started},
};

/// The planner for a local cluster, in which every setting can be changed.
const PLANNER: Planner = Planner { noun: "pool", immutable: &[] };

/// The provider for one local cluster. Each of its changes is finished when [`Provider::start`] returns.
pub(crate) struct Local {
    binaries: BinarySource,
    pools: Vec<Pool>,
    plane: ControlPlane,
    nodes: Nodes,
    tools: Toolbox,
    reporter: Reporter,
    /// True if this run makes changes. Only such a run tests whether the machine can have real nodes.
    is_writing: bool,
    /// The Kubernetes version that last ran on the cluster's etcd data, as of the last observation. It is `None` if
    /// there was no data.
    current_version: Option<Version>,
    /// The Node objects of all pools at the last observation.
    observed_nodes: Vec<Value>,
}

impl Local {
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &LocalSpec,
        folder: &Path,
        dir: ClusterDir,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(
                Error::input("the `local` provider runs only on Linux").hint("use the `existing` provider")
            );
        }
        Ok(Self {
            binaries: BinarySource::new(file, spec, folder),
            pools: pools::of(file),
            plane: ControlPlane::new(dir, spec.port.map(u16::from), context.program.clone(), reporter),
            nodes: Nodes::new(file, spec, folder, context, reporter),
            tools: context.tools.clone(),
            reporter: reporter.clone(),
            is_writing: false,
            current_version: None,
            observed_nodes: Vec::new(),
        })
    }

    /// Returns the error for a command that needs the cluster to exist.
    fn no_cluster(&self) -> Error {
        Error::failed(format!("there is no local cluster {}", self.plane.dir.name))
            .hint("run `settle up` first")
    }

    /// Fails unless the cluster has been created, whether or not it is running.
    fn require_cluster(&self) -> Result<()> {
        if self.nodes.are_real() || self.plane.load()?.is_some() { Ok(()) } else { Err(self.no_cluster()) }
    }

    /// Returns the changes that turn `seen` into `wanted`. The planner can refuse only the version, so its
    /// errors point there.
    fn plan(&self, wanted: &ClusterShape, seen: &ClusterShape) -> Result<Vec<ClusterChange>> {
        PLANNER.plan(wanted, seen).map_err(|error| error.at(&self.binaries.version_at))
    }

    /// Returns the names of the processes that have to be started before the pools can be observed, and has
    /// the supervisor watch those that run.
    fn stopped_processes(&mut self, records: &ProcessRecords) -> Vec<String> {
        let backend = self.nodes.backend();
        self.plane.watch(records);
        backend.watch_processes(&mut self.plane.supervisor);

        let mut stopped = records.stopped(&backend.requirements());
        // Starting the API server is what writes a missing kubeconfig.
        if stopped.is_empty() && !self.plane.kubeconfig().exists() {
            stopped.push(Component::ApiServer.to_string());
        }
        stopped.extend(backend.stopped_processes());
        stopped
    }

    /// Starts whatever does not run, at this version, and gives the nodes the file's settings.
    async fn bring_up(&mut self, version: Version) -> Result<()> {
        let backend = self.nodes.backend();
        let (binaries, ()) = futures::try_join!(
            self.binaries.provide(version, &self.tools, &self.reporter),
            backend.prepare(&self.binaries, version)
        )?;
        self.plane.bring_up(&binaries, &backend.requirements()).await?;
        backend.start(&self.binaries, &mut self.plane).await
    }

    /// Changes the Node objects of the pool `name`, and has the nodes follow after each step.
    async fn change_pool(
        &mut self,
        kind: ChangeKind,
        name: &str,
        version: Version,
        deadline: Instant,
    ) -> Result<()> {
        let client = self.plane.quiet_client().await?;
        let supervisor = &mut self.plane.supervisor;
        let backend = self.nodes.backend();
        backend.fetch_programs(&self.binaries, version).await?;

        let is_member = |node: &&Value| node.label(pools::POOL_LABEL) == Some(name);
        let operation = PoolOperation {
            client: &client,
            members: self.observed_nodes.iter().filter(is_member).cloned().collect(),
            version: &version.to_string(),
            deadline,
            reporter: &self.reporter,
        };
        if kind == ChangeKind::Upgrade {
            for node in &operation.members {
                supervisor.unless_one_dies(operation.begin_upgrade(node)).await?;
                backend.sync(&self.binaries, &client, supervisor).await?;
                supervisor.unless_one_dies(operation.until_upgraded(node)).await?;
            }
            return Ok(());
        }

        let pool = self.pools.iter().find(|pool| pool.name == name);
        if let Some(pool) = pool {
            let extra_fields = |index| backend.new_node_fields(&self.observed_nodes, index);
            supervisor.unless_one_dies(operation.fill(pool, extra_fields)).await?;
            backend.sync(&self.binaries, &client, supervisor).await?;
        }
        let surplus = operation.surplus(pool);
        for node in &surplus {
            backend.expect_removal(node.name(), supervisor);
        }
        supervisor.unless_one_dies(operation.remove(&surplus)).await?;
        backend.sync(&self.binaries, &client, supervisor).await
    }
}

/// Describes a control plane to the planner.
fn control_plane_part(version: Version, port: Option<u16>) -> ClusterPart {
    let mut part = ClusterPart { version: Some(version), ..ClusterPart::default() };
    if let Some(port) = port {
        part.settings.insert("port".into(), port.into());
    }
    part
}

#[async_trait]
impl Provider for Local {
    async fn identify(&mut self) -> Result<Identity> {
        // This refuses state that is damaged or from a newer release, before the run stores anything.
        self.plane.load()?;
        Ok(Identity { provider: "local".into(), id: String::new(), place: "this machine".into() })
    }

    async fn observe(&mut self) -> Result<Observation> {
        let records = self.plane.load()?;
        let mut processes = self.nodes.backend().reload()?;
        processes.extend(records.iter().flat_map(ProcessRecords::processes));
        process::until_none_is_dying(&processes).await;

        self.current_version = records.as_ref().and_then(|records| self.plane.version(records));
        let target = self.binaries.target(self.current_version).await?;
        self.nodes.choose(records.is_some(), self.is_writing, &self.binaries, target).await?;

        let node_settings = self.nodes.backend().compare_settings(self.is_writing)?;
        let mut wanted = ClusterShape {
            control_plane: control_plane_part(target, self.plane.port),
            pools: self.pools.iter().map(|pool| pools::wanted(pool, target)).collect(),
        };
        wanted.control_plane.settings.extend(node_settings.keys().map(|name| ((*name).into(), true.into())));

        let Some((records, version)) = records.zip(self.current_version) else {
            let empty = ClusterShape {
                control_plane: wanted.control_plane.clone(),
                pools: pools::seen(&self.pools, &[]),
            };
            let mut changes = vec![ClusterChange::of_cluster(ChangeKind::Create)];
            changes.extend(self.plan(&wanted, &empty)?);
            return Ok(Observation { changes, ..Observation::default() });
        };

        // The pools cannot be seen without an API server, so at first they are taken to be as wanted.
        let api_port = records.ports.of(Component::ApiServer);
        let mut seen = ClusterShape {
            control_plane: control_plane_part(version, Some(api_port)),
            pools: wanted.pools.clone(),
        };
        for (name, is_as_wanted) in node_settings {
            seen.control_plane.settings.insert(name.into(), is_as_wanted.into());
        }
        let mut changes = self.plan(&wanted, &seen)?;
        let mut to_start = self.stopped_processes(&records);
        if to_start.is_empty() {
            match node_objects::list(&self.plane.quiet_client().await?, pools::POOL_LABEL).await? {
                NodeList::Nodes(nodes) => self.observed_nodes = nodes,
                NodeList::Outage(outage) => return Ok(Observation::unreachable(outage)),
            }
            seen.pools = pools::seen(&self.pools, &self.observed_nodes);
            changes = self.plan(&wanted, &seen)?;
            to_start = self.nodes.backend().out_of_sync(&self.observed_nodes);
        }
        if !to_start.is_empty() {
            changes.insert(0, ClusterChange::new(ChangeKind::Start, "", to_start));
        }
        Ok(Observation::of(changes))
    }

    fn begin_run(&mut self) {
        self.is_writing = true;
    }

    async fn pods_lost_by(&mut self, changes: &[ClusterChange]) -> Result<Vec<ObjectId>> {
        let changes_pools =
            changes.iter().any(|change| matches!(change.kind, ChangeKind::Update | ChangeKind::Remove));
        let wanted: Vec<String> = self.pools.iter().flat_map(pools::names).collect();
        let names = self.observed_nodes.iter().map(|node| node.name().to_owned());
        let surplus: Vec<String> = names.filter(|name| !wanted.contains(name)).collect();
        // Until what has stopped runs again, there may be no API server to ask.
        if !changes_pools
            || surplus.is_empty()
            || changes.iter().any(|change| change.kind == ChangeKind::Start)
        {
            return Ok(Vec::new());
        }
        drain::pods_without_controller(&self.plane.quiet_client().await?, &surplus).await
    }

    async fn start(&mut self, change: &ClusterChange, deadline: Instant) -> Result<Started> {
        let target = self.binaries.target(self.current_version).await?;
        match change.targets.first() {
            Some(pool) if change.noun == PLANNER.noun => {
                self.change_pool(change.kind, pool, target, deadline).await?
            }
            _ if change.kind == ChangeKind::Upgrade => self.bring_up(target).await?,
            _ => self.bring_up(self.current_version.unwrap_or(target)).await?,
        }
        Ok(Started::Finished)
    }

    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions> {
        if self.plane.load()?.is_none() || !self.plane.kubeconfig().exists() {
            return Err(self.no_cluster());
        }
        Ok(KubeconfigOptions::file(self.plane.kubeconfig()))
    }

    async fn connect(&mut self, reporter: &Reporter) -> Result<Client> {
        let client = Client::connect(&self.kubeconfig().await?, reporter).await?;
        if self.has_simulated_nodes() {
            reporter.nodes_are_simulated();
        }
        Ok(client)
    }

    fn has_simulated_nodes(&self) -> bool {
        !self.nodes.are_real()
    }

    async fn announce(&mut self, client: &Client) -> Result<()> {
        self.nodes.backend().announce_ports(client).await
    }

    async fn load_images(&mut self, archives: &[PathBuf]) -> Result<()> {
        self.require_cluster()?;
        self.nodes.backend().load_images(archives, &mut self.plane).await
    }

    async fn stop(&mut self) -> Result<()> {
        self.require_cluster()?;
        self.nodes.backend().stop(StopMode::Graceful, &mut self.plane.supervisor).await?;
        self.plane.stop_all().await?;
        self.reporter.note(format!("stopped cluster {}; `settle up` starts it again", self.plane.dir.name));
        Ok(())
    }

    fn version(&self) -> Option<Version> {
        self.binaries.version_of_new_cluster()
    }

    fn min_nodes(&self) -> Option<usize> {
        Some(self.pools.iter().map(|pool| usize::from(pool.count())).sum())
    }

    fn injector_url(&self) -> Option<String> {
        let port = self.plane.port_of(Component::Injector);
        Some(format!("https://{}/", ports::address(port.unwrap_or_default())))
    }

    async fn host_injector(&mut self, settings: Option<&[u8]>) -> Result<()> {
        self.plane.host_injector(settings).await
    }

    fn fault(&mut self) -> Option<Error> {
        self.plane.supervisor.fault()
    }

    async fn down(&mut self, _: Instant) -> Result<()> {
        let backend = self.nodes.backend();
        backend.stop(StopMode::Kill, &mut self.plane.supervisor).await?;
        let existed = self.plane.stop_all().await?;
        let name = &self.plane.dir.name;
        self.reporter.note(if existed {
            format!("stopped cluster {name}, and deleting its data")
        } else {
            format!("there is no local cluster {name}")
        });
        backend.delete_data().await
    }

    fn describe_down(&self) -> String {
        format!("delete the local cluster {} and all its data", self.plane.dir.name)
    }
}
