//! The jobs for which Settle starts its own program again, and their command lines.

use std::{
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
};

use settle_core::Result;

/// The first argument of `settle` in all these processes.
pub const COMMAND: &str = "local-process";

/// A job for which Settle starts a new process of its own program.
#[derive(Debug, Clone, Copy)]
pub(super) enum Task {
    /// Creates the namespaces that a node needs, to find out whether the machine allows that.
    Trial,
    /// The second half of the trial, which mounts `/proc` and `/sys` inside the new namespaces.
    TrialInit,
    /// Removes a folder, whichever of the user's subordinate ids own its files.
    Wipe,
    /// Creates the cluster's user and network namespaces, and keeps them alive.
    Network,
    /// Carries traffic between the machine and the cluster's network.
    Gateway,
    /// Joins the cluster's network and becomes CoreDNS.
    Dns,
    /// Creates the namespaces of one node, and starts its init in them.
    Node,
    /// Runs as PID 1 of a node.
    NodeInit,
    /// Runs a node's containerd, kube-proxy and kubelet.
    NodeAgent,
    /// Wraps `nft` inside a node.
    Nft,
    /// Wraps `runc` inside a node that has no cgroups.
    Runc,
}

impl Task {
    pub(super) const ALL: [Self; 11] = [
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

    /// Returns the argument that selects the task.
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

    /// Returns the program and arguments that run the task, where `settle` is the path of Settle's program.
    pub(super) fn command_line(self, settle: &Path) -> Vec<OsString> {
        vec![settle.into(), COMMAND.into(), self.name().into()]
    }

    pub(super) fn command(self, settle: &Path) -> Command {
        let mut command = Command::new(settle);
        command.args([COMMAND, self.name()]);
        command
    }

    /// Runs the task and waits for it. If it fails, the error is what it printed, for the caller to put into
    /// its own message.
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
