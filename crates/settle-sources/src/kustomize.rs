//! Builds kustomizations with the real `kustomize`.

use std::path::{Path, PathBuf};

use settle_core::{Error, Result, event::Reporter};
use settle_io::{
    tools::{Toolbox, pins},
    web,
};
use tokio::process::Command;

use crate::{file, manifest_file::ManifestFile, program};

/// Builds the kustomization at `path`, which is a URL or a folder relative to `base`.
pub(crate) async fn build(
    path: &Path,
    base: &Path,
    tools: Option<&Toolbox>,
    reporter: &Reporter,
) -> Result<ManifestFile> {
    let url = path.to_str().filter(|url| url.contains("://") || url.starts_with("git@"));
    let target = match url {
        Some(url) if web::has_password(url) => {
            return Err(Error::input("the kustomization's URL holds a password").hint("let git keep it"));
        }
        Some(url) => PathBuf::from(url),
        None => file::resolve(base, path),
    };
    let name = target.display().to_string();
    let mut command = build_command(tools, reporter).await?;
    command.arg("--").arg(target);
    let bytes = program::output(&mut command, &format!("kustomize cannot build {name}")).await?;
    Ok(ManifestFile::new(format!("{name} (as built)"), bytes))
}

/// Returns `kustomize build` or `kubectl kustomize`, whichever is in `PATH`. If neither is, it installs kustomize.
async fn build_command(tools: Option<&Toolbox>, reporter: &Reporter) -> Result<Command> {
    let (path, subcommand) = if program::version("kustomize", &["version"]).await.is_some() {
        ("kustomize".into(), "build")
    } else if program::version("kubectl", &["version", "--client"]).await.is_some() {
        ("kubectl".into(), "kustomize")
    } else {
        (program::install(&pins::KUSTOMIZE, "install kubectl or kustomize", tools, reporter).await?, "build")
    };
    let mut command = program::command(path);
    command.arg(subcommand);
    Ok(command)
}
