//! Unpacks packages of Debian or Ubuntu into the cache, without root and without installing them.
//!
//! apt does the work with folders of its own, so it uses the machine's sources, keys and proxy, and checks every
//! signature. It fetches only those dependencies that the machine lacks.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use settle_core::{Error, Result, event::Reporter};
use settle_io::files;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::programs;
use crate::local::real::cannot;

pub(super) fn is_available() -> bool {
    ["apt-get", "dpkg-deb"].iter().all(|program| programs::find(program).is_some())
}

/// Returns the folder that holds the packages' files. It appears all at once.
pub(super) async fn unpack(packages: &[&str], cache: &Path, reporter: &Reporter) -> Result<PathBuf> {
    // Another release of the distribution has other libraries.
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let key = hex::encode(Sha256::digest(format!("{packages:?} {release}")));
    let folder = cache.join("tools").join(format!("system-{}", &key[..8]));
    if folder.exists() {
        return Ok(folder);
    }
    let names = packages.join(", ");
    let say = || reporter.note(format!("waiting for another run to fetch {names}"));
    let _lock = files::lock(&folder.with_added_extension("lock"), say).await?;
    if !folder.exists() {
        reporter.note(format!("fetching {names} with apt; nothing is installed"));
        let scratch = folder.with_added_extension("partial");
        files::remove_dir_if_present(&scratch)?;
        let fetched = fetch(packages, &scratch).await;
        let kept =
            fetched.and_then(|root| fs::rename(root, &folder).map_err(files::cannot("create", &folder)));
        files::remove_dir_if_present(&scratch).and(kept)?;
    }
    Ok(folder)
}

async fn fetch(packages: &[&str], scratch: &Path) -> Result<PathBuf> {
    let (archives, root, settings) =
        (scratch.join("archives"), scratch.join("root"), scratch.join("apt.conf"));
    for folder in [&scratch.join("lists/partial"), &archives.join("partial"), &root] {
        files::create_private_dir(folder)?;
    }
    // The machine's hooks would clean or change its own folders.
    let text = format!(
        r#"#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State::Lists "{scratch}/lists";
Dir::State::extended_states "{scratch}/extended_states";
Dir::Cache "{scratch}";
Dir::Cache::Archives "{scratch}/archives";
Dir::Log "{scratch}";
Debug::NoLocking "true";
Acquire::Languages "none";
APT::Install-Recommends "false";
"#,
        scratch = scratch.display()
    );
    files::write_private(&settings, text)?;
    let apt = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.args(["--quiet=2", "--config-file"]).arg(&settings).args(arguments);
        command
    };
    // One broken source among many fails the update, and may not matter.
    let updated = run(&mut apt(&["update"])).await;
    let downloaded = run(apt(&["install", "--yes", "--download-only"]).args(packages)).await;
    downloaded.map_err(|error| updated.err().unwrap_or(error))?;
    for entry in fs::read_dir(&archives).map_err(files::cannot("read", &archives))?.flatten() {
        if entry.path().extension() == Some(OsStr::new("deb")) {
            run(Command::new("dpkg-deb").arg("--extract").arg(entry.path()).arg(&root)).await?;
        }
    }
    Ok(root)
}

async fn run(command: &mut Command) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(cannot(format!("run {name}")))?;
    if output.status.success() {
        return Ok(());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    Err(Error::failed(format!("{name} failed: {}", errors.lines().last().unwrap_or_default())))
}
