//! The state of the `hosts` provider, and the ways in which it reaches its hosts and its cluster.

use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use settle_core::{
    Class, Error, Result,
    cluster_file::{ClusterFile, hosts, hosts::Host},
    event::Reporter,
    lifecycle::Version,
};
use settle_kube::Client;
use settle_provision::{Machine, MachineSnapshot, Provisioner, Task};
use tokio::time::{Duration, Instant};

use super::{kubeadm, kubeadm::Kubeadm};
use crate::{cluster_dir::ClusterDir, labels_and_taints::LabelsAndTaints};

/// The annotation on a Node that says how to reach its host. It is needed to remove a host that has left the
/// file.
pub(super) const HOST_ANNOTATION: &str = "kubesettle.dev/host";
/// The annotation that holds a Node's old version for as long as its upgrade is unfinished.
pub(super) const UPGRADING_FROM: &str = "kubesettle.dev/upgrading-from";
/// How long before the run's deadline the work on each host gives up, so that the user sees each host's own
/// error and not a general timeout.
pub(super) const DEADLINE_MARGIN: Duration = Duration::from_millis(500);

/// One host of the cluster file, with its steps and what was last seen of it.
pub(super) struct Member {
    pub(super) host: Host,
    pub(super) machine: Machine,
    /// The provisioning steps that apply to the host's roles.
    pub(super) tasks: Vec<Task>,
    /// The latest snapshot of the host, or the reason why none could be taken.
    pub(super) snapshot: Result<MachineSnapshot>,
    /// True if the host has steps with `when: always` that this run has not run yet.
    pub(super) awaits_always_steps: bool,
}

impl Member {
    pub(super) fn labels_and_taints(&self) -> LabelsAndTaints {
        LabelsAndTaints::new(&self.host.labels, &self.host.taints)
    }

    /// Returns true if the host's latest snapshot shows that it has joined a cluster.
    pub(super) fn has_joined(&self) -> bool {
        self.snapshot.as_ref().is_ok_and(|snapshot| kubeadm::membership(snapshot).is_some())
    }
}

/// The provider for one cluster of hosts.
pub(crate) struct Hosts {
    pub(super) spec: hosts::HostsSpec,
    pub(super) version: Option<Version>,
    /// The hosts of the file, control planes first.
    pub(super) members: Vec<Member>,
    /// The folder at which the file's relative paths start.
    pub(super) folder: PathBuf,
    pub(super) dir: ClusterDir,
    pub(super) reporter: Reporter,
    /// The client for the cluster, once its kubeconfig has been fetched.
    pub(super) client: Option<Client>,
    /// True once the user has been warned of steps that changed after they ran, which happens only once in a
    /// run.
    pub(super) has_reported_changes: bool,
}

impl Hosts {
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &hosts::HostsSpec,
        folder: &Path,
        dir: ClusterDir,
        reporter: &Reporter,
    ) -> Result<Self> {
        let tasks = Task::all_of(file, folder)?;
        let member = |host: &Host| Member {
            host: host.clone(),
            machine: Machine::over_ssh(host, &spec.ssh, folder),
            tasks: tasks
                .iter()
                .filter(|task| task.step.is_for(&host.roles))
                .map(|task| task.for_machine(host, file.spec.version))
                .collect(),
            snapshot: Ok(MachineSnapshot::default()),
            awaits_always_steps: false,
        };
        let mut members: Vec<Member> = spec.machines.iter().map(member).collect();
        members.sort_by_key(|member| !member.host.is_control_plane());
        Ok(Self {
            spec: spec.clone(),
            version: file.spec.version,
            members,
            folder: folder.into(),
            dir,
            reporter: reporter.clone(),
            client: None,
            has_reported_changes: false,
        })
    }

    /// Returns how many hosts are worked on at once.
    fn parallel(&self) -> usize {
        self.spec.parallel.map_or(10, |limit| limit.get().into())
    }

    pub(super) fn kubeadm(&self) -> Kubeadm<'_> {
        Kubeadm { spec: &self.spec, cluster: &self.dir.name }
    }

    /// Returns a provisioner for `machine` that gives up shortly before `deadline`.
    pub(super) fn provisioner<'a>(&'a self, machine: &'a Machine, deadline: Instant) -> Provisioner<'a> {
        Provisioner::new(machine, deadline - DEADLINE_MARGIN, &self.reporter)
    }

    /// Returns the first control plane that has joined the cluster, and fails if none can be reached.
    pub(super) fn joined_control_plane(&self) -> Result<&Member> {
        let joined_control_plane =
            self.members.iter().find(|member| member.host.is_control_plane() && member.has_joined());
        joined_control_plane.ok_or_else(|| {
            Error::failed(format!("no control plane of {} can be reached that has joined it", self.dir.name))
                .hint("run `settle up` first")
        })
    }

    /// Takes a new snapshot of every host. A host that cannot be reached gets the error in place of one.
    pub(super) async fn take_snapshots(&mut self) {
        let snapshots: Vec<_> = self.members.iter().map(|member| member.machine.snapshot()).collect();
        let snapshots: Vec<_> = stream::iter(snapshots).buffered(self.parallel()).collect().await;
        for (member, snapshot) in self.members.iter_mut().zip(snapshots) {
            member.snapshot = snapshot;
        }
    }

    /// Runs one future for each named host, several at once, and waits for all of them. If more than one
    /// fails, the error lists every failure.
    pub(super) async fn for_each_host(
        &self,
        work: Vec<(&str, impl Future<Output = Result<()>>)>,
    ) -> Result<()> {
        let (names, work): (Vec<&str>, Vec<_>) = work.into_iter().unzip();
        let work: Vec<_> = work.into_iter().enumerate().map(numbered).collect();
        let mut outcomes: Vec<_> = stream::iter(work).buffer_unordered(self.parallel()).collect().await;
        outcomes.sort_by_key(|(index, _)| *index);
        let mut errors = Vec::new();
        for (index, outcome) in outcomes {
            if let Err(error) = outcome {
                errors.push(error.about(&format!("host {}", names[index])));
            }
        }
        if errors.len() < 2 {
            return errors.pop().map_or(Ok(()), Err);
        }
        let class = if errors.iter().all(|error| error.class == Class::NotReady) {
            Class::NotReady
        } else {
            Class::Failed
        };
        let lines = errors.iter().flat_map(|error| {
            let below =
                error.details.iter().cloned().chain(error.hint.iter().map(|hint| format!("hint: {hint}")));
            [error.message.clone()].into_iter().chain(below.map(|line| format!("  {line}")))
        });
        Err(Error::new(class, format!("{} of {} hosts failed", errors.len(), names.len())).details(lines))
    }

    /// Returns a client for the cluster. The first call fetches the administrator's kubeconfig from a control
    /// plane, and stores it.
    pub(super) async fn client(&mut self) -> Result<Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let text = self
            .joined_control_plane()?
            .machine
            .ask("read the kubeconfig", "cat /etc/kubernetes/admin.conf")
            .await?;
        let client =
            Client::connect(&self.dir.keep_kubeconfig(text.as_bytes())?, &Reporter::silent()).await?;
        Ok(self.client.insert(client).clone())
    }
}

/// Awaits `work` and returns its output with its index, so that outputs which arrive out of order can be
/// sorted.
async fn numbered<T>((index, work): (usize, impl Future<Output = T>)) -> (usize, T) {
    (index, work.await)
}
