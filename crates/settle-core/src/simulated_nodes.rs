//! How a local cluster whose nodes are simulated can be recognised from the outside.

/// Every simulated node has this label.
pub const SIMULATED_LABEL: &str = "kubesettle.dev/simulated";

/// The API server of a simulated cluster dials pods through a socket path that contains this text. It therefore appears
/// in the error of every call that the API server makes to a pod or a node.
pub const NO_CONTAINERS: &str = "simulated-nodes-run-no-containers";

/// Returns true if this message from the API server says that it could not call a pod because nodes are simulated.
pub fn is_call_to_simulated_pod(message: &str) -> bool {
    message.contains(NO_CONTAINERS)
}
