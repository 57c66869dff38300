//! Chooses the kind of source that a path or URL stands for, and reads it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use futures::future::try_join_all;
use settle_core::{Error, Result, event::Reporter, yaml::Budget};
use settle_io::tools::Toolbox;

use crate::{file, kustomize, manifest_file::ManifestFile, patterns, sops::Sops, url};

/// Reads manifests from files, folders, standard input, URLs and kustomizations.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// The folder that relative paths start from.
    pub base: &'a Path,
    /// The cache of programs and downloads. Without one, a missing `helm` or `kustomize` is not fetched, and
    /// no download is kept.
    pub tools: Option<&'a Toolbox>,
    /// The ConfigMaps that a Cluster resource's addons name, by name, with one file for each key. Only the
    /// operator has them.
    pub config_maps: Option<&'a BTreeMap<String, Vec<ManifestFile>>>,
    /// The limits that all the files of the run share.
    pub budget: &'a Budget,
    pub reporter: &'a Reporter,
}

impl<'a> Loader<'a> {
    /// Returns a loader whose relative paths start from the working directory.
    pub fn here(tools: Option<&'a Toolbox>, budget: &'a Budget, reporter: &'a Reporter) -> Self {
        Self { base: Path::new(""), tools, config_maps: None, budget, reporter }
    }

    /// Reads the `paths` given with `-f` and builds the `kustomizations` given with `-k`, all at the same time.
    pub async fn all(
        self,
        paths: &[PathBuf],
        recursive: bool,
        kustomizations: &[PathBuf],
    ) -> Result<Vec<ManifestFile>> {
        let paths: Vec<PathBuf> = paths.iter().flat_map(|argument| patterns::split_list(argument)).collect();
        let reads = try_join_all(paths.iter().map(|path| self.read(path, None, recursive)));
        let builds = try_join_all(kustomizations.iter().map(|path| self.kustomize(path)));
        let (files, built) = futures::try_join!(reads, builds)?;
        Ok(files.into_iter().flatten().chain(built).collect())
    }

    /// Reads a URL, a file, a folder, a glob, or standard input if `path` is `-`. Only a URL may have a checksum.
    pub(crate) async fn read(
        self,
        path: &Path,
        sha256: Option<&str>,
        recursive: bool,
    ) -> Result<Vec<ManifestFile>> {
        let files = match path.to_str() {
            Some(url) if url.contains("://") => {
                Ok(vec![self.counted(url::download(url, sha256, self.tools).await?)?])
            }
            _ if sha256.is_some() => Err(Error::input("`sha256` is only for URLs")),
            Some("-") => Ok(vec![self.counted(file::read_stdin().await?)?]),
            _ => file::read_paths(patterns::expand(self.base, path)?, recursive, self.budget).await,
        };
        match self.sops() {
            Some(sops) => sops.decrypt_all(files?).await,
            None => files,
        }
    }

    /// Reads a file that is not a manifest.
    pub(crate) async fn read_one(self, path: &Path) -> Result<ManifestFile> {
        let file = self.counted(file::read_file(&file::resolve(self.base, path))?)?;
        match self.sops() {
            Some(sops) => sops.decrypt(file).await,
            None => Ok(file),
        }
    }

    /// The operator decrypts nothing, since whatever keys it has are not those of a resource's author.
    fn sops(self) -> Option<Sops<'a>> {
        self.config_maps.is_none().then_some(Sops { tools: self.tools, reporter: self.reporter })
    }

    /// Builds the kustomization in a folder or at a URL.
    pub(crate) async fn kustomize(self, path: &Path) -> Result<ManifestFile> {
        let built = self.counted(kustomize::build(path, self.base, self.tools, self.reporter).await?)?;
        match self.sops() {
            Some(sops) => sops.decrypt_built(built).await,
            None => Ok(built),
        }
    }

    fn counted(self, file: ManifestFile) -> Result<ManifestFile> {
        self.budget.add_text(&file.name, file.bytes.len())?;
        Ok(file)
    }
}
