//! Checks that a cluster can have real nodes here, and downloads the programs that they run.

use settle_core::{Result, lifecycle::Version};
use settle_io::tools::{Package, pins};

use super::{addresses::MAX_NODES, cluster::RealNodes, machine, machine::Missing};
use crate::local::binaries::BinarySource;

/// The pinned packages that every cluster with real nodes needs, whatever its version of Kubernetes.
pub const SHARED_PACKAGES: [Package; 5] =
    [pins::RUNC, pins::LIBSECCOMP, pins::CNI_PLUGINS, pins::COREDNS, pins::PASTA];

impl RealNodes {
    /// Returns everything that keeps this cluster from having real nodes on this machine. It may download
    /// programs, but starts no node.
    pub(crate) async fn missing(&mut self, binaries: &BinarySource, version: Version) -> Vec<Missing> {
        let mut missing = beyond_limits(binaries, version, self.wanted_nodes.len());
        if self.system.is_none() {
            match machine::check(&self.settle, &self.tools, &self.reporter).await {
                Ok(programs) => self.system = Some(programs),
                Err(more) => missing.extend(more),
            }
        }
        missing
    }

    /// Fails if the file asks for more than real nodes can give on any machine.
    pub(crate) fn check_limits(&self, binaries: &BinarySource, version: Version) -> Result<()> {
        let beyond_limits = beyond_limits(binaries, version, self.wanted_nodes.len());
        if beyond_limits.is_empty() { Ok(()) } else { Err(Missing::refusal(&beyond_limits)) }
    }

    /// Fills in `self.programs`, downloading those that are missing, and also downloads the kubelet of this
    /// version. It fails if the machine cannot have real nodes.
    pub(super) async fn provide_programs(&mut self, binaries: &BinarySource, version: Version) -> Result<()> {
        let missing = self.missing(binaries, version).await;
        let system = match &self.system {
            Some(system) if missing.is_empty() => system.clone(),
            _ => return Err(Missing::refusal(&missing)),
        };
        let (programs, _) = futures::try_join!(
            system.with(&SHARED_PACKAGES, &self.tools, &self.reporter),
            binaries.provide_kubelet(version, &self.tools, &self.reporter),
        )?;
        self.programs = programs;
        Ok(())
    }
}

/// Returns what the file asks for that real nodes cannot give on any machine. `count` is its number of nodes.
fn beyond_limits(binaries: &BinarySource, version: Version, count: usize) -> Vec<Missing> {
    let mut missing = Vec::new();
    if count > MAX_NODES {
        missing.push(Missing::new(
            format!("pools of at most {MAX_NODES} nodes in all"),
            format!("the file has {count}"),
        ));
    }
    if !binaries.has_kubelet(version) {
        let remedy =
            "choose another patch version, or put kubelet and kube-proxy in `provider.local.binaries`";
        missing.push(Missing::new(format!("a kubelet of version {version}"), remedy));
    }
    missing
}
