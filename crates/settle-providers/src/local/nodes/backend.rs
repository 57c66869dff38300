//! The trait behind which real and simulated nodes look the same to the local provider.

use std::{collections::BTreeMap, path::PathBuf};

use async_trait::async_trait;
use serde_json::Value;
use settle_core::{Result, lifecycle::Version};
use settle_io::process::Process;
use settle_kube::Client;

use crate::local::{
    binaries::BinarySource, command_line::NodeRequirements, control_plane::ControlPlane,
    supervisor::Supervisor,
};

/// How nodes are stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopMode {
    /// Containers get SIGTERM and some time to end, before the nodes are killed.
    Graceful,
    /// The nodes are killed at once.
    Kill,
}

/// Whatever stands behind the Node objects of a local cluster. The provider writes those objects, and the
/// backend makes its nodes follow them.
///
/// The default methods suit a backend that has no processes or files of its own.
#[async_trait]
pub(crate) trait NodeBackend: Send + Sync {
    /// Returns how the control plane has to be set up for these nodes.
    fn requirements(&self) -> NodeRequirements;

    /// Returns the fields that this kind of node needs on a new Node object. `existing` holds the Nodes of
    /// all pools, and `index` counts the ones that are being created together.
    fn new_node_fields(&self, existing: &[Value], index: usize) -> Value;

    /// Begins an observation, by reading what the backend has stored about its nodes. Returns the processes
    /// that are recorded there, whether or not they still run.
    fn reload(&mut self) -> Result<Vec<Process>> {
        Ok(Vec::new())
    }

    /// Returns, for each of the backend's settings in the cluster file, whether the cluster had it at the
    /// last [`Self::reload`]. `is_writing` is false for a status check.
    fn compare_settings(&self, _is_writing: bool) -> Result<BTreeMap<&'static str, bool>> {
        Ok(BTreeMap::new())
    }

    /// Has the supervisor report a fault if one of the processes from the last [`Self::reload`] stops.
    fn watch_processes(&self, _supervisor: &mut Supervisor) {}

    /// Returns the names of the processes that all nodes need and that [`Self::start`] has to start.
    fn stopped_processes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the process names of the nodes that have to be started or stopped to match these Node objects.
    fn out_of_sync(&self, _nodes: &[Value]) -> Vec<String> {
        Vec::new()
    }

    /// Downloads the programs that nodes of this version need, or fails if the machine cannot run them.
    async fn fetch_programs(&mut self, _binaries: &BinarySource, _version: Version) -> Result<()> {
        Ok(())
    }

    /// Does what [`Self::fetch_programs`] does, and also stores the file's settings for the nodes. It starts
    /// nothing, and bad input changes nothing.
    async fn prepare(&mut self, _binaries: &BinarySource, _version: Version) -> Result<()> {
        Ok(())
    }

    /// Starts everything that the nodes need, and then the nodes. It must follow [`Self::prepare`], and the
    /// control plane must be running.
    async fn start(&self, _binaries: &BinarySource, _plane: &mut ControlPlane) -> Result<()> {
        Ok(())
    }

    /// Makes the nodes follow their Node objects after those have changed. It must follow
    /// [`Self::fetch_programs`].
    async fn sync(
        &self,
        _binaries: &BinarySource,
        _client: &Client,
        _supervisor: &mut Supervisor,
    ) -> Result<()> {
        Ok(())
    }

    /// Tells the backend that a Node is about to be deleted, so that the end of its processes is not taken
    /// for a fault.
    fn expect_removal(&self, _node: &str, _supervisor: &mut Supervisor) {}

    /// Tells the user where each published port leads.
    async fn announce_ports(&self, _client: &Client) -> Result<()> {
        Ok(())
    }

    /// Makes the images in these archives available to pods.
    async fn load_images(&self, archives: &[PathBuf], plane: &mut ControlPlane) -> Result<()>;

    /// Stops all the backend's processes, and keeps its files.
    async fn stop(&self, _mode: StopMode, _supervisor: &mut Supervisor) -> Result<()> {
        Ok(())
    }

    /// Deletes the files that containers have written. The nodes must be stopped.
    async fn delete_data(&self) -> Result<()> {
        Ok(())
    }
}
