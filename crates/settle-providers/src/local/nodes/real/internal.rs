//! The entry point of the processes that Settle starts for real nodes, as `settle local-process TASK...`.
//!
//! Only a process with one thread can enter a user namespace, so these tasks start before any async runtime
//! does. A task that belongs to a cluster runs in the cluster's folder, and finds its settings in `run/`.

use std::{ffi::OsString, fs, path::Path};

use nix::sched::{CloneFlags, unshare};
use settle_core::{Error, Result};
use settle_io::files;

pub use super::task::COMMAND;
use super::{
    error::cannot,
    gateway,
    machine::ids::{IdMaps, enter_new_user_namespace},
    network, node,
    run_files::read_settings,
    task::Task,
};

/// Runs the task that `arguments` name. The calling process must not have started a thread.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let unknown = || Error::input(format!("`settle {COMMAND}` is run only by the local provider"));
    let (name, arguments) = arguments.split_first().ok_or_else(unknown)?;
    let only_argument = || arguments.first().ok_or_else(unknown);
    let node_settings = || read_settings(&node::file_stem(&only_argument()?.to_string_lossy()));
    match Task::ALL.into_iter().find(|task| name == task.name()).ok_or_else(unknown)? {
        Task::Trial => trial(),
        Task::TrialInit => trial_init(),
        Task::Wipe => wipe(Path::new(only_argument()?)),
        Task::Network => network::hold(&read_settings("network")?),
        Task::Gateway => gateway::run(read_settings("gateway")?),
        Task::Dns => network::become_dns(&read_settings("coredns")?),
        Task::Node => node::launch(&node_settings()?),
        Task::NodeInit => node::init(&node_settings()?),
        Task::NodeAgent => node::agent::run(),
        Task::Nft => node::nft::run(arguments),
        Task::Runc => node::runc::run(arguments),
    }
}

/// Creates every kind of namespace that a node needs. If the user has no subordinate ids, it maps only the
/// user's own id and goes on, so that the user hears of all problems at once.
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
    // This path leads to the running program even if its file has since been replaced.
    let own_program = Path::new("/proc/self/exe");
    let init = Task::TrialInit.command(own_program).output().map_err(cannot("start a process"))?;
    if init.status.success() {
        Ok(())
    } else {
        Err(Error::failed(String::from_utf8_lossy(&init.stderr).trim()))
    }
}

/// Mounts `/proc` and `/sys` as a node's init does, which a container's restrictions may forbid.
fn trial_init() -> Result<()> {
    if std::process::id() != 1 {
        return Err(Error::input("this is not a new PID namespace"));
    }
    node::root::mount_new("proc", Path::new("/proc"), "")?;
    node::root::mount_new("sysfs", Path::new("/sys"), "")
}

/// Removes a folder from within a user namespace that has the user's subordinate ids.
fn wipe(folder: &Path) -> Result<()> {
    enter_new_user_namespace()?;
    files::remove_dir_if_present(folder)
}
