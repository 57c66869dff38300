//! Finds the `helm` program and a chart on this machine, and downloads whichever is missing.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use settle_core::{Error, Result, cluster_file::Helm, event::Reporter};
use settle_io::{
    tools::{Toolbox, pins},
    web,
};
use sha2::{Digest, Sha256};

use crate::{cache, file, program};

/// Returns the `helm` in `PATH` if it is 3.13 or a later 3, and otherwise installs the pinned one. Helm 4 is
/// used only if that fails; [`pins::HELM`] says why.
pub(super) async fn helm_program(tools: Option<&Toolbox>, reporter: &Reporter) -> Result<PathBuf> {
    let version = program::version("helm", &["version", "--short"]).await.unwrap_or_default();
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
    let major = numbers.next().flatten();
    let minor = numbers.next().flatten();
    let advice = "install Helm 3.13 or later, as https://helm.sh/docs/intro/install/ shows";
    let install = || program::install(&pins::HELM, advice, tools, reporter);
    match (major, minor) {
        (Some(3), Some(13..)) => Ok("helm".into()),
        (Some(4..), _) => Ok(install().await.unwrap_or_else(|_| "helm".into())),
        _ => install().await,
    }
}

/// Returns the path of the chart's folder or archive. A remote chart is pulled into the empty folder
/// `scratch`, and is cached if its version is exact.
pub(super) async fn chart(
    helm: &Helm,
    base: &Path,
    program: &Path,
    scratch: &Path,
    tools: Option<&Toolbox>,
) -> Result<PathBuf> {
    let Helm { chart, repo, version, .. } = helm;
    let local = file::resolve(base, Path::new(chart));
    if repo.is_none() && (local.exists() || chart.starts_with(['.', '/'])) {
        return local
            .canonicalize()
            .map_err(|error| Error::input(format!("cannot read the chart {}: {error}", local.display())));
    }
    if repo.iter().chain([chart]).any(|url| web::has_password(url)) {
        return Err(Error::input("the chart's URL holds a password")
            .hint("use `helm repo add` and `chart: REPO/NAME`, or `helm registry login`"));
    }

    let name = format!("{}.tgz", hex::encode(Sha256::digest(json!([chart, repo, version]).to_string())));
    let cached = match tools {
        Some(tools) if version.as_deref().is_some_and(is_exact_version) => {
            Some(tools.cache.join("charts").join(name))
        }
        _ => None,
    };
    if let Some(cached) = &cached
        && cached.is_file()
    {
        return Ok(cached.clone());
    }
    let pulled = pull(helm, program, scratch).await?;
    if let Some(cached) = &cached
        && let Ok(archive) = fs::read(&pulled)
    {
        cache::store(cached, &archive);
    }
    Ok(pulled)
}

/// Returns true for a version such as `1.2.3`, and false for a range such as `^1.2` or `1.2.x`.
fn is_exact_version(version: &str) -> bool {
    version.split('.').count() >= 3
        && version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
        && !version.contains(".x")
}

/// Runs `helm pull` into the empty folder `scratch`, and returns the path of the archive.
async fn pull(helm: &Helm, program: &Path, scratch: &Path) -> Result<PathBuf> {
    let chart = &helm.chart;
    let mut command = program::command(program);
    command.args(["pull", "--destination"]).arg(scratch);
    if let Some(repo) = &helm.repo {
        command.arg(format!("--repo={repo}"));
    }
    if let Some(version) = &helm.version {
        command.arg(format!("--version={version}"));
    }
    if helm.plain_http {
        command.arg("--plain-http");
    }
    command.args(["--", chart]);
    program::output(&mut command, &format!("helm cannot pull {chart}")).await?;
    let archive = fs::read_dir(scratch).ok().and_then(|mut entries| entries.next()?.ok());
    archive.map(|entry| entry.path()).ok_or_else(|| Error::failed(format!("helm pulled nothing for {chart}")))
}
