//! A real control plane as plain processes on loopback, with simulated nodes.
//!
//! There is no supervisor. Each `up` starts whichever processes are not running, so one path serves the
//! first start, a restart after a reboot, and recovery from a run that failed or was killed.

mod binaries;
mod component;
mod nodes;
mod pki;
mod ports;
mod process;
pub mod simulator;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
pub use component::NO_CONTAINERS;
pub use nodes::SIMULATED_LABEL;
use serde::{Deserialize, Serialize};
use settle_core::{
    Error, Result,
    cluster_file::{self, ClusterFile, Pool},
    event::Reporter,
};
use settle_kube::{Access, Client, Health};
use tokio::{net::TcpStream, process::Child};

use self::{
    binaries::{Binaries, Wanted},
    component::Component,
    ports::Ports,
    process::Process,
};
use crate::{
    Delivered, Provider, Surroundings, files,
    state::{self, ClusterDir},
};

const STARTUP_POLL: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct State {
    version: String,
    ports: Ports,
    processes: BTreeMap<Component, Process>,
}

pub(crate) struct Local {
    wanted: Wanted,
    port: Option<u16>,
    pools: Vec<Pool>,
    dir: ClusterDir,
    around: Surroundings,
    reporter: Reporter,
    processes: BTreeMap<Component, Process>,
    /// Those that this run started, whose exit status it can learn.
    children: BTreeMap<Component, Child>,
    /// Known once the cluster is up.
    binaries: Option<Binaries>,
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
            port: spec.port.map(u16::from),
            pools: file.spec.pools.clone().unwrap_or_else(nodes::default_pools),
            dir,
            around: around.clone(),
            reporter: reporter.clone(),
            processes: BTreeMap::new(),
            children: BTreeMap::new(),
            binaries: None,
        })
    }

    fn load(&self) -> Result<Option<State>> {
        match self.dir.load()? {
            None => Ok(None),
            Some(state::State::Local(state)) => Ok(Some(state)),
            Some(_) => Err(self.dir.belongs_to_another_provider()),
        }
    }

    fn store(&self, state: &State) -> Result<()> {
        self.dir.store(&state::State::Local(state.clone()))
    }

    fn kubeconfig(&self) -> PathBuf {
        self.dir.path("kubeconfig")
    }

    /// Settles the ports, and restarts everything if any of them moves.
    async fn claim_ports(&self, state: &mut State) -> Result<()> {
        let is_running =
            |component: Component| state.processes.get(&component).is_some_and(Process::is_alive);
        let mut ports = state.ports.clone();
        let outcome = ports.claim(self.port, is_running, &self.reporter);
        if outcome.is_ok() && !ports.same_numbers(&state.ports) {
            process::stop_all(&state.processes).await?;
            state.processes.clear();
        }
        state.ports = ports;
        self.store(state)?;
        outcome
    }

    async fn start(
        &mut self,
        components: &[Component],
        state: &mut State,
        binaries: &Binaries,
    ) -> Result<()> {
        for &component in components {
            match state.processes.get(&component) {
                Some(process) if process.is_alive() => continue,
                Some(_) => self.reporter.note(format!("{component} had stopped; starting it again")),
                None => self.reporter.note(format!("starting {component}")),
            }
            let command = component.command(binaries, &self.around.program, &state.ports, &state.version);
            let held = process::spawn_held(
                &command,
                self.dir.root(),
                &self.log(component),
                component == Component::Injector,
            )?;
            state.processes.insert(component, held.process.clone());
            self.store(state)?;
            self.children.insert(component, held.release().await);
        }
        for component in components {
            self.processes
                .extend(state.processes.get(component).map(|process| (*component, process.clone())));
        }
        Ok(())
    }

    fn log(&self, component: Component) -> PathBuf {
        self.dir.path("logs").join(format!("{component}.log"))
    }

    /// Runs `work`, unless one of the processes dies first.
    async fn supervised<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(STARTUP_POLL, &mut work).await {
                return outcome;
            }
            if let Some(fault) = self.fault() {
                return Err(fault);
            }
        }
    }
}

async fn until<F: Future<Output = bool>>(condition: impl Fn() -> F) -> Result<()> {
    while !condition().await {
        tokio::time::sleep(STARTUP_POLL).await;
    }
    Ok(())
}

#[async_trait]
impl Provider for Local {
    async fn up(&mut self) -> Result<Delivered> {
        if self.around.access.context.is_some() || self.around.access.kubeconfig.is_some() {
            self.reporter
                .warn("the local provider makes its own cluster, and ignores --kubeconfig and --context");
        }
        self.dir.lock(&self.reporter).await?;
        // State without data is left by a first start that failed, and binds nobody to its version.
        let stored = self.load()?;
        let running = stored
            .as_ref()
            .filter(|_| self.dir.path("etcd/member").exists())
            .map(|state| state.version.as_str());
        let binaries = self.wanted.provide(running, &self.around.tools, &self.reporter).await?;
        let mut state = match stored {
            Some(state) => State { version: binaries.version.clone(), ..state },
            None => State {
                version: binaries.version.clone(),
                ports: Ports::pick(self.port)?,
                processes: BTreeMap::new(),
            },
        };
        self.claim_ports(&mut state).await?;
        pki::ensure(&self.dir, state.ports.of(Component::ApiServer))?;
        files::create_private_dir(&self.dir.path("logs"))?;
        files::write_private(&self.dir.path(component::EGRESS_FILE), component::egress_configuration())?;

        self.start(&[Component::Etcd, Component::ApiServer], &mut state, &binaries).await?;
        // An API server that is starting is no outage, so this client keeps quiet.
        let quiet = Client::connect(&Access::file(self.kubeconfig()), &Reporter::silent()).await?;
        self.supervised(until(|| async { quiet.probe().await == Health::Ready })).await?;
        self.start(&[Component::Controllers, Component::Scheduler, Component::Nodes], &mut state, &binaries)
            .await?;

        let (pools, reporter) = (self.pools.clone(), self.reporter.clone());
        self.supervised(nodes::register(&quiet, &pools, &reporter)).await?;
        for component in [Component::Controllers, Component::Scheduler] {
            let address = ports::address(state.ports.of(component));
            self.supervised(until(|| async { TcpStream::connect(address).await.is_ok() })).await?;
        }
        self.supervised(nodes::controllers_at_work(&quiet)).await?;

        self.reporter.note(format!(
            "Kubernetes {} is running; its kubeconfig is {}",
            state.version,
            self.kubeconfig().display()
        ));
        self.reporter.nodes_are_simulated();
        let client = Client::connect(&Access::file(self.kubeconfig()), &self.reporter).await?;
        self.binaries = Some(binaries);
        Ok(Delivered { client, changed: !self.children.is_empty() })
    }

    async fn observe(&self) -> Result<Option<Client>> {
        if self.load()?.is_none() || !self.kubeconfig().exists() {
            return Ok(None);
        }
        Client::connect(&Access::file(self.kubeconfig()), &self.reporter).await.map(Some)
    }

    fn version(&self) -> Option<String> {
        Some(self.wanted.version())
    }

    fn nodes(&self) -> Option<usize> {
        Some(self.pools.iter().map(|pool| usize::from(pool.count)).sum())
    }

    fn injector_url(&self) -> Option<String> {
        let port = self.load().ok().flatten().map(|state| state.ports.of(Component::Injector));
        Some(format!("https://{}/", ports::address(port.unwrap_or_default())))
    }

    async fn host_injector(&mut self, settings: Option<&[u8]>) -> Result<()> {
        let (Some(mut state), Some(binaries)) = (self.load()?, self.binaries.clone()) else { return Ok(()) };
        let path = self.dir.path(component::INJECTOR_FILE);
        if files::read_if_present(&path)?.as_deref() != settings {
            process::stop_all(&state.processes.remove_entry(&Component::Injector).into_iter().collect())
                .await?;
            self.store(&state)?;
            match settings {
                Some(settings) => files::write_private(&path, settings)?,
                None => std::fs::remove_file(&path).map_err(files::cannot("remove", &path))?,
            }
        }
        if settings.is_none() {
            return Ok(());
        }
        if !state.processes.get(&Component::Injector).is_some_and(Process::is_alive) {
            state.ports.claim_for_injector()?;
        }
        self.start(&[Component::Injector], &mut state, &binaries).await?;
        let address = ports::address(state.ports.of(Component::Injector));
        self.supervised(until(|| async { TcpStream::connect(address).await.is_ok() })).await
    }

    fn fault(&mut self) -> Option<Error> {
        let (&component, _) = self.processes.iter().find(|(_, process)| !process.is_alive())?;
        let status = self.children.get_mut(&component).and_then(|child| child.try_wait().ok()?);
        let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let log = self.log(component);
        Some(
            Error::failed(format!("{component} stopped{how}"))
                .details(process::last_words(&log).into_iter().map(|line| format!("| {line}")))
                .hint(format!("its log is {}; `settle up` starts it again", log.display())),
        )
    }

    async fn down(&mut self) -> Result<()> {
        self.dir.lock(&self.reporter).await?;
        let state = self.load()?;
        if let Some(state) = &state {
            process::stop_all(&state.processes).await?;
        }
        self.dir.remove()?;
        self.reporter.note(match state {
            Some(_) => format!("stopped cluster {} and deleted its data", self.dir.name),
            None => format!("there is no local cluster {}", self.dir.name),
        });
        Ok(())
    }

    fn describe_down(&self) -> String {
        format!("delete the local cluster {} and all its data", self.dir.name)
    }

    fn access(&self) -> Result<Access> {
        if self.load()?.is_none() || !self.kubeconfig().exists() {
            return Err(Error::failed(format!("there is no local cluster {}", self.dir.name))
                .hint("run `settle up` first"));
        }
        Ok(Access::file(self.kubeconfig()))
    }
}
