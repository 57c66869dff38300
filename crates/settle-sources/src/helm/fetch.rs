//! Finds a chart on this machine, and pulls it if it is remote.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use settle_core::{
    Error, Json, Result,
    cluster_file::Helm,
    lock::{Pin, Source, SourceKind},
    yaml,
};
use settle_io::{files::cannot, web};
use sha2::{Digest, Sha256};

use super::{files::ChartFiles, program::Program};
use crate::{
    file,
    loader::Loader,
    pins::{self, Unpinned, public_url},
    program,
    registry::{self, Repository},
    scratch::Scratch,
    store::{self, digest_of},
    tenant::Credentials,
};

/// Returns the path of the chart's folder or archive. A remote chart is put into `scratch`.
pub(crate) async fn chart(helm: &Helm, loader: Loader<'_>, scratch: &Scratch) -> Result<PathBuf> {
    let Helm { chart, repo, version, .. } = helm;
    let local = file::resolve(loader.base, Path::new(chart));
    if repo.is_none() && (local.exists() || chart.starts_with(['.', '/'])) {
        return local
            .canonicalize()
            .map_err(|error| Error::input(format!("cannot read the chart {}: {error}", local.display())));
    }
    if repo.iter().chain([chart]).any(|url| web::has_password(url)) {
        return Err(Error::input("the chart's URL holds a password")
            .hint("use `helm repo add` and `chart: REPO/NAME`, or `helm registry login`"));
    }

    let remotes = &loader.shared.remotes;
    let url = public_url(repo.as_ref().unwrap_or(chart));
    let source = Source {
        kind: SourceKind::Chart,
        url,
        chart: repo.as_ref().map(|_| chart.clone()),
        reference: version.clone(),
    };
    let pinned = remotes.pins.get(&source, loader.reporter)?;
    let archive = match &pinned {
        Some(pin) => as_pinned(helm, &source, pin, loader).await?,
        None if remotes.pins.unpinned == Unpinned::Added => pull(helm, loader).await?,
        None => return as_it_is_now(helm, loader, scratch).await,
    };
    let path = scratch.write("chart.tgz", &archive)?;
    let pin = match pinned {
        Some(pin) => pin,
        None => Pin { version: version_of(&path)?, ..Pin::new(remotes.store.add(&archive)) },
    };
    remotes.pins.record(source, pin);
    Ok(path)
}

async fn as_pinned(helm: &Helm, source: &Source, pin: &Pin, loader: Loader<'_>) -> Result<Vec<u8>> {
    let store = &loader.shared.remotes.store;
    if let Some(archive) = store.by_digest(&pin.pin) {
        return Ok(archive);
    }
    // A URL that names the archive or its tag takes no version.
    let version = pin.version.clone().filter(|_| helm.version.is_some() || !names_its_version(&helm.chart));
    let pulled = pull(&Helm { version, ..helm.clone() }, loader).await;
    let archive =
        match pulled.and_then(|archive| pins::verify(source, pin, &digest_of(&archive)).map(|()| archive)) {
            Ok(archive) => archive,
            // The tag may have been moved, and the registry may still have what it named before.
            Err(error) if helm.chart.starts_with("oci://") => {
                pull_by_digest(helm, &pin.pin).await.map_err(|_| error)?
            }
            Err(error) => return Err(error),
        };
    store.add(&archive);
    Ok(archive)
}

fn names_its_version(chart: &str) -> bool {
    chart.starts_with("http") || chart.rsplit('/').next().is_some_and(|name| name.contains([':', '@']))
}

async fn pull_by_digest(helm: &Helm, digest: &str) -> Result<Vec<u8>> {
    let reference = registry::parse(&helm.chart, None)?;
    Repository::open(&reference, helm.plain_http, Credentials::OfUser).await?.blob(digest).await
}

/// Pulls a chart that no lock has pinned. One with an exact version is cached under that.
async fn as_it_is_now(helm: &Helm, loader: Loader<'_>, scratch: &Scratch) -> Result<PathBuf> {
    let Helm { chart, repo, version, .. } = helm;
    let name = format!("{}.tgz", hex::encode(Sha256::digest(json!([chart, repo, version]).to_string())));
    let tools = loader.tools().filter(|_| version.as_deref().is_some_and(is_exact_version));
    let cached = tools.map(|tools| tools.cache.join("charts").join(name));
    if let Some(cached) = cached.as_ref().filter(|cached| cached.is_file()) {
        return Ok(cached.clone());
    }
    let archive = pull(helm, loader).await?;
    if let Some(cached) = &cached {
        store::keep(cached, &archive);
    }
    scratch.write("chart.tgz", archive)
}

fn version_of(archive: &Path) -> Result<Option<String>> {
    let files = ChartFiles::read(archive)?;
    let description =
        yaml::parse("Chart.yaml", files.0.get("Chart.yaml").map_or(&[], Vec::as_slice), 0)?.pop();
    Ok(description
        .map(|document| document.value["version"].text().to_owned())
        .filter(|version| !version.is_empty()))
}

/// Returns true for a version such as `1.2.3`, and false for a range such as `^1.2` or `1.2.x`.
fn is_exact_version(version: &str) -> bool {
    version.split('.').count() >= 3
        && version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
        && !version.contains(".x")
}

/// Runs `helm pull`, and returns the archive.
async fn pull(helm: &Helm, loader: Loader<'_>) -> Result<Vec<u8>> {
    let chart = &helm.chart;
    let scratch = Scratch::new()?;
    let mut command = program::command(Program::new(loader.tools(), loader.reporter).path().await?);
    command.args(["pull", "--destination"]).arg(scratch.path());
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
    let entry = fs::read_dir(scratch.path()).ok().and_then(|mut entries| entries.next()?.ok());
    let archive = entry.ok_or_else(|| Error::failed(format!("helm pulled nothing for {chart}")))?.path();
    fs::read(&archive).map_err(cannot("read", &archive))
}
