//! A file that `helm` can open by a path. On Linux it is never on a disk.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use settle_core::{Error, Result};

/// Only processes of the same user can open it, and it is gone once it is dropped.
pub(super) struct MemoryFile {
    pub(super) path: PathBuf,
    _file: Box<dyn Write + Send + Sync>,
}

impl MemoryFile {
    pub(super) fn new(contents: &str) -> Result<Self> {
        let fill = || -> io::Result<Self> {
            let (path, mut file) = create()?;
            file.write_all(contents.as_bytes())?;
            Ok(Self { path, _file: Box::new(file) })
        };
        fill().map_err(|error| Error::failed(format!("cannot hand a chart's values to helm: {error}")))
    }
}

/// This file is also gone if Settle is killed.
#[cfg(target_os = "linux")]
fn create() -> io::Result<(PathBuf, std::fs::File)> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    let file = memfd_create("values", MemfdFlags::CLOEXEC)?;
    Ok((std::fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string()), file.into()))
}

/// Other systems have no file in memory that a second process can open.
#[cfg(not(target_os = "linux"))]
fn create() -> io::Result<(PathBuf, tempfile::NamedTempFile)> {
    let file = tempfile::NamedTempFile::new()?;
    Ok((file.path().into(), file))
}
