//! Keeps what has been fetched, under a name that its content decides, so that it is fetched only once.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use settle_core::{Result, event::Reporter};
use settle_io::files;
use sha2::{Digest, Sha256};

/// The folder for sources, within a cache or the folder of `settle vendor`.
const FOLDER: &str = "sources";

#[derive(Default)]
pub struct Store {
    cache: Option<PathBuf>,
    /// The vendor folder, and who is told of a file in it that has been changed.
    vendor: Option<(PathBuf, Reporter)>,
    /// The files that this run has read or written, by their names.
    used: Mutex<BTreeMap<String, PathBuf>>,
}

impl Store {
    /// Returns the store of the cache in `folder`. The default store keeps nothing.
    pub fn under(folder: &Path) -> Self {
        Self { cache: Some(folder.join(FOLDER)), ..Self::default() }
    }

    /// Makes the store read from the folder of `settle vendor` too, if there is one.
    pub fn with_vendor(self, folder: Option<&Path>, reporter: &Reporter) -> Self {
        Self { vendor: folder.map(|folder| (folder.join(FOLDER), reporter.clone())), ..self }
    }

    /// Returns the content that has this `sha256:` digest.
    pub(crate) fn by_digest(&self, digest: &str) -> Option<Vec<u8>> {
        self.by_name(file_name(digest), Some(digest))
    }

    /// Returns the file `name`. One that lacks the `digest` counts as missing. Others may write to a vendor folder, so that
    /// is read only if there is a digest.
    pub(crate) fn by_name(&self, name: &str, digest: Option<&str>) -> Option<Vec<u8>> {
        let read =
            |folder: &PathBuf| fs::read(folder.join(name)).ok().map(|bytes| (folder.join(name), bytes));
        let is_intact = |bytes: &[u8]| digest.is_none_or(|digest| digest_of(bytes) == digest);
        let vendored = || {
            let (folder, reporter) = self.vendor.as_ref().filter(|_| digest.is_some())?;
            let (path, bytes) = read(folder)?;
            if is_intact(&bytes) {
                return Some((path, bytes));
            }
            let path = path.display();
            reporter
                .warn(format!("{path} does not match its pin, and is not used; `settle vendor` replaces it"));
            None
        };
        let cached = self.cache.as_ref().and_then(read).filter(|(_, bytes)| is_intact(bytes));
        let (path, bytes) = cached.or_else(vendored)?;
        self.used.lock().insert(name.into(), path);
        Some(bytes)
    }

    /// Keeps `bytes` under their digest, and returns that.
    pub(crate) fn add(&self, bytes: &[u8]) -> String {
        let digest = digest_of(bytes);
        self.add_as(file_name(&digest), bytes);
        digest
    }

    pub(crate) fn add_as(&self, name: &str, bytes: &[u8]) {
        if let Some(cache) = &self.cache {
            keep(&cache.join(name), bytes);
            self.used.lock().insert(name.into(), cache.join(name));
        }
    }

    /// Copies all that this run has used into the folder of `settle vendor`.
    pub fn copy_used_to(&self, vendor: &Path) -> Result<()> {
        let used = self.used.lock();
        used.iter().try_for_each(|(name, path)| files::copy_for_all(path, &vendor.join(FOLDER).join(name)))
    }

    /// Deletes all that this run has not used. A failure is ignored, since it costs only space.
    pub fn delete_unused(&self) {
        let entries = self.cache.iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in
            entries.filter(|entry| !self.used.lock().contains_key(&*entry.file_name().to_string_lossy()))
        {
            let _ = fs::remove_file(entry.path());
        }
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
