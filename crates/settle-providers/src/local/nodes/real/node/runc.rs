//! A wrapper between containerd and `runc` on a node without cgroups, which removes the cgroup from each
//! container's configuration. containerd 2 has no setting for that, and `runc` fails if it cannot create a
//! cgroup that it is given.

use std::{ffi::OsString, fs, os::unix::process::CommandExt, path::Path, process::Command};

use serde_json::Value;
use settle_core::Result;
use settle_io::files;

use super::root::RUNC_FOLDER;
use crate::local::nodes::real::{error::cannot, run_files};

/// Edits the configuration of the bundle in `arguments`, if there is one, and replaces this process with the
/// real `runc`.
pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    if let Some(bundle) = arguments.iter().skip_while(|argument| *argument != "--bundle").nth(1) {
        let path = Path::new(bundle).join("config.json");
        let mut config: Value = run_files::read_json(&path)?;
        if let Some(linux) = config.get_mut("linux").and_then(Value::as_object_mut) {
            linux.remove("cgroupsPath");
            linux.remove("resources");
        }
        fs::write(&path, config.to_string()).map_err(files::cannot("write", &path))?;
    }
    Err(cannot("run runc")(Command::new(Path::new(RUNC_FOLDER).join("runc")).args(arguments).exec()))
}
