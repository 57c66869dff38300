//! Reads the cluster file of a request, and fills in its variables.

use std::path::Path;

use parking_lot::Mutex;
use settle_core::{Result, cluster_file::ClusterFile};
use settle_sources::ManifestFile;

use crate::request::Converge;

/// Reads and checks the request's cluster file, or its Cluster resource if it has one.
pub(crate) fn read_file(request: &Converge) -> Result<ClusterFile> {
    let Some(resource) = &request.resource else {
        let source = settle_sources::read_file(&request.file)
            .map_err(|error| error.hint("name a cluster file with -f"))?;
        return parse_file(request, &source);
    };
    let file = ClusterFile::parse(&request.file.to_string_lossy(), resource.document.as_bytes(), None)?;
    file.check_confined()?;
    Ok(file)
}

/// Parses and checks a cluster file that has already been read.
pub(crate) fn parse_file(request: &Converge, source: &ManifestFile) -> Result<ClusterFile> {
    // The values that were used are remembered, because they may be secrets that must be masked later.
    let used_values = Mutex::new(Vec::new());
    let look_up =
        |name: &str| variable(request, name).inspect(|value| used_values.lock().push(value.clone()));
    let mut file = ClusterFile::parse(&source.name, &source.bytes, Some(&look_up))?;
    file.variables = used_values.into_inner();
    file.check_unconfined()?;
    Ok(file)
}

/// Returns the folder that relative paths in the request's cluster file start from.
pub(crate) fn folder_of(request: &Converge) -> &Path {
    request.file.parent().unwrap_or(Path::new(""))
}

/// Returns the value of a variable, from the request or else from the environment.
pub(super) fn variable(request: &Converge, name: &str) -> Option<String> {
    request.variables.get(name).cloned().or_else(|| (request.environment)(name))
}
