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
use tokio::sync::OnceCell;

use crate::{cache, file, program};

/// Finds or installs `helm` when it is first needed. A run in which nothing has changed does without it.
pub(super) struct Program {
    tools: Option<Toolbox>,
    reporter: Reporter,
    /// The major version of the `helm` in `PATH`, if that is one that Settle can use.
    in_path: OnceCell<Option<u32>>,
}

impl Program {
    pub(super) fn new(tools: Option<&Toolbox>, reporter: &Reporter) -> Self {
        Self { tools: tools.cloned(), reporter: reporter.clone(), in_path: OnceCell::new() }
    }

    /// Returns the `helm` in `PATH` if it is 3.13 or later, and otherwise installs the pinned one.
    pub(super) async fn path(&self) -> Result<PathBuf> {
        match self.major_version().await {
            Some(_) => Ok("helm".into()),
            None => self.install().await,
        }
    }

    /// Returns a Helm 3 if one can be had, since that is what Settle used before it wrote release records.
    pub(super) async fn legacy_path(&self) -> Result<PathBuf> {
        match self.major_version().await {
            Some(4..) => Ok(self.install().await.unwrap_or_else(|_| "helm".into())),
            _ => self.path().await,
        }
    }

    async fn major_version(&self) -> Option<u32> {
        let ask = async || {
            let version = program::version("helm", &["version", "--short"]).await?;
            let mut numbers =
                version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
            let version = (numbers.next()??, numbers.next()??);
            (version >= (3, 13)).then_some(version.0)
        };
        *self.in_path.get_or_init(ask).await
    }

    async fn install(&self) -> Result<PathBuf> {
        let advice = "install Helm 3.13 or later, as https://helm.sh/docs/intro/install/ shows";
        program::install(&pins::HELM, advice, self.tools.as_ref(), &self.reporter).await
    }
}

/// Returns the path of the chart's folder or archive. A remote chart is pulled into the empty folder
/// `scratch`, and is cached if its version is exact.
pub(super) async fn chart(helm: &Helm, base: &Path, program: &Program, scratch: &Path) -> Result<PathBuf> {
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
    let cached = match &program.tools {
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
    let pulled = pull(helm, &program.path().await?, scratch).await?;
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
