//! Simulated nodes: Node objects for which one process, the [`simulator`], writes the status that a kubelet
//! would. No container runs.

pub mod simulator;
mod status;

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Value, json};
use settle_core::{
    Error, Result,
    simulated_nodes::{NO_CONTAINERS, SIMULATED_LABEL},
};

use super::{backend::NodeBackend, kind::HOW_TO_CHANGE_KIND};
use crate::local::{command_line::NodeRequirements, component::Component, control_plane::ControlPlane};

/// The backend for simulated nodes. It has little to do, because the simulator runs as a part of the control
/// plane and follows the Node objects by itself.
pub(super) struct SimulatedNodes {
    cluster_name: String,
}

impl SimulatedNodes {
    pub(super) fn new(cluster_name: &str) -> Self {
        Self { cluster_name: cluster_name.into() }
    }
}

#[async_trait]
impl NodeBackend for SimulatedNodes {
    fn requirements(&self) -> NodeRequirements {
        NodeRequirements {
            // This socket cannot exist, so no call to a pod's address leaves the machine, and a call to a
            // webhook fails at once.
            egress_socket: format!("/proc/{NO_CONTAINERS}"),
            api_server_flags: "",
            extra_components: &[Component::Nodes],
        }
    }

    fn new_node_fields(&self, _existing: &[Value], _index: usize) -> Value {
        json!({"metadata": {"labels": {SIMULATED_LABEL: "true"}}})
    }

    async fn load_images(&self, _archives: &[PathBuf], _plane: &mut ControlPlane) -> Result<()> {
        let message = format!("cluster {} has simulated nodes, which use no images", self.cluster_name);
        Err(Error::input(message).hint(HOW_TO_CHANGE_KIND))
    }
}
