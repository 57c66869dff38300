//! Starting and stopping the processes of a local cluster, and the `state.json` that records them.
//!
//! No process watches over the others between runs. Each `up` starts whichever processes are not running, so one path serves the
//! first start, an upgrade, a restart after a reboot, and recovery from a run that failed or was killed.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Error, Result, event::Reporter, lifecycle::Version};
use settle_io::{files, process::Process};
use settle_kube::{Client, Health, KubeconfigOptions};
use tokio::net::TcpStream;

use super::{
    binaries::Binaries,
    component,
    component::Component,
    kind::NodeKind,
    pki, pools, ports,
    ports::Ports,
    supervisor::{Supervisor, until},
};
use crate::ClusterDir;

const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const STORES: [Component; 2] = [Component::Etcd, Component::ApiServer];

/// The components that need the API server.
fn workers(nodes: NodeKind) -> &'static [Component] {
    match nodes {
        NodeKind::Real => &[Component::Controllers, Component::Scheduler],
        NodeKind::Simulated => &[Component::Controllers, Component::Scheduler, Component::Nodes],
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ProcessRecords {
    format: u64,
    pub(super) version: String,
    pub(super) ports: Ports,
    processes: BTreeMap<Component, Process>,
}

impl ProcessRecords {
    fn store(&self, dir: &ClusterDir) -> Result<()> {
        dir.write(STATE, format!("{:#}\n", json!(self)))
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = Process> {
        self.processes.values().cloned()
    }

    fn runs(&self, component: Component) -> bool {
        self.processes.get(&component).is_some_and(Process::is_alive)
    }

    pub(super) fn stopped(&self, nodes: NodeKind) -> Vec<String> {
        STORES
            .iter()
            .chain(workers(nodes))
            .filter(|component| !self.runs(**component))
            .map(Component::to_string)
            .collect()
    }
}

pub(super) struct ControlPlane {
    pub(super) dir: ClusterDir,
    /// The API server's, if the file says.
    pub(super) port: Option<u16>,
    pub(super) nodes: NodeKind,
    program: PathBuf,
    reporter: Reporter,
    pub(super) supervisor: Supervisor,
}

impl ControlPlane {
    pub(super) fn new(dir: ClusterDir, port: Option<u16>, program: PathBuf, reporter: &Reporter) -> Self {
        Self {
            supervisor: Supervisor::new(dir.root(), reporter),
            dir,
            port,
            nodes: NodeKind::Simulated,
            program,
            reporter: reporter.clone(),
        }
    }

    pub(super) fn load(&self) -> Result<Option<ProcessRecords>> {
        let (stored, path) = (self.dir.read(STATE)?, self.dir.path(STATE));
        settle_core::refuse_newer(path.display(), &stored["format"], FORMAT)?;
        Option::deserialize(stored)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))
    }

    /// That of its data. State without data is left by a first start that failed, and binds nobody to its version.
    pub(super) fn version(&self, state: &ProcessRecords) -> Option<Version> {
        Version::parse(&state.version).filter(|_| self.dir.path("etcd/member").exists())
    }

    /// It is 0 until the cluster has been made.
    pub(super) fn port_of(&self, component: Component) -> Result<u16> {
        Ok(self.load()?.map_or(0, |state| state.ports.of(component)))
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.dir.path("kubeconfig")
    }

    /// An API server that is starting is no outage, so this client keeps quiet.
    pub(super) async fn quiet_client(&self) -> Result<Client> {
        Client::connect(&KubeconfigOptions::file(self.kubeconfig()), &Reporter::silent()).await
    }

    /// From now on, it is a fault if any of its running processes stops.
    pub(super) fn watch(&mut self, state: &ProcessRecords) {
        self.supervisor.forget_all();
        for (component, process) in &state.processes {
            self.supervisor.watch(&component.to_string(), process);
        }
    }

    /// Returns when all processes serve, at the version of `binaries`.
    pub(super) async fn bring_up(&mut self, binaries: &Binaries) -> Result<()> {
        let version = binaries.version.to_string();
        let mut state = match self.load()? {
            Some(state) => state,
            None => ProcessRecords {
                format: FORMAT,
                version: version.clone(),
                ports: Ports::pick(self.port)?,
                processes: BTreeMap::new(),
            },
        };
        // The version is stored only once nothing of the old one runs.
        if state.version != version {
            self.stop(&mut state, |component| {
                matches!(component, Component::ApiServer | Component::Controllers | Component::Scheduler)
            })
            .await?;
            state.version = version;
        }
        self.claim_ports(&mut state).await?;
        self.watch(&state);
        pki::ensure(&self.dir, state.ports.of(Component::ApiServer))?;
        self.dir.write(component::EGRESS_FILE, component::egress_configuration(self.nodes))?;
        self.start(&STORES, &mut state, binaries).await?;
        let client = self.quiet_client().await?;
        self.supervisor.supervised(until(|| async { client.probe().await == Health::Ready })).await?;
        self.start(workers(self.nodes), &mut state, binaries).await?;
        for component in [Component::Controllers, Component::Scheduler] {
            self.until_it_listens(component, &state).await?;
        }
        self.supervisor.supervised(pools::controllers_at_work(&client)).await?;
        self.reporter.note(format!(
            "Kubernetes {} is running; its kubeconfig is {}",
            state.version,
            self.kubeconfig().display()
        ));
        Ok(())
    }

    /// Has the injector run with these settings, or with none stops it.
    pub(super) async fn host_injector(&mut self, settings: Option<&[u8]>) -> Result<()> {
        let (Some(mut state), path) = (self.load()?, self.dir.path(component::INJECTOR_FILE)) else {
            return Ok(());
        };
        if files::read_if_present(&path)?.as_deref() != settings {
            self.stop(&mut state, |component| component == Component::Injector).await?;
            state.store(&self.dir)?;
            match settings {
                Some(settings) => files::write_private(&path, settings)?,
                None => std::fs::remove_file(&path).map_err(files::cannot("remove", &path))?,
            }
        }
        if settings.is_none() {
            return Ok(());
        }
        if !state.runs(Component::Injector) {
            state.ports.claim_for_injector()?;
        }
        self.start(&[Component::Injector], &mut state, &Binaries::default()).await?;
        self.until_it_listens(Component::Injector, &state).await
    }

    /// Returns whether there was a cluster.
    pub(super) async fn stop_all(&mut self) -> Result<bool> {
        let Some(mut state) = self.load()? else { return Ok(false) };
        self.stop(&mut state, |_| true).await?;
        state.store(&self.dir).map(|()| true)
    }

    async fn until_it_listens(&mut self, component: Component, state: &ProcessRecords) -> Result<()> {
        let address = ports::address(state.ports.of(component));
        self.supervisor.supervised(until(|| async { TcpStream::connect(address).await.is_ok() })).await
    }

    async fn stop(
        &mut self,
        state: &mut ProcessRecords,
        is_chosen: impl Fn(Component) -> bool,
    ) -> Result<()> {
        let chosen = state.processes.extract_if(.., |component, _| is_chosen(*component));
        let chosen = chosen.map(|(component, process)| (component.to_string(), process)).collect();
        self.supervisor.stop(chosen).await
    }

    /// Settles the ports, and restarts everything if any of them moves.
    async fn claim_ports(&mut self, state: &mut ProcessRecords) -> Result<()> {
        let mut ports = state.ports.clone();
        let outcome = ports.claim(self.port, |component| state.runs(component), &self.reporter);
        if outcome.is_ok() && !ports.same_numbers(&state.ports) {
            self.stop(state, |_| true).await?;
        }
        state.ports = ports;
        state.store(&self.dir)?;
        outcome
    }

    async fn start(
        &mut self,
        components: &[Component],
        state: &mut ProcessRecords,
        binaries: &Binaries,
    ) -> Result<()> {
        for &component in components {
            let command = component.command(binaries, &self.program, &state.ports, self.nodes);
            // The injector reads the user's own credentials.
            let variables: &[&str] = if component == Component::Injector { &["HOME"] } else { &[] };
            let earlier = state.processes.get(&component).cloned();
            let record = |process: Process| {
                state.processes.insert(component, process);
                state.store(&self.dir)
            };
            self.supervisor.start(&component.to_string(), earlier, &command, variables, record).await?;
        }
        Ok(())
    }
}
