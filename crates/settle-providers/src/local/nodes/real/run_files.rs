//! The files and sockets in a cluster's `run` folder, through which `settle up` and the processes that it
//! starts talk to each other.
//!
//! All paths are relative to the cluster's folder, which is the working directory of those processes.

use std::{
    fs,
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use settle_core::Result;
use settle_io::files;
use tokio::net::UnixStream;

use super::error::cannot;

/// The kubeconfig for processes on the cluster's network, which reach the API server through the gateway.
pub(super) const INNER_KUBECONFIG: &str = "run/kubeconfig";
/// The socket of the gateway's HTTP CONNECT proxy, through which the API server calls kubelets, webhooks,
/// APIServices and proxied Services. Only the cluster's owner can enter its folder.
pub(super) const TUNNEL_SOCKET: &str = "run/tunnel.sock";

/// Returns the path of the file from which the process `name` reads its settings.
pub(super) fn settings_file(name: &str) -> String {
    format!("run/{name}.json")
}

/// Reads the settings that `settle up` has left for the process `name`.
pub(super) fn read_settings<T: DeserializeOwned>(name: &str) -> Result<T> {
    read_json(Path::new(&settings_file(name)))
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(files::cannot("read", path))?;
    serde_json::from_slice(&bytes).map_err(cannot(format!("read {}", path.display())))
}

/// Returns the path of the file that the daemon `name` creates once it serves.
pub(super) fn ready_file(name: &str) -> String {
    format!("run/{name}.ready")
}

/// Creates the [`ready_file`] of the daemon `name`, for which `settle up` is waiting.
pub(super) fn announce_ready(name: &str) -> Result<()> {
    let path = PathBuf::from(ready_file(name));
    fs::write(&path, "").map_err(files::cannot("write", &path))
}

/// Connects to a Unix socket in `folder`. It goes through a descriptor of the folder, because the full path
/// may be longer than a socket's address can be.
pub(super) async fn connect_within(folder: &Path, socket: &str) -> io::Result<UnixStream> {
    let folder = File::open(folder)?;
    UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd())).await
}
