//! One real node: containerd, kube-proxy and a kubelet, in namespaces of their own.
//!
//! Three processes of Settle run above them, each started by the one before. The launcher creates the
//! namespaces. The init is PID 1 in them and builds the node's root filesystem; when it ends, the kernel ends
//! every container. The [`agent`] runs the node's programs, and takes requests from `settle up`.

pub(super) mod agent;
mod config;
pub(super) mod nft;
pub(super) mod requests;
pub(super) mod root;
pub(super) mod runc;
mod settings;

use std::{
    io,
    io::{Read, Write},
    path::Path,
    process::Stdio,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::wait::wait,
};
use serde_json::json;
use settle_core::{Error, Result};
use settle_io::{files, process::Process};

pub(super) use self::settings::{Settings, disk, file_stem, init_file};
use super::{error::cannot, machine::cgroups::Cgroups, namespaces, task::Task};

/// Runs a node's launcher, which creates the node's namespaces, starts its init in them, and exits when that
/// does.
pub(super) fn launch(settings: &Settings) -> Result<()> {
    namespaces::raise_file_limit()?;
    settings.cgroups.join()?;
    let router = settings.router.join_user_namespace()?;
    settings.router.attach_node(&router, settings.slot)?;
    if settings.cgroups != Cgroups::None {
        unshare(CloneFlags::CLONE_NEWCGROUP).map_err(cannot("make a cgroup namespace"))?;
        settings.cgroups.make_room_for_pods()?;
    }
    unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)
        .map_err(cannot("make the node's namespaces"))?;
    nix::unistd::sethostname(&settings.name).map_err(cannot("set the node's name"))?;

    let settle = std::env::current_exe().map_err(cannot("find this program"))?;
    let mut command = Task::NodeInit.command(&settle);
    let mut init =
        command.arg(&settings.name).stdin(Stdio::piped()).spawn().map_err(cannot("start the node"))?;
    let process = Process::with_id(init.id().cast_signed());
    files::write_private(Path::new(&init_file(&settings.name)), json!(process).to_string())?;
    // The init waits for a first byte, and exits when the pipe closes. So it never runs before it is
    // recorded, or after this process has died.
    let mut lifeline = init.stdin.take();
    if let Some(pipe) = &mut lifeline {
        pipe.write_all(b"\n").map_err(cannot("start the node"))?;
    }
    let status = init.wait().map_err(cannot("wait for the node"))?;
    std::process::exit(status.code().unwrap_or(1))
}

/// Runs a node's init, which builds the root filesystem, starts the agent and reaps orphans. It exits when
/// the agent or the launcher does.
pub(super) fn init(settings: &Settings) -> Result<()> {
    if std::process::id() != 1 {
        return Err(Error::input("this is not a new PID namespace"));
    }
    io::stdin().read_exact(&mut [0]).map_err(cannot("hear from the launcher"))?;
    root::enter(settings)?;
    config::write(settings)?;
    std::thread::spawn(|| {
        // An error means that the launcher has gone, just as the end of the input does.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    let agent = Task::NodeAgent
        .command(&root::program("settle"))
        .envs(root::environment())
        .stdin(Stdio::null())
        .spawn()
        .map_err(cannot("start the node's agent"))?;
    // containerd's shims are orphans by design, so they end as children of this process.
    loop {
        let ended = wait().map_err(cannot("wait for the node's processes"))?;
        if ended.pid().is_some_and(|pid| pid.as_raw().cast_unsigned() == agent.id()) {
            std::process::exit(1);
        }
    }
}
