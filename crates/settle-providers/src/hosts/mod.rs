//! Machines reached over SSH, provisioned by steps and formed into a cluster by kubeadm.
//!
//! Nothing has to be remembered here. A host's journal says whether it has joined, and its Node says where it is.

mod kubeadm;
mod observation;
mod operations;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use settle_core::{
    Class, Error, Result,
    cluster_file::{
        ClusterFile,
        hosts::{self, Host},
    },
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange, Version},
    phase::Identity,
};
use settle_kube::{Client, KubeconfigOptions};
use settle_provision::{Machine, MachineSnapshot, Provisioner, Task};
use tokio::time::{Duration, Instant};

use crate::{ClusterDir, Observation, Provider, Started, nodes::LabelsAndTaints};

const NOUN: &str = "host";
/// On a Node: how to reach its host, for when that has left the file.
const HOST_ANNOTATION: &str = "kubesettle.dev/host";
/// On a Node for as long as its upgrade is unfinished: the version that it had.
const UPGRADING_FROM: &str = "kubesettle.dev/upgrading-from";
/// Hosts give up this much before the deadline, so that each one's own error is heard.
const MARGIN: Duration = Duration::from_millis(500);

struct Member {
    host: Host,
    machine: Machine,
    tasks: Vec<Task>,
    /// The latest.
    survey: Result<MachineSnapshot>,
    /// It has steps that run always, and this run has not run them yet.
    awaits_routine: bool,
}

impl Member {
    fn traits(&self) -> LabelsAndTaints {
        LabelsAndTaints::new(&self.host.labels, &self.host.taints)
    }

    fn has_joined(&self) -> bool {
        self.survey.as_ref().is_ok_and(|survey| kubeadm::membership(survey).is_some())
    }
}

pub(crate) struct Hosts {
    spec: hosts::HostsSpec,
    version: Option<Version>,
    members: Vec<Member>,
    folder: PathBuf,
    dir: ClusterDir,
    reporter: Reporter,
    /// Once the kubeconfig has been fetched.
    client: Option<Client>,
    has_reported_changes: bool,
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
            survey: Ok(MachineSnapshot::default()),
            awaits_routine: false,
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

    fn parallel(&self) -> usize {
        self.spec.parallel.map_or(10, |limit| limit.get().into())
    }

    fn run<'a>(&'a self, machine: &'a Machine, deadline: Instant) -> Provisioner<'a> {
        Provisioner::new(machine, deadline - MARGIN, &self.reporter)
    }

    /// A control plane that has joined.
    fn seed(&self) -> Result<&Member> {
        let seed = self.members.iter().find(|member| member.host.is_control_plane() && member.has_joined());
        seed.ok_or_else(|| {
            Error::failed(format!("no control plane of {} can be reached that has joined it", self.dir.name))
                .hint("run `settle up` first")
        })
    }

    async fn survey_all(&mut self) {
        let surveys: Vec<_> = self.members.iter().map(|member| member.machine.survey()).collect();
        let surveys: Vec<_> = stream::iter(surveys).buffered(self.parallel()).collect().await;
        self.members.iter_mut().zip(surveys).for_each(|(member, survey)| member.survey = survey);
    }

    /// Runs one piece of work for each host, and lets no host's failure hide another's.
    async fn each(&self, work: Vec<(&str, impl Future<Output = Result<()>>)>) -> Result<()> {
        let (names, work): (Vec<&str>, Vec<_>) = work.into_iter().unzip();
        let mut work: Vec<_> = stream::iter(work.into_iter().enumerate().map(numbered).collect::<Vec<_>>())
            .buffer_unordered(self.parallel())
            .collect()
            .await;
        work.sort_by_key(|(index, _)| *index);
        let mut errors: Vec<Error> = work
            .into_iter()
            .filter_map(|(index, outcome)| Some(outcome.err()?.about(&format!("host {}", names[index]))))
            .collect();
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

    async fn client(&mut self) -> Result<Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let text = self.seed()?.machine.ask("read the kubeconfig", "cat /etc/kubernetes/admin.conf").await?;
        let client =
            Client::connect(&self.dir.keep_kubeconfig(text.as_bytes())?, &Reporter::silent()).await?;
        Ok(self.client.insert(client).clone())
    }
}

async fn numbered<T>((index, work): (usize, impl Future<Output = T>)) -> (usize, T) {
    (index, work.await)
}

#[async_trait]
impl Provider for Hosts {
    async fn identify(&mut self) -> Result<Identity> {
        Ok(Identity { provider: "hosts".into(), id: String::new(), place: "the hosts".into() })
    }

    fn begin_run(&mut self) {
        for member in &mut self.members {
            member.awaits_routine = member.tasks.iter().any(Task::runs_always);
        }
    }

    async fn observe(&mut self) -> Result<Observation> {
        self.survey_all().await;
        self.interpret().await
    }

    async fn start(&mut self, change: &ClusterChange, deadline: Instant) -> Result<Started> {
        let chosen: Vec<&Member> =
            self.members.iter().filter(|member| change.targets.contains(&member.host.name)).collect();
        match (change.kind, self.client.as_ref()) {
            (ChangeKind::Provision, _) => self.provision(&chosen, deadline).await?,
            (ChangeKind::Create, _) => self.found(deadline).await?,
            (ChangeKind::Add, Some(client)) => self.join(client, &chosen, deadline).await?,
            (ChangeKind::Upgrade, Some(client)) => {
                self.upgrade(client, chosen.first().copied(), deadline).await?
            }
            (ChangeKind::Remove, Some(client)) => self.remove(client, &change.targets[0], deadline).await?,
            (_, Some(client)) => {
                self.each(
                    chosen.iter().map(|member| (&*member.host.name, self.describe(client, member))).collect(),
                )
                .await?
            }
            (_, None) => return Ok(Started::Deferred("the cluster has not been seen".into())),
        }
        let has_run_steps = |member: &&mut Member| {
            matches!(change.kind, ChangeKind::Provision | ChangeKind::Upgrade)
                && change.targets.contains(&member.host.name)
                && member.survey.is_ok()
        };
        self.members.iter_mut().filter(has_run_steps).for_each(|member| member.awaits_routine = false);
        Ok(Started::Finished)
    }

    async fn access(&mut self) -> Result<KubeconfigOptions> {
        if !self.dir.path("kubeconfig").exists() {
            self.survey_all().await;
            self.client().await?;
        }
        Ok(KubeconfigOptions::file(self.dir.path("kubeconfig")))
    }

    fn version(&self) -> Option<Version> {
        self.version
    }

    fn nodes(&self) -> Option<usize> {
        Some(self.members.len())
    }

    async fn down(&mut self, deadline: Instant) -> Result<()> {
        let (planes, workers): (Vec<&Member>, Vec<&Member>) =
            self.members.iter().partition(|member| member.host.is_control_plane());
        // Each control plane takes itself out of etcd, which the others must still be there for.
        for group in [workers].into_iter().chain(planes.into_iter().rev().map(|plane| vec![plane])) {
            self.each(
                group
                    .iter()
                    .map(|member| (&*member.host.name, self.reset(&member.machine, deadline)))
                    .collect(),
            )
            .await?;
        }
        Ok(())
    }

    fn describe_down(&self) -> String {
        format!("destroy the cluster {}, by running `kubeadm reset` on its hosts", self.dir.name)
    }
}
