//! Finds an addon's chart or its manifest files, wherever they come from.

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use settle_core::{
    Error, Result,
    cluster_file::{Helm, Short},
};

use super::entry::Entry;
use crate::{file, kustomize, loader::Loader, manifest_file::ManifestFile, patterns, remotes::Checkout};

/// An addon whose repository or artifact has been fetched, if it has one.
pub(super) struct Located<'a> {
    pub(super) entry: Entry<'a>,
    pub(super) checkout: Option<Checkout>,
}

impl<'a> Located<'a> {
    pub(super) async fn new(entry: Entry<'a>, loader: Loader<'_>) -> Result<Self> {
        let checkout =
            loader.shared.remotes.check_out(entry.spec(), loader.base, loader.tenant, loader.reporter).await;
        Ok(Self { entry, checkout: checkout.map_err(|error| entry.error_at(entry.fetched_field(), error))? })
    }

    /// Returns the addon's chart if it is one, and that chart's folder if it has been fetched already.
    pub(super) fn chart(&self) -> Option<(Helm, Option<PathBuf>)> {
        match (&self.entry.spec().helm, self.whole_folder()) {
            (Some(helm), _) => {
                Some((helm.clone(), self.checkout.as_ref().map(|checkout| checkout.folder.join(&helm.chart))))
            }
            (None, Some(folder)) if folder.join("Chart.yaml").is_file() => {
                Some((Helm { chart: self.entry.spec().name.clone(), ..Helm::default() }, Some(folder.into())))
            }
            (None, _) => None,
        }
    }

    /// Returns the addon's kustomization if it is one, as a URL or as a path from the cluster file.
    pub(super) fn kustomization(&self) -> Option<PathBuf> {
        match (&self.entry.spec().kustomize, &self.checkout) {
            (Some(path), Some(checkout)) => Some(checkout.folder.join(path)),
            (Some(path), None) => Some(path.into()),
            (None, _) => self.whole_folder().filter(|folder| kustomize::is_in(folder)).map(Path::to_owned),
        }
    }

    /// Reads the files of an addon that is not a chart.
    pub(super) async fn manifest_files(&self, loader: Loader<'_>) -> Result<Vec<ManifestFile>> {
        let mut files = self.read(loader).await.map_err(|error| self.explain(error))?;
        if let Some(checkout) = &self.checkout {
            files.iter_mut().for_each(|file| file.name = checkout.rename(&file.name));
        }
        Ok(files)
    }

    /// Makes an error about fetched files name their source.
    pub(super) fn explain(&self, error: Error) -> Error {
        match &self.checkout {
            Some(checkout) => self.entry.error_at(self.entry.fetched_field(), checkout.rename_in(error)),
            None => error,
        }
    }

    async fn read(&self, loader: Loader<'_>) -> Result<Vec<ManifestFile>> {
        let (entry, spec) = (self.entry, self.entry.spec());
        if let Some(path) = self.kustomization() {
            if loader.tenant.is_some() {
                return Err(Error::input(
                    "the operator builds no kustomization, since one can read the operator's own files",
                )
                .hint("commit or push what `kustomize build` prints"));
            }
            let built = loader.kustomize(&path).await;
            return Ok(vec![built.map_err(|error| entry.error_at("kustomize", error))?]);
        }
        let mut files = match self.whole_folder() {
            Some(folder) => loader.read_paths(visible_manifests(folder)?, false).await?,
            None => Vec::new(),
        };
        let reads = spec.manifests.iter().enumerate().map(|(position, Short(manifest))| async move {
            let path = Path::new(&manifest.place);
            let read = match &self.checkout {
                Some(checkout) => {
                    async { loader.read_paths(patterns::expand(&checkout.folder, path)?, false).await }.await
                }
                None => loader.read(path, manifest.sha256.as_deref(), false).await,
            };
            read.map_err(|error| entry.error_at(&format!("manifests/{position}"), error))
        });
        files.extend(try_join_all(reads).await?.into_iter().flatten());
        if let (Some(name), Some(tenant)) = (&spec.config_map, loader.tenant) {
            files.extend(tenant.config_maps.get(name).into_iter().flatten().cloned());
        }
        Ok(files)
    }

    /// Returns the fetched folder, if the addon does not say which of its files to use.
    fn whole_folder(&self) -> Option<&Path> {
        let spec = self.entry.spec();
        let names_files = spec.helm.is_some() || spec.kustomize.is_some() || !spec.manifests.is_empty();
        self.checkout.as_ref().filter(|_| !names_files).map(|checkout| checkout.folder.as_path())
    }
}

/// Returns the manifests in a folder and all below it. What is hidden, such as `.github`, is left out.
fn visible_manifests(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(vec![folder.into()]);
    }
    let mut paths = file::manifests_in(folder, true)?;
    let is_hidden = |path: &Path| path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| !is_hidden(path.strip_prefix(folder).unwrap_or(path)));
    Ok(paths)
}
