//! A sandbox that can reach hosts named `h1` and up over SSH, through its `ssh_config`.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use crate::{Outcome, Sandbox, lab::Lab, skip, tools};

/// A [`Sandbox`] together with the simulated hosts that its commands can reach over SSH.
pub struct Hosts {
    sandbox: Sandbox,
    lab: Lab,
}

impl Deref for Hosts {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Hosts {
    /// The name of the cluster that [`Sandbox::kubectl`] talks to.
    pub const CLUSTER: &str = "metal";

    /// Starts `count` hosts. If `has_kubernetes` is true, the programs of two versions of Kubernetes are
    /// available on them. Returns `None` if the test has to be skipped.
    pub fn start(settle: &str, count: u8, has_kubernetes: bool) -> Option<Self> {
        let arguments = || {
            let mut arguments = vec![count.to_string().into()];
            if has_kubernetes {
                for package in [tools::ETCD, tools::SERVER, tools::OLD_SERVER, tools::NODE, tools::OLD_NODE] {
                    arguments.push(tools::install(&package).into());
                }
            }
            arguments
        };
        let lab = match Lab::run("hosts.sh", arguments) {
            Ok(lab) => lab,
            Err(reason) => return skip(&reason),
        };
        let mut sandbox = Sandbox::new(settle);
        sandbox.wrapper = lab.wrapper();
        sandbox.kubeconfig = sandbox.state_dir(Self::CLUSTER).join("kubeconfig");
        fs::copy(lab.path("ssh_config"), sandbox.path("ssh_config")).unwrap();
        Some(Self { sandbox, lab })
    }

    /// Returns the path of the file that holds the hosts' keys.
    pub fn known_hosts(&self) -> PathBuf {
        self.lab.path("known_hosts")
    }

    /// Runs a script on `host` as root, and returns its outcome whether or not it succeeds.
    pub fn try_on(&self, host: &str, script: &str) -> Outcome {
        Outcome::of(self.program(Path::new("ssh"), &format!("-F ssh_config {host}")).arg(script))
    }

    /// Runs a script on `host` as root, and returns its output. The test fails if the script does.
    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> String {
        self.try_on(host, script).exits(0).stdout
    }
}
