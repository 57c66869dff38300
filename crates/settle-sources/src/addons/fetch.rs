//! Fetches all that a cluster file's addons name, for `settle lock` and `settle vendor`. It renders and decrypts nothing.

use futures::future::join_all;
use settle_core::{Result, cluster_file::ClusterFile};
use settle_io::tools::{Package, pins};

use super::{entry::Entry, locate::Located};
use crate::{file, helm, kustomize, loader::Loader, scratch::Scratch, sops::encrypted_documents};

/// Fetches the sources of the enabled addons, and returns the programs that reading them takes.
pub async fn fetch_all(file: &ClusterFile, loader: Loader<'_>) -> Result<Vec<Package>> {
    let loader = Loader { decrypts: false, ..loader };
    let entries = Entry::all(file).filter(|entry| entry.spec().enabled);
    let results = join_all(entries.map(|entry| fetch(entry, loader))).await;
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

async fn fetch(entry: Entry<'_>, loader: Loader<'_>) -> Result<Vec<Package>> {
    let located = Located::new(entry, loader).await?;
    let mut programs = Vec::new();
    let mut files = Vec::new();
    if let Some((chart, folder)) = located.chart() {
        programs.push(pins::HELM);
        if folder.is_none() {
            helm::fetch_chart(&chart, loader, &Scratch::new()?)
                .await
                .map_err(|error| entry.error_at("helm", error))?;
        }
        for path in chart.values_in_order().into_iter().flat_map(|(files, _)| files) {
            files.push(loader.read_one(path).await.map_err(|error| entry.error_at("helm", error))?);
        }
    } else {
        files = located.manifest_files(loader).await?;
    }
    if let Some(path) = located.kustomization() {
        programs.push(pins::KUSTOMIZE);
        for url in kustomize::remote_bases(&file::resolve(loader.base, &path)) {
            loader.reporter.warn(format!(
                "addon {} builds on {url}, which kustomize fetches itself, so it is neither pinned nor vendored; make it an addon's `git`",
                entry.spec().name
            ));
        }
    }
    if files.iter().any(|file| !encrypted_documents(file).is_empty()) {
        programs.push(pins::SOPS);
    }
    Ok(programs)
}
