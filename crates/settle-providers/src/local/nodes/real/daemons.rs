//! Starts the processes that all real nodes share: the network, pasta, the gateway and CoreDNS.

use std::{ffi::OsString, fs};

use serde::Serialize;
use serde_json::json;
use settle_core::Result;
use settle_io::files;
use settle_kube::Client;

use super::{
    addresses::{API_PORT, ROUTER},
    cluster::RealNodes,
    gateway, network,
    network::Router,
    objects,
    records::{Daemon, NodeRecords},
    run_files::{INNER_KUBECONFIG, ready_file, settings_file},
    task::Task,
};
use crate::local::{
    nodes::backend::StopMode,
    pki,
    supervisor::{Supervisor, poll_until},
};

impl RealNodes {
    /// Starts the daemons that are not running, and restarts the gateway if its settings have changed. The
    /// API server must be ready.
    pub(crate) async fn start_daemons(
        &self,
        api_port: u16,
        client: &Client,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let mut records = NodeRecords::load(&self.dir)?;
        // All other processes live in the namespaces that this one holds, so they must restart with it.
        if !records.runs(Daemon::Network) {
            self.stop_all(StopMode::Kill, supervisor).await?;
            records = NodeRecords::load(&self.dir)?;
        }
        for folder in ["run", "nodes", "volumes"] {
            files::create_private_dir(&self.dir.path(folder))?;
        }
        let kubeconfig = pki::kubeconfig(&self.dir, &format!("https://{ROUTER}:{API_PORT}"))?;
        self.write_if_changed(INNER_KUBECONFIG, &kubeconfig)?;
        let context = self.dir.context_name();
        self.write_if_changed(
            network::COREFILE,
            &network::corefile(&format!("{INNER_KUBECONFIG} {context}")),
        )?;
        supervisor.unless_one_dies(objects::create(client)).await?;

        self.start_task(Daemon::Network, Task::Network, &self.programs, &mut records, supervisor).await?;
        self.until_ready(Daemon::Network, supervisor).await?;
        let router = records.router(self.programs.clone())?;
        // Whether to use pasta is decided once for each network, before its first gateway starts.
        if records.daemons.contains_key(&Daemon::Pasta) || !records.daemons.contains_key(&Daemon::Gateway) {
            self.try_pasta(&router, &mut records, supervisor).await?;
        }

        records.mirrors = self.spec.mirrors.clone();
        records.proxy = gateway::proxy_digest();
        let settings = gateway::Settings {
            router: router.clone(),
            has_pasta: records.runs(Daemon::Pasta),
            api_port,
            ports: records.ports.clone(),
            mirrors: records.mirrors.clone(),
            cache: self.tools.cache.clone(),
            proxy: records.proxy.clone(),
        };
        let running_settings = self.dir.read(&settings_file("gateway"))?;
        if running_settings != json!(settings)
            && let Some(outdated) = records.daemons.remove(&Daemon::Gateway)
        {
            supervisor.stop(vec![(Daemon::Gateway.to_string(), outdated)]).await?;
        }
        self.start_task(Daemon::Gateway, Task::Gateway, &settings, &mut records, supervisor).await?;
        self.until_ready(Daemon::Gateway, supervisor).await?;
        // There is no need to wait for CoreDNS, because each node does so before it starts its kubelet.
        self.start_task(Daemon::Dns, Task::Dns, &router, &mut records, supervisor).await?;
        records.store(&self.dir)
    }

    /// Starts pasta if it works on this machine, which takes a tun device, a recent C library and a security
    /// policy that lets it run. Otherwise pasta is left out of `records`, and the gateway, which needs none
    /// of these, carries outgoing traffic.
    async fn try_pasta(
        &self,
        router: &Router,
        records: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        if !network::can_use_pasta() {
            records.daemons.remove(&Daemon::Pasta);
            return Ok(());
        }
        self.start_daemon(Daemon::Pasta, &network::pasta_command(router), records, supervisor).await?;
        // If pasta ends while it starts, that is not a fault.
        supervisor.forget("pasta");
        let has_written_its_id =
            || fs::metadata(self.dir.path(&ready_file("pasta"))).is_ok_and(|file| file.len() > 0);
        supervisor
            .unless_one_dies(poll_until(|| async { has_written_its_id() || !records.runs(Daemon::Pasta) }))
            .await?;
        match records.daemons.get(&Daemon::Pasta) {
            Some(process) if process.is_alive() => supervisor.watch("pasta", process),
            _ => {
                records.daemons.remove(&Daemon::Pasta);
                self.reporter.note(format!(
                    "pasta does not work here, so pods reach out over TCP only; its log is {}",
                    supervisor.log("pasta").display()
                ));
            }
        }
        Ok(())
    }

    /// Writes the settings file of a daemon that is one of Settle's own tasks, and starts it. A daemon that
    /// is running is left as it is.
    async fn start_task(
        &self,
        daemon: Daemon,
        task: Task,
        settings: &impl Serialize,
        records: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        if !records.runs(daemon) {
            self.dir.write(&settings_file(&daemon.to_string()), json!(settings).to_string())?;
        }
        self.start_daemon(daemon, &task.command_line(&self.settle), records, supervisor).await
    }

    /// Starts a daemon unless it is running, and records its process in `nodes.json`.
    async fn start_daemon(
        &self,
        daemon: Daemon,
        command: &[OsString],
        records: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let name = daemon.to_string();
        if !records.runs(daemon) {
            // The file from an earlier start, if there is one, would make the new process look ready.
            let _ = fs::remove_file(self.dir.path(&ready_file(&name)));
        }
        let variables: &[&str] = if daemon == Daemon::Gateway { &gateway::VARIABLES } else { &[] };
        let earlier = records.daemons.get(&daemon).cloned();
        let record = |process| {
            records.daemons.insert(daemon, process);
            records.store(&self.dir)
        };
        supervisor.start(&name, earlier, command, variables, record).await
    }

    /// Waits until a daemon has created its ready file.
    async fn until_ready(&self, daemon: Daemon, supervisor: &mut Supervisor) -> Result<()> {
        let file = self.dir.path(&ready_file(&daemon.to_string()));
        supervisor.unless_one_dies(poll_until(|| async { file.exists() })).await
    }

    /// Writes a file in the cluster's folder unless it already has this text. Running nodes have such files
    /// mounted, and would not see a replacement.
    fn write_if_changed(&self, name: &str, text: &str) -> Result<()> {
        let is_same =
            files::read_if_present(&self.dir.path(name))?.is_some_and(|bytes| bytes == text.as_bytes());
        if is_same { Ok(()) } else { self.dir.write(name, text) }
    }
}
