//! A file that `helm` can open by a path, and that is never on a disk.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsRawFd,
    path::PathBuf,
};

use rustix::fs::{MemfdFlags, memfd_create};
use settle_core::{Error, Result};

/// Only processes of the same user can open it, and it is gone once it is dropped or Settle is killed.
pub(super) struct MemoryFile {
    pub(super) path: PathBuf,
    _file: File,
}

impl MemoryFile {
    pub(super) fn new(contents: &str) -> Result<Self> {
        let create = || -> io::Result<Self> {
            let mut file = File::from(memfd_create("values", MemfdFlags::CLOEXEC)?);
            file.write_all(contents.as_bytes())?;
            let path = fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string());
            Ok(Self { path, _file: file })
        };
        create().map_err(|error| Error::failed(format!("cannot hold a chart's values in memory: {error}")))
    }
}
