//! A temporary folder for what is unpacked, and for the files that other programs are given.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use settle_core::{Error, Result};
use settle_io::files::cannot;
use tempfile::TempDir;

/// A folder that only its owner can enter. It is deleted when it is dropped.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        folder.map(Self).map_err(|error| Error::failed(format!("cannot make a temporary folder: {error}")))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file, with any folders that its name has, and returns its path.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        let write = || -> io::Result<()> {
            fs::create_dir_all(path.parent().unwrap_or(self.path()))?;
            fs::write(&path, contents)
        };
        write().map_err(cannot("write", &path))?;
        Ok(path)
    }
}
