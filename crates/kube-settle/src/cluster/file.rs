//! Reads the cluster file of a request, for its environment and with its variables filled in.

use std::{collections::BTreeSet, io, path::Path};

use parking_lot::Mutex;
use settle_core::{
    Error, Result,
    cluster_file::{ClusterFile, OuterVariables, OwnVariables},
    event::Reporter,
    text::did_you_mean,
};
use settle_providers::aks;
use settle_sources::ManifestFile;

use crate::request::Converge;

/// Reads and checks the request's cluster file, or its Cluster resource if it has one.
pub(crate) fn read_file(request: &Converge, reporter: &Reporter) -> Result<ClusterFile> {
    let Some(resource) = &request.resource else {
        return parse_file(request, &read_text(request)?, reporter);
    };
    let file = ClusterFile::parse_resource(&request.file.to_string_lossy(), resource.document.as_bytes())?;
    file.check_confined()?;
    Ok(file)
}

/// Reads the request's cluster file, which is standard input if its name is `-`.
pub(crate) fn read_text(request: &Converge) -> Result<ManifestFile> {
    if request.file != Path::new("-") {
        return settle_sources::read_file(&request.file)
            .map_err(|error| error.hint("name a cluster file with -f"));
    }
    let bytes = settle_sources::read_bounded(io::stdin());
    let bytes = bytes.map_err(|error| Error::input(format!("cannot read standard input: {error}")))?;
    Ok(ManifestFile::new("<stdin>", bytes))
}

/// Parses and checks a cluster file that has already been read.
pub(crate) fn parse_file(
    request: &Converge,
    source: &ManifestFile,
    reporter: &Reporter,
) -> Result<ClusterFile> {
    let variables = Variables::new(request, reporter);
    let outer =
        OuterVariables { given: &|name| variables.given(name), ambient: &|name| variables.ambient(name) };
    let mut file = ClusterFile::parse(&source.name, &source.bytes, outer, request.environment.as_deref())?;
    file.variables = variables.values.into_inner();
    file.variable_names = variables.names.into_inner();
    file.check_unconfined()?;
    Ok(file)
}

/// Returns the folder that relative paths in the request's cluster file start from.
pub(crate) fn folder_of(request: &Converge) -> &Path {
    request.file.parent().unwrap_or(Path::new(""))
}

/// Returns the value of a variable, from the request or else from the process's environment.
pub(super) fn variable(request: &Converge, name: &str) -> Option<String> {
    request.variables.get(name).cloned().or_else(|| (request.ambient_variable)(name))
}

/// Looks up the variables that come from outside the file, and remembers which were asked for. Their values may be secrets,
/// so the reporter is told to hide them.
pub(super) struct Variables<'a> {
    request: &'a Converge,
    reporter: &'a Reporter,
    names: Mutex<BTreeSet<String>>,
    values: Mutex<Vec<String>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(request: &'a Converge, reporter: &'a Reporter) -> Self {
        Self { request, reporter, names: Mutex::default(), values: Mutex::default() }
    }

    /// Returns the value of a variable in an addon's own files.
    pub(super) fn look_up(&self, name: &str, own: &OwnVariables) -> Option<String> {
        own.look_up(
            name,
            OuterVariables { given: &|name| self.given(name), ambient: &|name| self.ambient(name) },
        )
    }

    /// Warns of each `--set` that neither the file nor anything which was read since has asked for.
    pub(super) fn warn_of_unused(self, file: &ClusterFile) {
        let mut used = self.names.into_inner();
        used.extend(file.variable_names.iter().cloned());
        let is_unused = |name: &&String| !used.contains(*name) && !aks::VARIABLES.contains(&name.as_str());
        for name in self.request.variables.keys().filter(is_unused) {
            let advice = did_you_mean(name, used.iter().map(String::as_str))
                .unwrap_or_else(|| "an addon's own files take variables only with `substitute: true`".into());
            self.reporter.warn(format!("nothing uses --set {name}; {advice}"));
        }
    }

    fn given(&self, name: &str) -> Option<String> {
        self.names.lock().insert(name.into());
        self.request.variables.get(name).cloned().inspect(|value| self.hide(name, value))
    }

    fn ambient(&self, name: &str) -> Option<String> {
        (self.request.ambient_variable)(name).inspect(|value| self.hide(name, value))
    }

    fn hide(&self, name: &str, value: &str) {
        self.reporter.hide_variable(name, value);
        self.values.lock().push(value.into());
    }
}
