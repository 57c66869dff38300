//! Starts and stops the control plane of a local cluster, and records its processes in `state.json`.
//!
//! Nothing supervises the processes between runs. Each `settle up` starts whichever of them are not running.
//! So the same code handles the first start, an upgrade, a restart after a reboot, and recovery from a run
//! that failed or was killed.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Result, event::Reporter, lifecycle::Version};
use settle_io::{files, process::Process};
use settle_kube::{Backoff, Client, Health, KubeconfigOptions, Resource};
use tokio::net::TcpStream;

use super::{
    binaries::Binaries,
    command_line,
    command_line::NodeRequirements,
    component::Component,
    pki, ports,
    ports::Ports,
    supervisor::{Supervisor, poll_until},
};
use crate::cluster_dir::ClusterDir;

/// The version of `state.json` that this release writes. A newer file is refused.
const FORMAT: u64 = 1;
/// The file in the cluster's folder that holds the [`ProcessRecords`].
const STATE_FILE: &str = "state.json";
/// The components that start first, because all the others need them.
const BASE_COMPONENTS: [Component; 2] = [Component::Etcd, Component::ApiServer];

/// Returns the components that can start only once the API server is ready.
fn api_clients(requirements: &NodeRequirements) -> Vec<Component> {
    [&[Component::Controllers, Component::Scheduler], requirements.extra_components].concat()
}

/// The contents of `state.json`: the control plane's version, its ports and the processes that were last
/// started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProcessRecords {
    format: u64,
    pub(crate) version: String,
    pub(crate) ports: Ports,
    processes: BTreeMap<Component, Process>,
}

impl ProcessRecords {
    fn store(&self, dir: &ClusterDir) -> Result<()> {
        dir.write(STATE_FILE, format!("{:#}\n", json!(self)))
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = Process> {
        self.processes.values().cloned()
    }

    fn runs(&self, component: Component) -> bool {
        self.processes.get(&component).is_some_and(Process::is_alive)
    }

    /// Returns the names of the components that should be running and are not.
    pub(crate) fn stopped(&self, requirements: &NodeRequirements) -> Vec<String> {
        BASE_COMPONENTS
            .into_iter()
            .chain(api_clients(requirements))
            .filter(|component| !self.runs(*component))
            .map(|component| component.to_string())
            .collect()
    }
}

/// The control plane of one local cluster, which may or may not be running.
pub(crate) struct ControlPlane {
    pub(crate) dir: ClusterDir,
    /// The port that the file gives the API server, if it gives one.
    pub(crate) port: Option<u16>,
    /// The path of the `settle` program, which is also the simulator and the injector.
    program: PathBuf,
    reporter: Reporter,
    pub(crate) supervisor: Supervisor,
}

impl ControlPlane {
    pub(crate) fn new(dir: ClusterDir, port: Option<u16>, program: PathBuf, reporter: &Reporter) -> Self {
        Self {
            supervisor: Supervisor::new(dir.root(), reporter),
            dir,
            port,
            program,
            reporter: reporter.clone(),
        }
    }

    /// Reads `state.json`, or returns `None` if the control plane has never been started.
    pub(crate) fn load(&self) -> Result<Option<ProcessRecords>> {
        self.dir.read_versioned(STATE_FILE, FORMAT)
    }

    /// Returns the version of Kubernetes that etcd's data belongs to. It returns `None` if there is no data,
    /// so that a first start which failed does not tie the cluster to its version.
    pub(crate) fn version(&self, records: &ProcessRecords) -> Option<Version> {
        Version::parse(&records.version).filter(|_| self.dir.path("etcd/member").exists())
    }

    /// Returns the port of a component, or 0 if the control plane has never been started.
    pub(crate) fn port_of(&self, component: Component) -> Result<u16> {
        Ok(self.load()?.map_or(0, |records| records.ports.of(component)))
    }

    /// Returns the path of the administrator's kubeconfig.
    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.path("kubeconfig")
    }

    /// Returns a client that does not report outages, since an API server that is still starting would look
    /// like one.
    pub(crate) async fn quiet_client(&self) -> Result<Client> {
        Client::connect(&KubeconfigOptions::file(self.kubeconfig()), &Reporter::silent()).await
    }

    /// Has the supervisor watch exactly those of the recorded processes that are running.
    pub(crate) fn watch(&mut self, records: &ProcessRecords) {
        self.supervisor.forget_all();
        for (component, process) in &records.processes {
            self.supervisor.watch(&component.to_string(), process);
        }
    }

    /// Starts the components that are not running, at the version of `binaries`, and waits until all of them
    /// serve.
    pub(crate) async fn bring_up(
        &mut self,
        binaries: &Binaries,
        requirements: &NodeRequirements,
    ) -> Result<()> {
        let version = binaries.version.to_string();
        let mut records = match self.load()? {
            Some(records) => records,
            None => ProcessRecords {
                format: FORMAT,
                version: version.clone(),
                ports: Ports::pick(self.port)?,
                processes: BTreeMap::new(),
            },
        };
        // The new version is stored only once no process of the old one runs.
        if records.version != version {
            self.stop(&mut records, |component| {
                matches!(component, Component::ApiServer | Component::Controllers | Component::Scheduler)
            })
            .await?;
            records.version = version;
        }
        self.claim_ports(&mut records).await?;
        self.watch(&records);
        pki::ensure(&self.dir, records.ports.of(Component::ApiServer))?;
        self.dir.write(command_line::EGRESS_FILE, requirements.egress_configuration())?;
        self.start(&BASE_COMPONENTS, &mut records, binaries, requirements).await?;
        let client = self.quiet_client().await?;
        self.supervisor
            .unless_one_dies(poll_until(|| async { client.check_health().await == Health::Ready }))
            .await?;
        self.start(&api_clients(requirements), &mut records, binaries, requirements).await?;
        for component in [Component::Controllers, Component::Scheduler] {
            self.until_it_listens(component, &records).await?;
        }
        self.supervisor.unless_one_dies(until_pods_can_be_created(&client)).await?;
        self.reporter.note(format!(
            "Kubernetes {} is running; its kubeconfig is {}",
            records.version,
            self.kubeconfig().display()
        ));
        Ok(())
    }

    /// Runs the credentials injector with these settings, and restarts it if they have changed. Without
    /// settings, it stops the injector.
    pub(crate) async fn host_injector(&mut self, settings: Option<&[u8]>) -> Result<()> {
        let Some(mut records) = self.load()? else { return Ok(()) };
        let path = self.dir.path(command_line::INJECTOR_FILE);
        if files::read_if_present(&path)?.as_deref() != settings {
            self.stop(&mut records, |component| component == Component::Injector).await?;
            records.store(&self.dir)?;
            match settings {
                Some(settings) => files::write_private(&path, settings)?,
                None => std::fs::remove_file(&path).map_err(files::cannot("remove", &path))?,
            }
        }
        if settings.is_none() {
            return Ok(());
        }
        if !records.runs(Component::Injector) {
            records.ports.claim_for_injector()?;
        }
        // The injector is Settle itself, so its command depends on neither the binaries nor the nodes.
        self.start(&[Component::Injector], &mut records, &Binaries::default(), &NodeRequirements::default())
            .await?;
        self.until_it_listens(Component::Injector, &records).await
    }

    /// Stops every component. Returns false if the control plane has never been started.
    pub(crate) async fn stop_all(&mut self) -> Result<bool> {
        let Some(mut records) = self.load()? else { return Ok(false) };
        self.stop(&mut records, |_| true).await?;
        records.store(&self.dir)?;
        Ok(true)
    }

    async fn until_it_listens(&mut self, component: Component, records: &ProcessRecords) -> Result<()> {
        let address = ports::address(records.ports.of(component));
        self.supervisor
            .unless_one_dies(poll_until(|| async { TcpStream::connect(address).await.is_ok() }))
            .await
    }

    /// Stops the chosen components and removes them from `records`, which the caller has to store.
    async fn stop(
        &mut self,
        records: &mut ProcessRecords,
        is_chosen: impl Fn(Component) -> bool,
    ) -> Result<()> {
        let chosen = records.processes.extract_if(.., |component, _| is_chosen(*component));
        let chosen = chosen.map(|(component, process)| (component.to_string(), process)).collect();
        self.supervisor.stop(chosen).await
    }

    /// Makes sure that the ports are free, and stores them. If one of them moves, all components are stopped,
    /// to be restarted with the new ports.
    async fn claim_ports(&mut self, records: &mut ProcessRecords) -> Result<()> {
        let mut ports = records.ports.clone();
        let outcome = ports.claim(self.port, |component| records.runs(component), &self.reporter);
        if outcome.is_ok() && !ports.same_numbers(&records.ports) {
            self.stop(records, |_| true).await?;
        }
        records.ports = ports;
        records.store(&self.dir)?;
        outcome
    }

    /// Starts those of `components` that are not running, and records each in `state.json` before it runs.
    async fn start(
        &mut self,
        components: &[Component],
        records: &mut ProcessRecords,
        binaries: &Binaries,
        requirements: &NodeRequirements,
    ) -> Result<()> {
        for &component in components {
            let command = command_line::of(component, binaries, &self.program, &records.ports, requirements);
            // The injector needs `HOME` to find the user's own credentials.
            let variables: &[&str] = if component == Component::Injector { &["HOME"] } else { &[] };
            let earlier = records.processes.get(&component).cloned();
            let record = |process: Process| {
                records.processes.insert(component, process);
                records.store(&self.dir)
            };
            self.supervisor.start(&component.to_string(), earlier, &command, variables, record).await?;
        }
        Ok(())
    }
}

/// Waits until the controller manager has created the default service account, without which no pod is
/// admitted.
async fn until_pods_can_be_created(client: &Client) -> Result<()> {
    let account = Resource::v1(("", "ServiceAccount")).in_namespace("default").named("default");
    while !client.any(&account).await.map_err(|error| error.while_trying_to("list service accounts"))? {
        tokio::time::sleep(Backoff::default().pause()).await;
    }
    Ok(())
}
