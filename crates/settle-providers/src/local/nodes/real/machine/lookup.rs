//! Looks for installed programs.

use std::{
    env,
    path::{Path, PathBuf},
};

/// The folders in which a distribution keeps its programs.
const SYSTEM_FOLDERS: [&str; 4] = ["usr/bin", "usr/sbin", "bin", "sbin"];

/// Looks for a program on `PATH` and then in the system's folders, since an ordinary user's `PATH` lacks
/// `sbin`.
pub(super) fn find(file: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(file));
    candidates.find(|file| file.is_absolute() && file.is_file()).or_else(|| find_under(Path::new("/"), file))
}

/// Looks for a program in the system's folders below `root`.
pub(super) fn find_under(root: &Path, file: &str) -> Option<PathBuf> {
    SYSTEM_FOLDERS.iter().map(|folder| root.join(folder).join(file)).find(|file| file.is_file())
}
