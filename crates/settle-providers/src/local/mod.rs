//! A real control plane as plain processes on loopback, with real or simulated nodes.

mod binaries;
mod changes;
mod component;
mod control_plane;
mod kind;
mod pki;
mod pools;
mod ports;
pub mod real;
pub mod simulator;
mod supervisor;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;
use settle_core::{
    Error, Result,
    cluster_file::{self, ClusterFile, Pool},
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange, Part, Planner, Shape, Version},
    phase::Identity,
};
use settle_io::{process, tools::Toolbox};
use settle_kube::{Client, KubeconfigOptions};
use tokio::time::Instant;

use self::{
    binaries::Wanted,
    component::Component,
    control_plane::ControlPlane,
    kind::{Choice, NodeKind},
    real::RealNodes,
};
use crate::{ClusterDir, Observation, Provider, ProviderContext, Started, node_objects};

const PLANNER: Planner = Planner { noun: "pool", immutable: &[] };

pub(crate) struct Local {
    wanted: Wanted,
    choice: Choice,
    pools: Vec<Pool>,
    plane: ControlPlane,
    real: RealNodes,
    tools: Toolbox,
    reporter: Reporter,
    /// Whether this run makes changes. Only then is the machine tried for real nodes.
    is_writing: bool,
    /// As last observed.
    running: Option<Version>,
    nodes: Vec<Value>,
}

impl Local {
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &cluster_file::LocalSpec,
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
            wanted: Wanted::new(file, spec, folder),
            choice: Choice::new(file, spec, reporter),
            pools: pools::of(file),
            plane: ControlPlane::new(dir, spec.port.map(u16::from), context.program.clone(), reporter),
            real: RealNodes::new(file, spec, folder, context, reporter),
            tools: context.tools.clone(),
            reporter: reporter.clone(),
            is_writing: false,
            running: None,
            nodes: Vec::new(),
        })
    }

    /// The kind of nodes that the cluster was made with, if it has been made.
    fn existing_kind(&self) -> Result<Option<NodeKind>> {
        if self.real.exist() {
            return Ok(Some(NodeKind::Real));
        }
        Ok(self.plane.load()?.map(|_| NodeKind::Simulated))
    }

    fn has_real_nodes(&self) -> bool {
        self.plane.nodes == NodeKind::Real
    }

    /// Settles the kind of nodes, and refuses a file that asks for what cannot be had.
    async fn choose_nodes(&mut self, version: Version) -> Result<()> {
        let existing = self.existing_kind()?;
        if existing.is_none() && self.choice.may_be_real() {
            self.real.check_archives()?;
        }
        self.plane.nodes = match existing {
            Some(kind) => self.choice.keep(kind)?,
            None if self.is_writing && self.choice.may_be_real() => {
                self.choice.for_new_cluster(&self.real.missing(&self.wanted, version).await)?
            }
            None => NodeKind::Simulated,
        };
        if self.has_real_nodes() {
            self.real.check_limits(&self.wanted, version)?;
        }
        if self.has_real_nodes() && self.is_writing {
            self.real.free_ports()?;
        }
        Ok(())
    }

    fn no_cluster(&self) -> Error {
        Error::failed(format!("there is no local cluster {}", self.plane.dir.name))
            .hint("run `settle up` first")
    }

    fn control_plane(version: Version, port: Option<u16>) -> Part {
        Part {
            version: Some(version),
            settings: port.map(|port| ("port".into(), port.into())).into_iter().collect(),
            ..Part::default()
        }
    }
}

#[async_trait]
impl Provider for Local {
    async fn identify(&mut self) -> Result<Identity> {
        self.plane.load()?;
        Ok(Identity { provider: "local".into(), id: String::new(), place: "this machine".into() })
    }

    async fn observe(&mut self) -> Result<Observation> {
        let state = self.plane.load()?;
        let mut processes = self.real.processes()?;
        processes.extend(state.iter().flat_map(control_plane::ProcessRecords::processes));
        process::until_none_is_dying(&processes).await;
        self.running = state.as_ref().and_then(|state| self.plane.version(state));
        let target = self.wanted.target(self.running).await?;
        self.choose_nodes(target).await?;
        let pools = self.pools.iter().map(|pool| pools::wanted(pool, target)).collect();
        let mut wanted = Shape { control_plane: Self::control_plane(target, self.plane.port), pools };
        let has_settings =
            if self.real.exist() { self.real.settings(self.is_writing)? } else { Default::default() };
        wanted.control_plane.settings.extend(has_settings.keys().map(|name| ((*name).into(), true.into())));
        let plan =
            |seen: &Shape| PLANNER.plan(&wanted, seen).map_err(|error| error.at(&self.wanted.version_at));
        let Some((state, running)) = state.zip(self.running) else {
            let additions = plan(&Shape {
                control_plane: wanted.control_plane.clone(),
                pools: pools::seen(&self.pools, &[]),
            })?;
            return Ok(Observation {
                changes: [vec![ClusterChange::of_cluster(ChangeKind::Create)], additions].concat(),
                ..Observation::default()
            });
        };
        let mut control_plane = Self::control_plane(running, Some(state.ports.of(Component::ApiServer)));
        control_plane
            .settings
            .extend(has_settings.into_iter().map(|(name, holds)| (name.into(), holds.into())));
        // The pools cannot be seen without an API server, but the control plane's own changes can.
        let mut changes = plan(&Shape { control_plane: control_plane.clone(), pools: wanted.pools.clone() })?;
        let mut stopped = state.stopped(self.plane.nodes);
        stopped.extend(
            (stopped.is_empty() && !self.plane.kubeconfig().exists())
                .then(|| Component::ApiServer.to_string()),
        );
        self.plane.watch(&state);
        if self.has_real_nodes() {
            stopped.extend(self.real.stopped(&mut self.plane.supervisor)?);
        }
        if !stopped.is_empty() {
            changes.insert(0, ClusterChange::new(ChangeKind::Start, "", stopped));
            return Ok(Observation::of(changes));
        }
        match node_objects::list(&self.plane.quiet_client().await?, pools::POOL_LABEL).await? {
            node_objects::NodeList::Nodes(nodes) => self.nodes = nodes,
            node_objects::NodeList::Outage(outage) => return Ok(Observation::unreachable(outage)),
        }
        let mut changes = plan(&Shape { control_plane, pools: pools::seen(&self.pools, &self.nodes) })?;
        let out_of_step =
            if self.has_real_nodes() { self.real.out_of_step(&self.nodes)? } else { Vec::new() };
        if !out_of_step.is_empty() {
            changes.insert(0, ClusterChange::new(ChangeKind::Start, "", out_of_step));
        }
        Ok(Observation::of(changes))
    }

    fn begin_run(&mut self) {
        self.is_writing = true;
    }

    async fn start(&mut self, change: &ClusterChange, deadline: Instant) -> Result<Started> {
        let target = self.wanted.target(self.running).await?;
        match change.targets.first().filter(|_| change.noun == PLANNER.noun) {
            Some(pool) => self.change_pool(change.kind, pool, target, deadline).await?,
            None => {
                self.bring_up(self.running.filter(|_| change.kind != ChangeKind::Upgrade).unwrap_or(target))
                    .await?
            }
        }
        Ok(Started::Finished)
    }

    async fn access(&mut self) -> Result<KubeconfigOptions> {
        if self.plane.load()?.is_none() || !self.plane.kubeconfig().exists() {
            return Err(self.no_cluster());
        }
        Ok(KubeconfigOptions::file(self.plane.kubeconfig()))
    }

    async fn connect(&mut self, reporter: &Reporter) -> Result<Client> {
        let client = Client::connect(&self.access().await?, reporter).await?;
        if self.has_simulated_nodes() {
            reporter.nodes_are_simulated();
        }
        Ok(client)
    }

    fn has_simulated_nodes(&self) -> bool {
        !self.real.exist()
    }

    async fn announce(&mut self, client: &Client) -> Result<()> {
        if self.real.exist() { self.real.announce_ports(client).await } else { Ok(()) }
    }

    async fn load_images(&mut self, archives: &[PathBuf]) -> Result<()> {
        match self.existing_kind()? {
            Some(NodeKind::Real) => {
                let has_api_server =
                    self.plane.load()?.is_some_and(|state| state.stopped(NodeKind::Real).is_empty());
                self.real.load_images(archives, has_api_server, &mut self.plane.supervisor).await
            }
            Some(NodeKind::Simulated) => Err(Error::input(format!(
                "cluster {} has simulated nodes, which use no images",
                self.plane.dir.name
            ))
            .hint(kind::HOW_TO_CHANGE)),
            None => Err(self.no_cluster()),
        }
    }

    async fn stop(&mut self) -> Result<()> {
        if self.existing_kind()?.ok_or_else(|| self.no_cluster())? == NodeKind::Real {
            self.real.stop(&mut self.plane.supervisor, true).await?;
        }
        self.plane.stop_all().await?;
        self.reporter.note(format!("stopped cluster {}; `settle up` starts it again", self.plane.dir.name));
        Ok(())
    }

    fn version(&self) -> Option<Version> {
        self.wanted.version_of_new_cluster()
    }

    fn nodes(&self) -> Option<usize> {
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
        if self.real.exist() {
            self.real.stop(&mut self.plane.supervisor, false).await?;
        }
        let (existed, name) = (self.plane.stop_all().await?, &self.plane.dir.name);
        self.reporter.note(if existed {
            format!("stopped cluster {name}, and deleting its data")
        } else {
            format!("there is no local cluster {name}")
        });
        self.real.delete_data().await
    }

    fn describe_down(&self) -> String {
        format!("delete the local cluster {} and all its data", self.plane.dir.name)
    }
}
