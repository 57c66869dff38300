//! Chooses the kind of source that a path or URL stands for, and reads it.

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use settle_core::{Error, Result, event::Reporter, yaml::Budget};
use settle_io::tools::Toolbox;

use crate::{
    file, kustomize, manifest_file::ManifestFile, patterns, pins::Pins, remotes::Remotes, sops::Sops,
    store::Store, tenant::Tenant, url,
};

/// What all the sources of one run have in common.
pub struct Shared {
    /// The cache of programs and downloads. Without one, a missing program is not fetched, and no download is kept.
    pub tools: Option<Toolbox>,
    pub remotes: Remotes,
    pub budget: Budget,
}

impl Shared {
    /// Returns what a run has that obeys no lock.
    pub fn new(tools: Option<Toolbox>) -> Self {
        let store = tools.as_ref().map(|tools| Store::under(&tools.cache)).unwrap_or_default();
        Self { remotes: Remotes::new(Pins::default(), store), tools, budget: Budget::default() }
    }
}

/// Reads manifests from files, folders, standard input, URLs and kustomizations.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// The folder that relative paths start from.
    pub base: &'a Path,
    pub shared: &'a Shared,
    /// This is set if the operator is reading a Cluster resource's addons.
    pub tenant: Option<&'a Tenant>,
    /// Files that SOPS has encrypted are decrypted with the user's keys. The operator's keys are not a tenant's.
    pub decrypts: bool,
    pub reporter: &'a Reporter,
}

impl<'a> Loader<'a> {
    /// Returns a loader whose relative paths start from the working directory.
    pub fn here(shared: &'a Shared, reporter: &'a Reporter) -> Self {
        Self { base: Path::new(""), shared, tenant: None, decrypts: true, reporter }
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
        let file = match path.to_str() {
            Some(url) if url.contains("://") => {
                url::download(url, sha256, &self.shared.remotes, self.reporter).await?
            }
            _ if sha256.is_some() => return Err(Error::input("`sha256` is only for URLs")),
            Some("-") => file::read_stdin().await?,
            _ => return self.read_paths(patterns::expand(self.base, path)?, recursive).await,
        };
        Ok(vec![self.decrypted(self.counted(file)?).await?])
    }

    /// Reads files and folders by their full paths.
    pub(crate) async fn read_paths(self, paths: Vec<PathBuf>, recursive: bool) -> Result<Vec<ManifestFile>> {
        let files = file::read_paths(paths, recursive, &self.shared.budget).await?;
        if self.decrypts { self.sops().decrypt_all(files).await } else { Ok(files) }
    }

    /// Reads a file that is not a manifest.
    pub(crate) async fn read_one(self, path: &Path) -> Result<ManifestFile> {
        self.decrypted(self.counted(file::read_file(&file::resolve(self.base, path))?)?).await
    }

    /// Builds the kustomization in a folder or at a URL.
    pub(crate) async fn kustomize(self, path: &Path) -> Result<ManifestFile> {
        let built = self.counted(
            kustomize::build(path, self.base, self.tools(), &self.shared.remotes, self.reporter).await?,
        )?;
        if self.decrypts { self.sops().decrypt_built(built).await } else { Ok(built) }
    }

    pub(crate) fn tools(self) -> Option<&'a Toolbox> {
        self.shared.tools.as_ref()
    }

    async fn decrypted(self, file: ManifestFile) -> Result<ManifestFile> {
        if self.decrypts { self.sops().decrypt(file).await } else { Ok(file) }
    }

    fn sops(self) -> Sops<'a> {
        Sops { tools: self.tools(), reporter: self.reporter }
    }

    fn counted(self, file: ManifestFile) -> Result<ManifestFile> {
        self.shared.budget.add_text(&file.name, file.bytes.len())?;
        Ok(file)
    }
}
