//! Stores the images that are loaded into a cluster, and finds their blobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::json;
use settle_core::{
    Error, Result,
    cluster_file::local::{BuiltinImage, Image},
    event::Reporter,
};
use settle_io::{files, tools::Toolbox};

use super::{
    archive,
    blobs::{Blobs, Digest},
    builtin,
    builtin::PAUSE_IMAGE,
    manifest::{ImagesByName, LoadedImage},
};
use crate::local::nodes::real::{error::cannot, machine::ids::IdMaps};

/// The version of `names.json` that this release writes. A newer file is refused.
const FORMAT: u64 = 1;

/// The images of one cluster. They are in its own `images` folder, or in the cache that it shares with other
/// clusters.
#[derive(Debug, Clone)]
pub(crate) struct ImageStore {
    folder: PathBuf,
    pub(super) cache: PathBuf,
}

/// Images that have been read from archives and checked, but that the cluster cannot see until
/// [`ImageStore::commit`].
pub(crate) struct Staged {
    folder: tempfile::TempDir,
    names: ImagesByName,
}

impl ImageStore {
    /// Opens the store of the cluster in the folder `cluster`, without reading anything.
    pub(crate) fn new(cluster: &Path, cache: &Path) -> Self {
        Self { folder: cluster.join("images"), cache: cache.join("images") }
    }

    fn own_blobs(&self) -> Blobs {
        Blobs(self.folder.join("blobs"))
    }

    pub(super) fn shared_blobs(&self) -> Blobs {
        Blobs(self.cache.join("blobs"))
    }

    /// Returns the path of a blob, if either the cluster or the shared cache has it.
    pub(super) fn find(&self, digest: &Digest) -> Option<PathBuf> {
        let stores = [self.own_blobs(), self.shared_blobs()];
        stores.iter().find(|blobs| blobs.has(digest)).map(|blobs| blobs.path(digest))
    }

    /// Reads `names.json`, which lists the images that have been loaded into the cluster.
    pub(super) fn names(&self) -> Result<ImagesByName> {
        let path = self.folder.join("names.json");
        let Some(bytes) = files::read_if_present(&path)? else { return Ok(ImagesByName::new()) };
        let damaged =
            |error: serde_json::Error| Error::failed(format!("{} is damaged: {error}", path.display()));
        let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        settle_core::refuse_newer(path.display(), &stored["format"], FORMAT)?;
        ImagesByName::deserialize(&stored["images"]).map_err(damaged)
    }

    /// Returns the name and digest of each image that every node must pull.
    pub(crate) fn preloaded(&self) -> Result<BTreeMap<String, String>> {
        let preloaded = self.names()?.into_iter().filter(|(_, image)| image.is_preloaded);
        Ok(preloaded.map(|(name, image)| (name, image.manifest.to_string())).collect())
    }

    /// Reads and checks archives in a temporary folder, so that one bad file among many leaves the cluster
    /// unchanged.
    pub(crate) async fn stage(&self, archives: Vec<PathBuf>) -> Result<Staged> {
        // A run that was killed may have left its folder here. No live run uses it, since this one holds the
        // cluster's lock.
        let staging = self.folder.join("staging");
        files::remove_dir_if_present(&staging)?;
        files::create_private_dir(&staging)?;
        let folder = tempfile::tempdir_in(&staging).map_err(files::cannot("create a folder in", &staging))?;
        let blobs = Blobs(folder.path().into());
        let highest_id = IdMaps::for_this_user().map_or(u32::MAX, |maps| maps.highest_id());
        let read_all = move || {
            let mut names = ImagesByName::new();
            for path in &archives {
                names.extend(archive::read(path, &blobs, highest_id)?);
            }
            Ok(names)
        };
        let names: Result<ImagesByName> =
            tokio::task::spawn_blocking(read_all).await.map_err(cannot("read an image"))?;
        Ok(Staged { folder, names: names? })
    }

    /// Adds the staged images to the cluster in one step, and returns their names.
    pub(crate) fn commit(&self, staged: Staged) -> Result<Vec<String>> {
        let from = Blobs(staged.folder.path().into());
        let to = self.own_blobs();
        files::create_private_dir(&to.0)?;
        let blobs: BTreeSet<&Digest> = staged.names.values().flat_map(|image| &image.blobs).collect();
        for digest in blobs {
            fs::rename(from.path(digest), to.path(digest)).map_err(files::cannot("write to", &to.0))?;
        }
        let added = staged.names.keys().cloned().collect();
        self.add_names(staged.names)?;
        Ok(added)
    }

    /// Adds the pause image and the `wanted` built-in images to the cluster. The latter are built only if the
    /// shared cache lacks them.
    pub(crate) async fn add_builtin(
        &self,
        wanted: &[BuiltinImage],
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<()> {
        files::create_private_dir(&self.cache)?;
        let builds = wanted
            .iter()
            .map(|image| builtin::provide(*image, &self.cache, self.shared_blobs(), tools, reporter));
        let mut names: ImagesByName =
            futures::future::try_join_all(builds).await?.into_iter().flatten().collect();
        let pause = builtin::pause(&self.own_blobs()).map_err(cannot("make the pause image"))?;
        names.insert(PAUSE_IMAGE.into(), pause);
        self.add_names(names)
    }

    /// Returns true if each `wanted` built-in image is loaded and still has all its blobs. The user may have
    /// emptied the shared cache.
    pub(crate) fn is_whole(&self, wanted: &[BuiltinImage]) -> Result<bool> {
        let names = self.names()?;
        let is_there = |image: &LoadedImage| image.blobs.iter().all(|digest| self.find(digest).is_some());
        Ok(wanted.iter().all(|image| names.get(&builtin::name(*image)).is_some_and(is_there)))
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let mut names = self.names()?;
        names.remove(name);
        self.store_names(&names)
    }

    fn add_names(&self, added: ImagesByName) -> Result<()> {
        let mut names = self.names()?;
        names.extend(added);
        self.store_names(&names)
    }

    /// Writes `names.json`, and deletes the cluster's blobs that no named image uses, so that repeated builds
    /// and loads do not fill the disk.
    fn store_names(&self, names: &ImagesByName) -> Result<()> {
        files::write_private(
            &self.folder.join("names.json"),
            json!({"format": FORMAT, "images": names}).to_string(),
        )?;
        let used: BTreeSet<&str> = names.values().flat_map(|image| &image.blobs).map(Digest::hex).collect();
        for entry in fs::read_dir(self.own_blobs().0).into_iter().flatten().flatten() {
            if !used.contains(&*entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path()).map_err(files::cannot("remove", &entry.path()))?;
            }
        }
        Ok(())
    }
}

/// Returns a text that changes whenever the image may have, so that an unchanged archive need not be read at
/// every run. A relative path starts at `folder`.
pub(crate) fn fingerprint(image: &Image, folder: &Path) -> Result<String> {
    let path = match image {
        Image::Builtin(builtin) => return Ok(builtin.to_string()),
        Image::Archive(path) => folder.join(path),
    };
    let file = fs::metadata(&path).map_err(archive::unreadable(&path))?;
    Ok(format!("{}:{}:{}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
