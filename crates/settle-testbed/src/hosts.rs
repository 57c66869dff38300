//! A sandbox that can reach hosts named `h1` and up over SSH, through its `ssh_config`.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use crate::{Outcome, Sandbox, lab::Lab, skip, tools};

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
    /// The cluster that [`Sandbox::kubectl`] talks to.
    pub const CLUSTER: &str = "metal";

    /// `None` means that the test is skipped.
    pub fn start(settle: &str, count: u8, has_kubernetes: bool) -> Option<Self> {
        let programs = || {
            [tools::ETCD, tools::SERVER, tools::OLD_SERVER, tools::NODE, tools::OLD_NODE]
                .into_iter()
                .filter(|_| has_kubernetes)
                .map(|package| tools::install(&package).into())
        };
        let lab = Lab::run("hosts.sh", || [count.to_string().into()].into_iter().chain(programs()).collect())
            .map_or_else(|reason| skip(&reason), Some)?;
        let mut sandbox = Sandbox::new(settle);
        (sandbox.wrapper, sandbox.kubeconfig) =
            (lab.wrapper(), sandbox.state_dir(Self::CLUSTER).join("kubeconfig"));
        fs::copy(lab.path("ssh_config"), sandbox.path("ssh_config")).unwrap();
        Some(Self { sandbox, lab })
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.lab.path("known_hosts")
    }

    pub fn try_on(&self, host: &str, script: &str) -> Outcome {
        Outcome::of(self.program(Path::new("ssh"), &format!("-F ssh_config {host}")).arg(script))
    }

    /// Runs a script there as root, which must succeed.
    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> String {
        self.try_on(host, script).exits(0).stdout
    }
}
