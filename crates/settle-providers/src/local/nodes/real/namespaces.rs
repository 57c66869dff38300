//! Helpers for the processes that join a cluster's Linux namespaces.

use std::{fs::File, path::PathBuf};

use nix::{
    sched::{CloneFlags, setns},
    sys::resource::{Resource, getrlimit, setrlimit},
};
use settle_core::Result;
use settle_io::files;

use super::error::cannot;

/// An open handle on a namespace of a running process, through which another process can join it.
pub(super) struct Namespace(File);

impl Namespace {
    /// Opens a namespace of the process `pid`. `kind` is a name in `/proc/PID/ns`, such as `net`.
    pub(super) fn of(pid: u32, kind: &str) -> Result<Self> {
        let path = PathBuf::from(format!("/proc/{pid}/ns/{kind}"));
        File::open(&path).map(Self).map_err(files::cannot("open", &path))
    }

    /// Returns a path by which other processes can open this namespace, for as long as this handle exists.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&self.0))
    }

    /// Moves the calling thread into the namespace.
    pub(super) fn join(&self) -> Result<()> {
        setns(&self.0, CloneFlags::empty()).map_err(cannot("join the cluster's namespaces"))
    }
}

/// Raises this process's limit on open files as far as it may. Every connection and every container takes
/// descriptors, and the usual soft limit is only 1024.
pub(super) fn raise_file_limit() -> Result<()> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard_limit)| setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit))
        .map_err(cannot("raise the limit on open files"))
}
