//! One real node: containerd, kube-proxy and a kubelet, in namespaces of their own.
//!
//! Three processes of Settle stand above them. The launcher makes the namespaces. The init is PID 1 in them: it
//! builds the node's root filesystem, and when it ends the kernel ends every container. The [`agent`] runs the
//! node's programs, and takes requests from `settle up`.

pub(super) mod agent;
mod config;
pub(super) mod nft;
pub(super) mod root;
pub(super) mod runc;

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::Stdio,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::wait::wait,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Error, Result};
use settle_io::{files, process::Process};

use super::{
    addresses::Slot,
    cannot,
    internal::{self, Task},
    machine::cgroups::Cgroups,
    network::Router,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) slot: Slot,
    pub(super) router: Router,
    pub(super) cgroups: Cgroups,
}

/// What the node's files in `run/` are called.
pub(super) fn file_stem(name: &str) -> String {
    format!("node-{name}")
}

/// The node's root filesystem, within the cluster's folder.
pub(super) fn disk(name: &str) -> PathBuf {
    Path::new("nodes").join(name)
}

/// The file that records the node's init, which outlives its launcher until the last container has gone.
pub(super) fn init_file(name: &str) -> String {
    format!("run/{}.init", file_stem(name))
}

/// The launcher.
pub(super) fn launch(settings: &Settings) -> Result<()> {
    internal::raise_file_limit()?;
    settings.cgroups.join()?;
    let router = settings.router.join_user_namespace()?;
    settings.router.plug_in(&router, settings.slot)?;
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
    // The init waits for a first byte, and ends when the pipe closes. So it never runs unrecorded or orphaned.
    let mut lifeline = init.stdin.take();
    lifeline.iter_mut().try_for_each(|pipe| pipe.write_all(b"\n")).map_err(cannot("start the node"))?;
    let status = init.wait().map_err(cannot("wait for the node"))?;
    std::process::exit(status.code().unwrap_or(1))
}

/// The init.
pub(super) fn init(settings: &Settings) -> Result<()> {
    if std::process::id() != 1 {
        return Err(Error::input("this is not a new PID namespace"));
    }
    io::stdin().read_exact(&mut [0]).map_err(cannot("hear from the launcher"))?;
    root::enter(settings)?;
    config::write(settings)?;
    std::thread::spawn(|| {
        let _ended_either_way = io::copy(&mut io::stdin(), &mut io::sink());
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
