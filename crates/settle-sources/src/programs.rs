//! Finding and running `helm` and `kustomize`.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use settle_core::{Error, Result};
use settle_io::{
    tools::{Package, pins},
    web,
};
use tokio::process::Command;

use crate::{Loader, MAX_FILE, ManifestFile, tidy};

const MAX_LINES: usize = 30;

pub(crate) fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// What it prints. If it fails, the error has its own words, after `failure`.
pub(crate) async fn output(command: &mut Command, failure: &str) -> Result<Vec<u8>> {
    let output = command.output().await.map_err(|error| Error::input(format!("{failure}: {error}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let lines =
            complaint.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("Use --debug flag"));
        return Err(Error::input(failure).details(lines.take(MAX_LINES).map(|line| format!("| {line}"))));
    }
    if output.stdout.len() as u64 > MAX_FILE {
        return Err(Error::input(format!("{failure}: its output is larger than {} MiB", MAX_FILE >> 20)));
    }
    Ok(output.stdout)
}

/// What a program in `PATH` says of its version, if there is one.
async fn version(program: &str, arguments: &[&str]) -> Option<String> {
    output(command(program).args(arguments), "")
        .await
        .ok()
        .map(|text| String::from_utf8_lossy(&text).into_owned())
}

impl Loader<'_> {
    async fn fetch(self, package: &Package, advice: &str) -> Result<PathBuf> {
        let program = package.programs[0];
        let missing = || {
            Error::input(format!("there is no `{program}` that Settle can use, and it cannot be fetched"))
                .hint(advice)
        };
        let folder = self.tools.ok_or_else(missing)?.install(package, self.reporter).await;
        Ok(folder.map_err(|error| missing().details([error.message]))?.join(program))
    }

    /// Helm 3.13 or a later 3. Helm 4 is the last resort: see [`pins::HELM`].
    pub(crate) async fn helm(self) -> Result<PathBuf> {
        let version = version("helm", &["version", "--short"]).await.unwrap_or_default();
        let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
        let advice = "install Helm 3.13 or later, as https://helm.sh/docs/intro/install/ shows";
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(3), Some(13..)) => Ok("helm".into()),
            (Some(4..), _) => Ok(self.fetch(&pins::HELM, advice).await.unwrap_or_else(|_| "helm".into())),
            _ => self.fetch(&pins::HELM, advice).await,
        }
    }

    pub(crate) async fn kustomize(self, place: &Path) -> Result<ManifestFile> {
        let (target, name) = match place.to_str().filter(|url| url.contains("://") || url.starts_with("git@"))
        {
            Some(url) if web::has_password(url) => {
                return Err(Error::input("the kustomization's URL holds a password").hint("let git keep it"));
            }
            Some(url) => (url.into(), url.into()),
            None => (tidy(&self.base.join(place)), tidy(&self.base.join(place)).display().to_string()),
        };
        let (program, verb) = if version("kustomize", &["version"]).await.is_some() {
            ("kustomize".into(), "build")
        } else if version("kubectl", &["version", "--client"]).await.is_some() {
            ("kubectl".into(), "kustomize")
        } else {
            (self.fetch(&pins::KUSTOMIZE, "install kubectl or kustomize").await?, "build")
        };
        let bytes = output(
            command(program).args([verb, "--"]).arg(target),
            &format!("kustomize cannot build {name}"),
        )
        .await?;
        Ok(ManifestFile { name: format!("{name} (as built)"), bytes })
    }
}
