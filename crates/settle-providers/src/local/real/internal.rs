//! The processes that Settle runs as itself for real nodes, as `settle local-process TASK...`.
//!
//! Only a process with one thread can enter a user namespace, so these start before any async runtime does.
//! A task that belongs to a cluster runs in the cluster's folder, and finds its settings in `run/`.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::resource::{Resource, getrlimit, setrlimit},
};
use serde::de::DeserializeOwned;
use settle_core::{Error, Result};
use settle_io::files;

use super::{
    cannot, gateway,
    machine::{Missing, ids::IdMaps},
    network, node,
};

/// The first argument of all these processes.
pub const COMMAND: &str = "local-process";

#[derive(Debug, Clone, Copy)]
pub(super) enum Task {
    /// Makes the namespaces that a node needs, to see whether the machine allows it.
    Trial,
    TrialInit,
    /// Removes a folder, whichever of the user's subordinate ids own its files.
    Wipe,
    Network,
    Gateway,
    Dns,
    Node,
    NodeInit,
    NodeAgent,
    Nft,
    Runc,
}

impl Task {
    const ALL: [Self; 11] = [
        Self::Trial,
        Self::TrialInit,
        Self::Wipe,
        Self::Network,
        Self::Gateway,
        Self::Dns,
        Self::Node,
        Self::NodeInit,
        Self::NodeAgent,
        Self::Nft,
        Self::Runc,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Trial => "trial",
            Self::TrialInit => "trial-init",
            Self::Wipe => "wipe",
            Self::Network => "network",
            Self::Gateway => "gateway",
            Self::Dns => "dns",
            Self::Node => "node",
            Self::NodeInit => "node-init",
            Self::NodeAgent => "node-agent",
            Self::Nft => "nft",
            Self::Runc => "runc",
        }
    }

    /// The program, then its arguments.
    pub(super) fn command_line(self, settle: &Path) -> Vec<OsString> {
        vec![settle.into(), COMMAND.into(), self.name().into()]
    }

    pub(super) fn command(self, settle: &Path) -> Command {
        let mut command = Command::new(settle);
        command.args([COMMAND, self.name()]);
        command
    }

    /// The error is the bare cause.
    pub(super) async fn run_to_end(self, settle: &Path, argument: Option<&Path>) -> Result<(), String> {
        let mut command = tokio::process::Command::from(self.command(settle));
        let output = command.args(argument).stdin(Stdio::null()).kill_on_drop(true).output().await;
        match output {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
            Err(error) => Err(format!("cannot run {}: {error}", settle.display())),
        }
    }
}

/// Runs the task that `arguments` name. The caller must not have started a thread.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let unknown = || Error::input(format!("`settle {COMMAND}` is run only by the local provider"));
    let (name, arguments) = arguments.split_first().ok_or_else(unknown)?;
    let only_argument = || arguments.first().ok_or_else(unknown);
    let node_settings = || settings(&node::file_stem(&only_argument()?.to_string_lossy()));
    match Task::ALL.into_iter().find(|task| name == task.name()).ok_or_else(unknown)? {
        Task::Trial => trial(),
        Task::TrialInit => trial_init(),
        Task::Wipe => wipe(Path::new(only_argument()?)),
        Task::Network => network::hold(&settings("network")?),
        Task::Gateway => gateway::run(settings("gateway")?),
        Task::Dns => network::become_dns(&settings("coredns")?),
        Task::Node => node::launch(&node_settings()?),
        Task::NodeInit => node::init(&node_settings()?),
        Task::NodeAgent => node::agent::run(),
        Task::Nft => node::nft::run(arguments),
        Task::Runc => node::runc::run(arguments),
    }
}

/// This program, even if its file has since been replaced.
pub(super) fn own_program() -> &'static Path {
    Path::new("/proc/self/exe")
}

pub(super) fn settings_file(name: &str) -> String {
    format!("run/{name}.json")
}

/// A daemon makes this file when it serves.
pub(super) fn ready_file(name: &str) -> String {
    format!("run/{name}.ready")
}

pub(super) fn announce_ready(name: &str) -> Result<()> {
    let path = PathBuf::from(ready_file(name));
    fs::write(&path, "").map_err(files::cannot("write", &path))
}

fn settings<T: DeserializeOwned>(name: &str) -> Result<T> {
    read_json(Path::new(&settings_file(name)))
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(files::cannot("read", path))?;
    serde_json::from_slice(&bytes).map_err(cannot(format!("read {}", path.display())))
}

/// A namespace of a running process, which another process can join.
pub(super) struct Namespace(File);

impl Namespace {
    /// `kind` is a name in `/proc/PID/ns`.
    pub(super) fn of(pid: u32, kind: &str) -> Result<Self> {
        let path = PathBuf::from(format!("/proc/{pid}/ns/{kind}"));
        File::open(&path).map(Self).map_err(files::cannot("open", &path))
    }

    /// A path that leads other processes to this namespace, while this process lives.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&self.0))
    }

    /// Moves the calling thread into the namespace.
    pub(super) fn join(&self) -> Result<()> {
        setns(&self.0, CloneFlags::empty()).map_err(cannot("join the cluster's namespaces"))
    }
}

/// Every connection and every container costs descriptors, and the usual soft limit is 1024.
pub(super) fn raise_file_limit() -> Result<()> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .map_err(cannot("raise the limit on open files"))
}

pub(super) fn enter_new_user_namespace() -> Result<()> {
    let explain = |missing: Vec<Missing>| {
        let needs: Vec<String> = missing.iter().map(Missing::to_string).collect();
        Error::failed(format!("real nodes need {}", needs.join(" and ")))
    };
    IdMaps::for_this_user().map_err(explain)?.enter()
}

/// Without subordinate ids it maps only the user's own, so that all that is missing shows at once.
fn trial() -> Result<()> {
    let user = nix::unistd::geteuid();
    match IdMaps::for_this_user() {
        Ok(maps) => maps.enter()?,
        Err(_) => {
            unshare(CloneFlags::CLONE_NEWUSER).map_err(cannot("make a user namespace"))?;
            fs::write("/proc/self/uid_map", format!("0 {user} 1")).map_err(cannot("map user ids"))?;
        }
    }
    let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    unshare(namespaces).map_err(cannot("make namespaces"))?;
    let init = Task::TrialInit.command(own_program()).output().map_err(cannot("start a process"))?;
    if init.status.success() {
        Ok(())
    } else {
        Err(Error::failed(String::from_utf8_lossy(&init.stderr).trim()))
    }
}

fn trial_init() -> Result<()> {
    if std::process::id() != 1 {
        return Err(Error::input("this is not a new PID namespace"));
    }
    node::root::mount_new("proc", Path::new("/proc"), "")?;
    node::root::mount_new("sysfs", Path::new("/sys"), "")
}

fn wipe(folder: &Path) -> Result<()> {
    enter_new_user_namespace()?;
    files::remove_dir_if_present(folder)
}
