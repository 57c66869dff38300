//! The images of a cluster with real nodes.
//!
//! Nodes pull every image from the gateway's [`registry`]. It serves the images that were loaded into the cluster,
//! and fetches all others from their own registries into a cache that the user's clusters share.

mod archive;
mod blobs;
mod builtin;
pub(super) mod registry;
mod upstream;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{
    Error, Result,
    cluster_file::local::{BuiltinImage, Image},
    event::Reporter,
};
use settle_io::{files, tools::Toolbox};

use self::blobs::{Blobs, Digest};
use super::{cannot, machine::ids::IdMaps};

pub(super) const PAUSE_IMAGE: &str = "settle.local/pause:1";
const FORMAT: u64 = 1;
const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// An image that has been loaded into a cluster.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Loaded {
    manifest: Digest,
    /// All that it consists of, the manifest included.
    blobs: BTreeSet<Digest>,
    /// Every node pulls it at once, for pods with `imagePullPolicy: Never` and to replace an older image of its name.
    is_preloaded: bool,
}

/// By full name, such as `docker.io/library/app:1`.
type Names = BTreeMap<String, Loaded>;

/// The `images` folder of a cluster, and the cache that it shares with other clusters.
#[derive(Debug, Clone)]
pub(super) struct Store {
    folder: PathBuf,
    cache: PathBuf,
}

/// Images that have been read and checked, and that no cluster can see yet.
pub(in crate::local) struct Staged {
    folder: tempfile::TempDir,
    names: Names,
}

impl Store {
    pub(super) fn new(cluster: &Path, cache: &Path) -> Self {
        Self { folder: cluster.join("images"), cache: cache.join("images") }
    }

    fn own_blobs(&self) -> Blobs {
        Blobs(self.folder.join("blobs"))
    }

    fn shared_blobs(&self) -> Blobs {
        Blobs(self.cache.join("blobs"))
    }

    fn find(&self, digest: &Digest) -> Option<PathBuf> {
        let stores = [self.own_blobs(), self.shared_blobs()];
        stores.iter().find(|blobs| blobs.has(digest)).map(|blobs| blobs.path(digest))
    }

    fn names(&self) -> Result<Names> {
        let path = self.folder.join("names.json");
        let Some(bytes) = files::read_if_present(&path)? else { return Ok(Names::new()) };
        let damaged =
            |error: serde_json::Error| Error::failed(format!("{} is damaged: {error}", path.display()));
        let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        settle_core::refuse_newer(path.display(), &stored["format"], FORMAT)?;
        Names::deserialize(&stored["images"]).map_err(damaged)
    }

    /// The name and digest of each image that every node must have.
    pub(super) fn preloaded(&self) -> Result<BTreeMap<String, String>> {
        let preloaded = self.names()?.into_iter().filter(|(_, image)| image.is_preloaded);
        Ok(preloaded.map(|(name, image)| (name, image.manifest.to_string())).collect())
    }

    /// Reads archives without changing the cluster, so that one bad file among many changes nothing.
    pub(super) async fn stage(&self, archives: Vec<PathBuf>) -> Result<Staged> {
        // A run that was killed leaves its folder behind. The cluster's lock keeps other runs away from here.
        let staging = self.folder.join("staging");
        files::remove_dir_if_present(&staging)?;
        files::create_private_dir(&staging)?;
        let folder = tempfile::tempdir_in(&staging).map_err(files::cannot("create a folder in", &staging))?;
        let blobs = Blobs(folder.path().into());
        let highest_id = IdMaps::for_this_user().map_or(u32::MAX, |maps| maps.highest_id());
        let read_all = move || {
            let mut names = Names::new();
            for path in &archives {
                names.extend(archive::read(path, &blobs, highest_id)?);
            }
            Ok(names)
        };
        let names: Result<Names> =
            tokio::task::spawn_blocking(read_all).await.map_err(cannot("read an image"))?;
        Ok(Staged { folder, names: names? })
    }

    /// Adds the staged images to the cluster in one step, and returns their names.
    pub(super) fn commit(&self, staged: Staged) -> Result<Vec<String>> {
        let (from, to) = (Blobs(staged.folder.path().into()), self.own_blobs());
        files::create_private_dir(&to.0)?;
        let blobs: BTreeSet<&Digest> = staged.names.values().flat_map(|image| &image.blobs).collect();
        for digest in blobs {
            fs::rename(from.path(digest), to.path(digest)).map_err(files::cannot("write to", &to.0))?;
        }
        let added = staged.names.keys().cloned().collect();
        self.add_names(staged.names).map(|()| added)
    }

    /// Makes the pause image and the `wanted` ones, unless the shared cache has them, and adds them to the cluster.
    pub(super) async fn add_builtin(
        &self,
        wanted: &[BuiltinImage],
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<()> {
        files::create_private_dir(&self.cache)?;
        let builds = wanted.iter().map(|image| builtin::provide(*image, self, tools, reporter));
        let mut names: Names = futures::future::try_join_all(builds).await?.into_iter().flatten().collect();
        let pause = builtin::pause(&self.own_blobs()).map_err(cannot("make the pause image"))?;
        names.insert(PAUSE_IMAGE.into(), pause);
        self.add_names(names)
    }

    /// Whether every image of the cluster can still be served. The user may have emptied the shared cache.
    pub(super) fn is_whole(&self, wanted: &[BuiltinImage]) -> Result<bool> {
        let names = self.names()?;
        let is_there = |image: &Loaded| image.blobs.iter().all(|digest| self.find(digest).is_some());
        Ok(wanted.iter().all(|image| names.get(&builtin::name(*image)).is_some_and(is_there)))
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let mut names = self.names()?;
        names.remove(name);
        self.store_names(&names)
    }

    fn add_names(&self, added: Names) -> Result<()> {
        let mut names = self.names()?;
        names.extend(added);
        self.store_names(&names)
    }

    /// An image that has lost its name is deleted, so a cycle of builds and loads does not fill the disk.
    fn store_names(&self, names: &Names) -> Result<()> {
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

/// A text that changes whenever the image may have. It spares reading an unchanged archive at every run.
pub(super) fn fingerprint(image: &Image, folder: &Path) -> Result<String> {
    use std::os::unix::fs::MetadataExt;
    let path = match image {
        Image::Builtin(builtin) => return Ok(builtin.to_string()),
        Image::Archive(path) => folder.join(path),
    };
    let file = fs::metadata(&path).map_err(archive::unreadable(&path))?;
    Ok(format!("{}:{}:{}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// The full name that a kubelet gives to what a pod calls `name`, or `None` if it is not the name of an image.
fn full_name(name: &str) -> Option<String> {
    let (registry, rest) = match name.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
        _ => ("docker.io", name),
    };
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
    (is_registry(registry) && is_repository(repository) && is_tag(tag))
        .then(|| format!("{registry}/{library}{repository}:{tag}"))
}

fn is_registry(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c))
}

fn is_repository(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.split('/')
        .all(|part| part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c)))
}

fn is_tag(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || ".-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_a_kubelet_completes_them() {
        for (short, full) in [
            ("app", "docker.io/library/app:latest"),
            ("team/app:1.2", "docker.io/team/app:1.2"),
            ("docker.io/app:V1", "docker.io/library/app:V1"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000/a/b:c", "localhost:5000/a/b:c"),
        ] {
            assert_eq!(full_name(short).as_deref(), Some(full));
        }
        for wrong in ["", "App", "app:", "a b", "example.test/../x", "--help", "-x.y/app"] {
            assert_eq!(full_name(wrong), None, "{wrong}");
        }
    }
}
