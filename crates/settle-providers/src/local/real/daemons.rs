//! Starts the processes that the nodes share: the network, pasta, the gateway and CoreDNS.

use std::{ffi::OsString, fs};

use serde::Serialize;
use serde_json::json;
use settle_core::{Error, Result};
use settle_io::files;
use settle_kube::Client;

use super::{
    INNER_KUBECONFIG, RealNodes,
    addresses::{API_PORT, ROUTER},
    gateway,
    internal::{Task, ready_file, settings_file},
    machine::programs::Programs,
    network::{self, Router},
    objects, proxy_digest,
    state::{Daemon, NodeRecords},
};
use crate::local::{
    pki,
    supervisor::{Supervisor, until},
};

impl RealNodes {
    /// Starts those that do not run, and restarts the gateway if its settings have changed. The API server must serve.
    pub(in crate::local) async fn start_daemons(
        &self,
        programs: &Programs,
        api_port: u16,
        client: &Client,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        // All others live in the network's namespaces, and are of no use once those have a new holder.
        if !NodeRecords::load(&self.dir)?.runs(Daemon::Network) {
            self.stop(supervisor, false).await?;
        }
        let mut state = NodeRecords::load(&self.dir)?;
        for folder in ["run", "nodes", "volumes"] {
            files::create_private_dir(&self.dir.path(folder))?;
        }
        let kubeconfig = pki::kubeconfig(&self.dir, &format!("https://{ROUTER}:{API_PORT}"))?;
        self.write_if_changed(INNER_KUBECONFIG, &kubeconfig)?;
        let context = pki::context_name(&self.dir);
        self.write_if_changed(
            network::COREFILE,
            &network::corefile(&format!("{INNER_KUBECONFIG} {context}")),
        )?;
        supervisor.supervised(objects::create(client)).await?;

        self.start_task((Daemon::Network, Task::Network), programs, &mut state, supervisor).await?;
        self.until_ready(Daemon::Network, supervisor).await?;
        let router = self.router(&state, programs)?;
        // Whether there is pasta is decided once for each network, before its first gateway.
        if state.daemons.contains_key(&Daemon::Pasta) || !state.daemons.contains_key(&Daemon::Gateway) {
            self.try_pasta(&router, &mut state, supervisor).await?;
        }

        (state.mirrors, state.proxy) = (self.spec.mirrors.clone(), proxy_digest());
        let settings = gateway::Settings {
            router: router.clone(),
            has_pasta: state.runs(Daemon::Pasta),
            api_port,
            ports: state.ports.clone(),
            mirrors: state.mirrors.clone(),
            cache: self.tools.cache.clone(),
            proxy: state.proxy.clone(),
        };
        let running_settings = self.dir.read(&settings_file("gateway"))?;
        if running_settings != json!(settings) {
            let outdated = state.daemons.remove(&Daemon::Gateway).map(|process| ("gateway".into(), process));
            supervisor.stop(Vec::from_iter(outdated)).await?;
        }
        self.start_task((Daemon::Gateway, Task::Gateway), &settings, &mut state, supervisor).await?;
        self.until_ready(Daemon::Gateway, supervisor).await?;
        // The nodes wait for this one themselves.
        self.start_task((Daemon::Dns, Task::Dns), &router, &mut state, supervisor).await?;
        state.store(&self.dir)
    }

    pub(super) fn router(&self, state: &NodeRecords, programs: &Programs) -> Result<Router> {
        let network = state.daemons.get(&Daemon::Network).filter(|process| process.is_alive());
        let network =
            network.ok_or_else(|| Error::failed("the network has stopped").hint("run `settle up` again"))?;
        Ok(Router { pid: network.id(), programs: programs.clone() })
    }

    /// pasta needs a tun device, a recent C library and a security policy that lets it run. The gateway needs none.
    async fn try_pasta(
        &self,
        router: &Router,
        state: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        if !network::can_use_pasta() {
            state.daemons.remove(&Daemon::Pasta);
            return Ok(());
        }
        self.start_daemon(Daemon::Pasta, &network::pasta_command(router), state, supervisor).await?;
        supervisor.forget("pasta");
        let has_written_its_id =
            || fs::metadata(self.dir.path(&ready_file("pasta"))).is_ok_and(|file| file.len() > 0);
        supervisor.supervised(until(|| async { has_written_its_id() || !state.runs(Daemon::Pasta) })).await?;
        match state.daemons.get(&Daemon::Pasta) {
            Some(process) if process.is_alive() => supervisor.watch("pasta", process),
            _ => {
                state.daemons.remove(&Daemon::Pasta);
                self.reporter.note(format!(
                    "pasta does not work here, so pods reach out over TCP only; its log is {}",
                    supervisor.log("pasta").display()
                ));
            }
        }
        Ok(())
    }

    /// Starts one of Settle's own tasks, which reads its settings from a file.
    async fn start_task(
        &self,
        (daemon, task): (Daemon, Task),
        settings: &impl Serialize,
        state: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        if !state.runs(daemon) {
            self.dir.write(&settings_file(&daemon.to_string()), json!(settings).to_string())?;
        }
        self.start_daemon(daemon, &task.command_line(&self.settle), state, supervisor).await
    }

    async fn start_daemon(
        &self,
        daemon: Daemon,
        command: &[OsString],
        state: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let name = daemon.to_string();
        if !state.runs(daemon) {
            let _not_ready_before = fs::remove_file(self.dir.path(&ready_file(&name)));
        }
        let variables: &[&str] = if daemon == Daemon::Gateway { &gateway::VARIABLES } else { &[] };
        let earlier = state.daemons.get(&daemon).cloned();
        let record = |process| {
            state.daemons.insert(daemon, process);
            state.store(&self.dir)
        };
        supervisor.start(&name, earlier, command, variables, record).await
    }

    async fn until_ready(&self, daemon: Daemon, supervisor: &mut Supervisor) -> Result<()> {
        let file = self.dir.path(&ready_file(&daemon.to_string()));
        supervisor.supervised(until(|| async { file.exists() })).await
    }

    /// Running nodes have these files mounted, and would not see a replacement.
    fn write_if_changed(&self, name: &str, text: &str) -> Result<()> {
        let is_same =
            files::read_if_present(&self.dir.path(name))?.is_some_and(|bytes| bytes == text.as_bytes());
        if is_same { Ok(()) } else { self.dir.write(name, text) }
    }
}
