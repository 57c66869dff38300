//! Unpacks Debian or Ubuntu packages into the cache, without root and without installing them.
//!
//! apt does the downloading, pointed at folders of Settle's. So it uses the machine's sources, keys and
//! proxy, checks every signature, and fetches only those dependencies that the machine lacks.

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

use super::lookup;
use crate::local::nodes::real::error::cannot;

/// Returns true if the machine has the programs that [`unpack`] needs.
pub(super) fn is_available() -> bool {
    ["apt-get", "dpkg-deb"].iter().all(|program| lookup::find(program).is_some())
}

/// Unpacks `packages` into the cache unless they are there, and returns the folder that holds their files.
/// The folder appears only once it is complete.
pub(super) async fn unpack(packages: &[&str], cache: &Path, reporter: &Reporter) -> Result<PathBuf> {
    // The release is part of the key, because another release of the distribution has other libraries.
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let key = hex::encode(Sha256::digest(format!("{packages:?} {release}")));
    let folder = cache.join("tools").join(format!("system-{}", &key[..8]));
    if folder.exists() {
        return Ok(folder);
    }
    let names = packages.join(", ");
    let on_wait = || reporter.note(format!("waiting for another run to fetch {names}"));
    let _lock = files::lock(&folder.with_added_extension("lock"), on_wait).await?;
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

/// Downloads and extracts `packages` under `scratch`, and returns the folder with the extracted files.
async fn fetch(packages: &[&str], scratch: &Path) -> Result<PathBuf> {
    let archives = scratch.join("archives");
    let root = scratch.join("root");
    let settings = scratch.join("apt.conf");
    for folder in [&scratch.join("lists/partial"), &archives.join("partial"), &root] {
        files::create_private_dir(folder)?;
    }
    // The machine's hooks are cleared, since they would clean or change the machine's own folders.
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
    // One broken source fails the whole update but may not matter, so that error counts only if the download
    // fails too.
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

/// Runs a program, and fails with the last line of its errors if it does not succeed.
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
