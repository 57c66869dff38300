//! Keeps downloaded manifests and charts for later runs.

use std::path::Path;

use settle_io::files;

/// Writes `bytes` to a private file in the cache. A failure is ignored, since they can be downloaded again.
pub(crate) fn store(path: &Path, bytes: &[u8]) {
    if let Some(folder) = path.parent() {
        let _ = files::create_private_dir(folder).and_then(|()| files::write_private(path, bytes));
    }
}
