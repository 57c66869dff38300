//! Starting and stopping the processes of a local cluster, and the `state.json` that records them.
//!
//! There is no supervisor. Each `up` starts whichever processes are not running, so one path serves the
//! first start, an upgrade, a restart after a reboot, and recovery from a run that failed or was killed.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Error, Result, event::Reporter, lifecycle::Version};
use settle_kube::{Access, Client, Health};
use tokio::{net::TcpStream, process::Child};

use super::{
    binaries::Binaries,
    component::{self, Component},
    pki, pools,
    ports::{self, Ports},
    process::{self, Process},
};
use crate::{ClusterDir, files};

const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const STARTUP_POLL: Duration = Duration::from_millis(25);
const STORES: [Component; 2] = [Component::Etcd, Component::ApiServer];
const WORKERS: [Component; 3] = [Component::Controllers, Component::Scheduler, Component::Nodes];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct State {
    format: u64,
    pub(super) version: String,
    pub(super) ports: Ports,
    processes: BTreeMap<Component, Process>,
}

impl State {
    fn runs(&self, component: Component) -> bool {
        self.processes.get(&component).is_some_and(Process::is_alive)
    }

    pub(super) fn stopped(&self) -> Vec<String> {
        STORES
            .iter()
            .chain(&WORKERS)
            .filter(|component| !self.runs(**component))
            .map(Component::to_string)
            .collect()
    }
}

pub(super) struct ControlPlane {
    pub(super) dir: ClusterDir,
    /// The API server's, if the file says.
    pub(super) port: Option<u16>,
    program: PathBuf,
    reporter: Reporter,
    /// Those that were last seen running.
    watched: BTreeMap<Component, Process>,
    /// Those that this run started, whose exit status it can learn.
    children: BTreeMap<Component, Child>,
}

impl ControlPlane {
    pub(super) fn new(dir: ClusterDir, port: Option<u16>, program: PathBuf, reporter: &Reporter) -> Self {
        Self {
            dir,
            port,
            program,
            reporter: reporter.clone(),
            watched: BTreeMap::new(),
            children: BTreeMap::new(),
        }
    }

    pub(super) fn load(&self) -> Result<Option<State>> {
        let (stored, path) = (self.dir.read(STATE)?, self.dir.path(STATE));
        settle_core::refuse_newer(path.display(), &stored["format"], FORMAT)?;
        Option::deserialize(stored)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))
    }

    fn store(&self, state: &State) -> Result<()> {
        self.dir.write(STATE, format!("{:#}\n", json!(state)))
    }

    /// That of its data. State without data is left by a first start that failed, and binds nobody to its version.
    pub(super) fn version(&self, state: &State) -> Option<Version> {
        Version::parse(&state.version).filter(|_| self.dir.path("etcd/member").exists())
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.dir.path("kubeconfig")
    }

    /// An API server that is starting is no outage, so this client keeps quiet.
    pub(super) async fn quiet_client(&self) -> Result<Client> {
        Client::connect(&Access::file(self.kubeconfig()), &Reporter::silent()).await
    }

    /// From now on, it is a [`Self::fault`] if any of its processes stops.
    pub(super) fn watch(&mut self, state: &State) {
        self.watched = state.processes.clone();
        self.watched.retain(|_, process| process.is_alive());
    }

    /// Returns when all processes serve, at the version of `binaries`.
    pub(super) async fn bring_up(&mut self, binaries: &Binaries) -> Result<()> {
        let version = binaries.version.to_string();
        let mut state = match self.load()? {
            Some(state) => state,
            None => State {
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
        files::create_private_dir(&self.dir.path("logs"))?;
        self.dir.write(component::EGRESS_FILE, component::egress_configuration())?;
        self.start(&STORES, &mut state, binaries).await?;
        let client = self.quiet_client().await?;
        self.supervised(until(|| async { client.probe().await == Health::Ready })).await?;
        self.start(&WORKERS, &mut state, binaries).await?;
        for component in [Component::Controllers, Component::Scheduler] {
            self.until_it_listens(component, &state).await?;
        }
        self.supervised(pools::controllers_at_work(&client)).await?;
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
            self.store(&state)?;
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
        self.stop(&mut state, |_| true).await.map(|()| true)
    }

    pub(super) fn fault(&mut self) -> Option<Error> {
        let (&component, _) = self.watched.iter().find(|(_, process)| !process.is_alive())?;
        let status = self.children.get_mut(&component).and_then(|child| child.try_wait().ok()?);
        let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let log = self.log(component);
        Some(
            Error::failed(format!("{component} stopped{how}"))
                .details(process::last_words(&log).into_iter().map(|line| format!("| {line}")))
                .hint(format!("its log is {}; `settle up` starts it again", log.display())),
        )
    }

    /// Runs `work`, unless one of the processes dies first.
    pub(super) async fn supervised<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(STARTUP_POLL, &mut work).await {
                return outcome;
            }
            self.fault().map_or(Ok(()), Err)?;
        }
    }

    async fn until_it_listens(&mut self, component: Component, state: &State) -> Result<()> {
        let address = ports::address(state.ports.of(component));
        self.supervised(until(|| async { TcpStream::connect(address).await.is_ok() })).await
    }

    async fn stop(&mut self, state: &mut State, is_chosen: impl Fn(Component) -> bool) -> Result<()> {
        self.watched.retain(|component, _| !is_chosen(*component));
        let chosen = state.processes.extract_if(.., |component, _| is_chosen(*component)).collect();
        process::stop_all(&chosen).await
    }

    /// Settles the ports, and restarts everything if any of them moves.
    async fn claim_ports(&mut self, state: &mut State) -> Result<()> {
        let mut ports = state.ports.clone();
        let outcome = ports.claim(self.port, |component| state.runs(component), &self.reporter);
        if outcome.is_ok() && !ports.same_numbers(&state.ports) {
            self.stop(state, |_| true).await?;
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
            let command = component.command(binaries, &self.program, &state.ports);
            let held = process::spawn_held(
                &command,
                self.dir.root(),
                &self.log(component),
                component == Component::Injector,
            )?;
            state.processes.insert(component, held.process.clone());
            self.store(state)?;
            self.watched.insert(component, held.process.clone());
            self.children.insert(component, held.release().await);
        }
        Ok(())
    }

    fn log(&self, component: Component) -> PathBuf {
        self.dir.path("logs").join(format!("{component}.log"))
    }
}

async fn until<F: Future<Output = bool>>(condition: impl Fn() -> F) -> Result<()> {
    while !condition().await {
        tokio::time::sleep(STARTUP_POLL).await;
    }
    Ok(())
}
