//! Finds the repository that the tests were built from.

use std::path::Path;

/// Returns the root folder of the Cargo workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}
