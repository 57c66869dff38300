//! Keeps what has been fetched, under a name that its content decides, so that it is fetched only once.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use settle_core::Result;
use settle_io::{files, tools::Toolbox};
use sha2::{Digest, Sha256};

/// The folder for sources, within a cache or the folder of `settle vendor`.
const FOLDER: &str = "sources";

#[derive(Default)]
pub struct Store {
    cache: Option<PathBuf>,
    vendor: Option<PathBuf>,
    /// The names that this run has read or written.
    used: Mutex<BTreeSet<String>>,
}

impl Store {
    /// Returns the store in the cache of `tools`, which also reads from their vendor folder. Without `tools` it keeps nothing.
    pub fn of(tools: Option<&Toolbox>) -> Self {
        let vendor = tools.and_then(|tools| Some(tools.vendor.as_ref()?.join(FOLDER)));
        Self { vendor, ..tools.map(|tools| Self::under(&tools.cache)).unwrap_or_default() }
    }

    /// Returns a store that shares nothing with those in other folders.
    pub fn under(folder: &Path) -> Self {
        Self { cache: Some(folder.join(FOLDER)), ..Self::default() }
    }

    /// Returns the content that has this `sha256:` digest. A file that has been damaged counts as missing.
    pub(crate) fn by_digest(&self, digest: &str) -> Option<Vec<u8>> {
        self.find(file_name(digest), |bytes| digest_of(bytes) == digest)
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Vec<u8>> {
        self.find(name, |_| true)
    }

    /// Keeps `bytes` under their digest, and returns that.
    pub(crate) fn add(&self, bytes: &[u8]) -> String {
        let digest = digest_of(bytes);
        self.add_as(file_name(&digest), bytes);
        digest
    }

    pub(crate) fn add_as(&self, name: &str, bytes: &[u8]) {
        self.used.lock().insert(name.into());
        if let Some(cache) = &self.cache {
            keep(&cache.join(name), bytes);
        }
    }

    /// Copies all that this run has used into the folder of `settle vendor`.
    pub fn copy_used_to(&self, vendor: &Path) -> Result<()> {
        for name in self.used.lock().iter() {
            // What the cache has is either the same as the vendored file, or has taken the place of a damaged one.
            let paths = self.cache.iter().chain(&self.vendor).map(|folder| folder.join(name));
            let from = paths.clone().find(|path| path.is_file()).or(paths.clone().next()).unwrap_or_default();
            files::copy_for_all(&from, &vendor.join(FOLDER).join(name))?;
        }
        Ok(())
    }

    /// Deletes all that this run has not used. A failure is ignored, since it costs only space.
    pub fn delete_unused(&self) {
        let entries = self.cache.iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| !self.used.lock().contains(&*entry.file_name().to_string_lossy()))
        {
            let _ = fs::remove_file(entry.path());
        }
    }

    fn find(&self, name: &str, is_right: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let mut found =
            self.cache.iter().chain(&self.vendor).filter_map(|folder| fs::read(folder.join(name)).ok());
        found.find(|bytes| is_right(bytes)).inspect(|_| _ = self.used.lock().insert(name.into()))
    }
}

pub(crate) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Returns a short digest of some text, for use in a name.
pub(crate) fn short_digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn file_name(digest: &str) -> &str {
    digest.trim_start_matches("sha256:")
}

/// Writes `bytes` to a private file in the cache. A failure is ignored, since they can be downloaded again.
pub(crate) fn keep(path: &Path, bytes: &[u8]) {
    if let Some(folder) = path.parent() {
        let _ = files::create_private_dir(folder).and_then(|()| files::write_private(path, bytes));
    }
}
