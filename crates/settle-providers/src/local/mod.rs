//! A real control plane as plain processes on loopback, with simulated nodes.

mod binaries;
mod component;
mod control_plane;
mod pki;
mod pools;
mod ports;
mod process;
pub mod simulator;
mod supervisor;

use std::path::Path;

use async_trait::async_trait;
pub use component::NO_CONTAINERS;
pub use pools::SIMULATED_LABEL;
use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    cluster_file::{self, ClusterFile, Pool},
    event::Reporter,
    lifecycle::{Change, Part, Planner, Shape, Verb, Version},
    phase::Identity,
};
use settle_kube::Access;
use tokio::time::Instant;

use self::{binaries::Wanted, component::Component, control_plane::ControlPlane};
use crate::{ClusterDir, Observation, Provider, Started, Surroundings, nodes, tools::Toolbox};

const PLANNER: Planner = Planner { noun: "pool", immutable: &[] };

pub(crate) struct Local {
    wanted: Wanted,
    pools: Vec<Pool>,
    plane: ControlPlane,
    tools: Toolbox,
    reporter: Reporter,
    /// As last observed.
    running: Option<Version>,
    nodes: Vec<Value>,
}

impl Local {
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &cluster_file::Local,
        folder: &Path,
        dir: ClusterDir,
        around: &Surroundings,
        reporter: &Reporter,
    ) -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(
                Error::input("the `local` provider runs only on Linux").hint("use the `existing` provider")
            );
        }
        Ok(Self {
            wanted: Wanted::new(file, spec, folder),
            pools: file.spec.pools.clone().unwrap_or_else(pools::default),
            plane: ControlPlane::new(dir, spec.port.map(u16::from), around.program.clone(), reporter),
            tools: around.tools.clone(),
            reporter: reporter.clone(),
            running: None,
            nodes: Vec::new(),
        })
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
        self.running = state.as_ref().and_then(|state| self.plane.version(state));
        let target = self.wanted.target(self.running).await?;
        let pools = self.pools.iter().map(|pool| pools::wanted(pool, target)).collect();
        let wanted = Shape { control_plane: Self::control_plane(target, self.plane.port), pools };
        let plan =
            |seen: &Shape| PLANNER.plan(&wanted, seen).map_err(|error| error.at(&self.wanted.version_at));
        let Some((state, running)) = state.zip(self.running) else {
            let additions = plan(&Shape {
                control_plane: wanted.control_plane.clone(),
                pools: pools::seen(&self.pools, &[]),
            })?;
            return Ok(Observation {
                changes: [vec![Change::of_cluster(Verb::Create)], additions].concat(),
                ..Observation::default()
            });
        };
        let control_plane = Self::control_plane(running, Some(state.ports.of(Component::ApiServer)));
        // The pools cannot be seen without an API server, but the control plane's own changes can.
        let mut changes = plan(&Shape { control_plane: control_plane.clone(), pools: wanted.pools.clone() })?;
        let mut stopped = state.stopped();
        stopped.extend(
            (stopped.is_empty() && !self.plane.kubeconfig().exists())
                .then(|| Component::ApiServer.to_string()),
        );
        if !stopped.is_empty() {
            changes.insert(0, Change::new(Verb::Start, "", stopped));
            return Ok(Observation::of(changes));
        }
        self.plane.watch(&state);
        match nodes::list(&self.plane.quiet_client().await?, pools::POOL_LABEL).await? {
            Ok(nodes) => self.nodes = nodes,
            Err(outage) => return Ok(Observation::blind(outage)),
        }
        plan(&Shape { control_plane, pools: pools::seen(&self.pools, &self.nodes) }).map(Observation::of)
    }

    async fn start(&mut self, change: &Change, deadline: Instant) -> Result<Started> {
        let target = self.wanted.target(self.running).await?;
        if change.noun != PLANNER.noun || change.targets.is_empty() {
            let version = self.running.filter(|_| change.verb != Verb::Upgrade).unwrap_or(target);
            let binaries = self.wanted.provide(version, &self.tools, &self.reporter).await?;
            return self.plane.bring_up(&binaries).await.map(|()| Started::Finished);
        }
        let (client, name) = (self.plane.quiet_client().await?, change.targets[0].as_str());
        let members =
            self.nodes.iter().filter(|node| node.label(pools::POOL_LABEL) == Some(name)).cloned().collect();
        let work = pools::Work {
            client: &client,
            members,
            version: &target.to_string(),
            deadline,
            reporter: &self.reporter,
        };
        match change.verb {
            Verb::Upgrade => self.plane.supervisor.supervised(work.upgrade()).await?,
            _ => {
                self.plane
                    .supervisor
                    .supervised(work.reshape(self.pools.iter().find(|pool| pool.name == name)))
                    .await?
            }
        }
        Ok(Started::Finished)
    }

    async fn access(&mut self) -> Result<Access> {
        if self.plane.load()?.is_none() || !self.plane.kubeconfig().exists() {
            return Err(Error::failed(format!("there is no local cluster {}", self.plane.dir.name))
                .hint("run `settle up` first"));
        }
        Ok(Access::file(self.plane.kubeconfig()))
    }

    async fn connect(&mut self, reporter: &Reporter) -> Result<settle_kube::Client> {
        let client = settle_kube::Client::connect(&self.access().await?, reporter).await?;
        reporter.nodes_are_simulated();
        Ok(client)
    }

    fn version(&self) -> Option<Version> {
        self.wanted.version_of_new_cluster()
    }

    fn nodes(&self) -> Option<usize> {
        Some(self.pools.iter().map(|pool| usize::from(pool.count())).sum())
    }

    fn injector_url(&self) -> Option<String> {
        let port = self.plane.load().ok().flatten().map(|state| state.ports.of(Component::Injector));
        Some(format!("https://{}/", ports::address(port.unwrap_or_default())))
    }

    async fn host_injector(&mut self, settings: Option<&[u8]>) -> Result<()> {
        self.plane.host_injector(settings).await
    }

    fn fault(&mut self) -> Option<Error> {
        self.plane.supervisor.fault()
    }

    async fn down(&mut self, _: Instant) -> Result<()> {
        let (existed, name) = (self.plane.stop_all().await?, &self.plane.dir.name);
        self.reporter.note(if existed {
            format!("stopped cluster {name}, and deleting its data")
        } else {
            format!("there is no local cluster {name}")
        });
        Ok(())
    }

    fn describe_down(&self) -> String {
        format!("delete the local cluster {} and all its data", self.plane.dir.name)
    }
}
