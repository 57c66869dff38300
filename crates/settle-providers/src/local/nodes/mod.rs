//! The two kinds of nodes that a local cluster can have, and the choice between them.
//!
//! [`real`] nodes run containers, and [`simulated`] nodes only report that they do. Both implement
//! `NodeBackend`.

mod backend;
mod kind;
pub mod real;
pub mod simulated;

use std::path::Path;

use settle_core::{
    Result,
    cluster_file::{ClusterFile, LocalSpec},
    event::Reporter,
    lifecycle::Version,
};

pub(super) use self::backend::StopMode;
use self::{
    backend::NodeBackend,
    kind::{KindChoice, NodeKind},
    real::RealNodes,
    simulated::SimulatedNodes,
};
use super::binaries::BinarySource;
use crate::provider::ProviderContext;

/// The nodes of one local cluster. It knows which kind the cluster has, and hands out the backend for that
/// kind.
pub(super) struct Nodes {
    choice: KindChoice,
    /// The kind that [`Self::choose`] last decided on. It matters only until the cluster has been created.
    chosen: NodeKind,
    real: RealNodes,
    simulated: SimulatedNodes,
}

impl Nodes {
    /// Takes the settings from the cluster file, without looking at the machine. Relative paths in `spec`
    /// start at `folder`.
    pub(super) fn new(
        file: &ClusterFile,
        spec: &LocalSpec,
        folder: &Path,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Self {
        Self {
            choice: KindChoice::new(file, spec, reporter),
            chosen: NodeKind::Simulated,
            real: RealNodes::new(file, spec, folder, context, reporter),
            simulated: SimulatedNodes::new(&file.name),
        }
    }

    /// Returns true if the cluster has been created with real nodes. It checks the disk each time, since
    /// another run may be creating the cluster.
    pub(super) fn are_real(&self) -> bool {
        self.real.exist()
    }

    /// Returns the backend for the kind of nodes that the cluster has, or that it is about to get.
    pub(super) fn backend(&mut self) -> &mut dyn NodeBackend {
        if self.chosen == NodeKind::Real || self.are_real() { &mut self.real } else { &mut self.simulated }
    }

    /// Decides which kind of nodes the cluster gets, and fails if the file asks for what that kind cannot
    /// give.
    ///
    /// An existing cluster keeps its kind. For a new one, the machine is tested for real nodes only if
    /// `is_writing`, because the test may download programs.
    pub(super) async fn choose(
        &mut self,
        has_control_plane: bool,
        is_writing: bool,
        binaries: &BinarySource,
        version: Version,
    ) -> Result<()> {
        self.chosen = if self.are_real() {
            self.choice.keep(NodeKind::Real)?
        } else if has_control_plane {
            self.choice.keep(NodeKind::Simulated)?
        } else if self.choice.may_be_real {
            self.real.check_archives()?;
            if is_writing {
                self.choice.for_new_cluster(&self.real.missing(binaries, version).await)?
            } else {
                NodeKind::Simulated
            }
        } else {
            NodeKind::Simulated
        };
        if self.chosen == NodeKind::Real {
            self.real.check_limits(binaries, version)?;
            if is_writing {
                self.real.check_ports()?;
            }
        }
        Ok(())
    }
}
