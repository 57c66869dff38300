//! Reads and checks the images in a file from `docker save` or in an OCI archive, with or without gzip.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    fs::File,
    io,
    io::{BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use serde_json::{Value, json};
use settle_core::{Error, Json, Result};

use super::{
    blobs::{Blob, Blobs, Digest},
    manifest::{ImagesByName, LoadedImage, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST},
    name::full_name,
};

/// The bytes that a gzip stream starts with.
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// The bytes that a zstd stream starts with.
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// The size of the largest manifest or configuration that is read. Registries accept no larger manifest
/// either.
const MAX_JSON_SIZE: u64 = 4 << 20;
/// The most entries that an archive may have. One with more is some other kind of tarball.
const MAX_FILES: usize = 10_000;
/// How many levels of nested indexes are followed.
const MAX_INDEX_DEPTH: usize = 4;

/// Why an archive cannot be loaded, in words that can follow "cannot load FILE:".
type Refusal = String;

/// How a layer is compressed.
#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// Returns the media type of a layer that is compressed in this way.
    fn layer_media_type(self) -> String {
        match self {
            Self::None => OCI_LAYER.into(),
            Self::Gzip => format!("{OCI_LAYER}+gzip"),
            Self::Zstd => format!("{OCI_LAYER}+zstd"),
        }
    }
}

/// Copies the files of the archive at `path` into `blobs`, and returns its images. It refuses an image with a
/// file whose owner's id is above `highest_id`.
pub(super) fn read(path: &Path, blobs: &Blobs, highest_id: u32) -> Result<ImagesByName> {
    let file = File::open(path).map_err(unreadable(path))?;
    let images = Archive::unpack(file, blobs, highest_id).and_then(|archive| archive.images(path));
    images.map_err(|cause| Error::input(format!("cannot load {}: {cause}", path.display())))
}

/// Returns a function for `map_err` that builds the error for an archive which cannot be opened.
pub(super) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let hint = "name a file, such as one from `docker save -o app.tar app:1`";
        Error::input(format!("cannot read {}: {error}", path.display()))
            .maybe_hint((error.kind() == io::ErrorKind::NotFound).then(|| hint.into()))
    }
}

/// An archive whose files have been copied into blobs.
struct Archive<'a> {
    blobs: &'a Blobs,
    /// The blob of each file, by its path in the archive.
    files: BTreeMap<PathBuf, Blob>,
    /// The highest user and group id that exists on the nodes.
    highest_id: u32,
}

impl<'a> Archive<'a> {
    /// Copies every regular file of the tarball into `blobs`.
    fn unpack(file: File, blobs: &'a Blobs, highest_id: u32) -> Result<Self, Refusal> {
        let mut file = BufReader::new(file);
        let is_compressed = file.fill_buf().map_err(|error| error.to_string())?.starts_with(GZIP_MAGIC);
        let tarball: Box<dyn Read> =
            if is_compressed { Box::new(flate2::bufread::MultiGzDecoder::new(file)) } else { Box::new(file) };
        // The tar crate's own errors are not shown, because they quote the bytes that it could not read.
        let not_whole = |_: io::Error| "it is not a whole tar archive, plain or with gzip".to_owned();
        let mut files = BTreeMap::new();
        let mut links = Vec::new();
        for (count, entry) in tar::Archive::new(tarball).entries().map_err(not_whole)?.enumerate() {
            if count == MAX_FILES {
                return Err(format!(
                    "it holds more than {MAX_FILES} files, and so is not an archive of images"
                ));
            }
            let mut entry = entry.map_err(not_whole)?;
            let path = normalized(&entry.path().map_err(not_whole)?);
            let kind = entry.header().entry_type();
            // `docker save` writes a layer that occurs twice as a link.
            if let Some(target) = entry.link_name().map_err(not_whole)? {
                let start = path.parent().filter(|_| kind.is_symlink()).unwrap_or(Path::new(""));
                links.push((normalized(&start.join(target)), path));
            } else if kind.is_file() {
                let blob = blobs.add(&mut entry).map_err(|error| error.to_string())?;
                if blob.size != entry.size() {
                    return Err("it ends in the middle of a file".into());
                }
                files.insert(path, blob);
            }
        }
        for (target, link) in links {
            if let Some(blob) = files.get(&target).cloned() {
                files.insert(link, blob);
            }
        }
        Ok(Self { blobs, files, highest_id })
    }

    /// Returns the named images in the archive. Newer versions of Docker write both `manifest.json` and the
    /// OCI index, and `manifest.json` is preferred because only it holds every name.
    fn images(&self, path: &Path) -> Result<ImagesByName, Refusal> {
        let list = |name: &str| self.files.get(Path::new(name)).map(|blob| self.json(blob, name)).transpose();
        let docker = list("manifest.json")?;
        let oci = list("index.json")?;
        if docker.is_none() && oci.is_none() {
            return Err(
                "it has no manifest.json or index.json, so it is not from `docker save` or an OCI archive"
                    .into(),
            );
        }
        let mut names = ImagesByName::new();
        for entry in docker.as_ref().map(Value::items).unwrap_or_default() {
            for name in entry["RepoTags"].texts() {
                names.insert(checked_name(name)?, self.docker_image(entry)?);
            }
        }
        if names.is_empty() {
            for entry in oci.as_ref().map(|index| index["manifests"].items()).unwrap_or_default() {
                if let Some(name) = oci_name(entry, path) {
                    names.insert(checked_name(&name)?, self.oci_image(entry, 0)?);
                }
            }
        }
        if names.is_empty() {
            return Err("no image in it has a name; save the image by its name and not by its id".into());
        }
        Ok(names)
    }

    /// Checks the image in one entry of Docker's `manifest.json`, and writes an OCI manifest for it.
    fn docker_image(&self, entry: &Value) -> Result<LoadedImage, Refusal> {
        let file = |name: &str| {
            self.files.get(&normalized(Path::new(name))).ok_or(format!("it lacks the file `{name}`"))
        };
        let config = file(entry["Config"].text())?;
        let layers: Vec<&Blob> = entry["Layers"].texts().map(file).collect::<Result<_, _>>()?;
        let settings = self.checked_config(config, layers.len())?;
        let mut descriptors = Vec::new();
        for (layer, uncompressed_digest) in layers.iter().zip(settings["rootfs"]["diff_ids"].texts()) {
            let compression = self.compression(layer).map_err(|error| error.to_string())?;
            if compression == Compression::None && layer.digest.to_string() != uncompressed_digest {
                return Err("a layer does not match its digest, so the file is damaged".into());
            }
            self.check_layer(layer)?;
            descriptors.push(layer.descriptor(&compression.layer_media_type()));
        }
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": config.descriptor(OCI_CONFIG),
            "layers": descriptors,
        });
        let manifest = self.blobs.add_json(&manifest).map_err(|error| error.to_string())?;
        Ok(loaded(&manifest, layers.into_iter().chain([config])))
    }

    /// Checks the image that an OCI descriptor leads to, following indexes down to the manifest for the
    /// nodes' platform.
    fn oci_image(&self, descriptor: &Value, depth: usize) -> Result<LoadedImage, Refusal> {
        let blob = self.described(descriptor)?;
        let document = self.json(blob, "a manifest")?;
        if document["manifests"].is_array() {
            let fits = |entry: &&Value| entry["platform"].is_null() || is_for_the_nodes(&entry["platform"]);
            let entry = document["manifests"].items().iter().find(fits).filter(|_| depth < MAX_INDEX_DEPTH);
            let mut image = self.oci_image(entry.ok_or("it has no image for linux/amd64")?, depth + 1)?;
            // A pod may name the image by the digest of its index.
            image.blobs.insert(blob.digest.clone());
            return Ok(image);
        }
        let config = self.described(&document["config"])?;
        let layers = document["layers"].items().iter().map(|layer| self.described(layer));
        let layers: Vec<&Blob> = layers.collect::<Result<_, _>>()?;
        self.checked_config(config, layers.len())?;
        for layer in &layers {
            self.check_layer(layer)?;
        }
        Ok(loaded(blob, layers.into_iter().chain([config])))
    }

    /// Returns the blob that an OCI descriptor refers to.
    fn described(&self, descriptor: &Value) -> Result<&Blob, Refusal> {
        let digest =
            Digest::parse(descriptor["digest"].text()).ok_or("it refers to a blob by no SHA-256 digest")?;
        let blob = self.files.values().find(|blob| blob.digest == digest);
        blob.ok_or(format!("blob {digest} is missing or damaged"))
    }

    /// Returns an image's configuration, after checking that it is for the nodes' platform and lists this
    /// many layers.
    fn checked_config(&self, config: &Blob, layers: usize) -> Result<Value, Refusal> {
        let settings = self.json(config, "an image's configuration")?;
        if !is_for_the_nodes(&settings) {
            let os = settings["os"].text();
            let architecture = settings["architecture"].text();
            return Err(format!("its image is for `{os}/{architecture}`, and the nodes are linux/amd64"));
        }
        if settings["rootfs"]["diff_ids"].items().len() != layers {
            return Err("an image's configuration does not match its layers".into());
        }
        Ok(settings)
    }

    /// Fails if a layer is not a tar archive, or has a file whose owner does not exist on the nodes. A node
    /// would find that out too late, after it had dropped the older image of the same name.
    fn check_layer(&self, layer: &Blob) -> Result<(), Refusal> {
        let find_foreign_file = || -> io::Result<Option<(PathBuf, u64)>> {
            let file = BufReader::new(File::open(self.blobs.path(&layer.digest))?);
            let contents: Box<dyn Read> = match self.compression(layer)? {
                Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
                Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
                Compression::None => Box::new(file),
            };
            for entry in tar::Archive::new(contents).entries()? {
                let entry = entry?;
                let id =
                    entry.header().uid().unwrap_or_default().max(entry.header().gid().unwrap_or_default());
                if id > self.highest_id.into() {
                    return Ok(Some((entry.path()?.into(), id)));
                }
            }
            Ok(None)
        };
        match find_foreign_file().map_err(|_| "a layer is not a whole tar archive")? {
            None => Ok(()),
            Some((file, id)) => Err(format!(
                "`{}` in its image belongs to id {id}, and your subordinate ids give the nodes only 0 to {}",
                file.display(),
                self.highest_id
            )),
        }
    }

    /// Parses a blob as JSON. `what` names it in the refusal.
    fn json(&self, blob: &Blob, what: &str) -> Result<Value, Refusal> {
        if blob.size > MAX_JSON_SIZE {
            return Err(format!("{what} is larger than {} MiB", MAX_JSON_SIZE >> 20));
        }
        let bytes = fs::read(self.blobs.path(&blob.digest)).map_err(|error| error.to_string())?;
        serde_json::from_slice(&bytes).map_err(|error| format!("{what} is not JSON: {error}"))
    }

    /// Tells from a layer's first bytes how it is compressed.
    fn compression(&self, layer: &Blob) -> io::Result<Compression> {
        let mut start = Vec::new();
        File::open(self.blobs.path(&layer.digest))?.take(4).read_to_end(&mut start)?;
        if start.starts_with(GZIP_MAGIC) {
            Ok(Compression::Gzip)
        } else if start.starts_with(ZSTD_MAGIC) {
            Ok(Compression::Zstd)
        } else {
            Ok(Compression::None)
        }
    }
}

/// Returns the record of an image that consists of `manifest` and `parts`, and that every node is to pull.
fn loaded<'a>(manifest: &'a Blob, parts: impl Iterator<Item = &'a Blob>) -> LoadedImage {
    let blobs: BTreeSet<Digest> = parts.chain([manifest]).map(|blob| blob.digest.clone()).collect();
    LoadedImage { manifest: manifest.digest.clone(), blobs, is_preloaded: true }
}

fn is_for_the_nodes(platform: &Value) -> bool {
    platform["os"] == "linux" && platform["architecture"] == "amd64"
}

/// Returns the full form of an image's name, or refuses a name that is not valid.
fn checked_name(name: &str) -> Result<String, Refusal> {
    full_name(name).ok_or(format!("`{name}` is not a valid name for an image"))
}

/// Returns the name of the image in an entry of an OCI index. The annotation may hold a whole name or only a
/// tag, and a bare tag is combined with the name of the archive at `path`.
fn oci_name(entry: &Value, path: &Path) -> Option<String> {
    let annotations = &entry["annotations"];
    if let Some(name) = annotations["io.containerd.image.name"].as_str() {
        return Some(name.into());
    }
    let reference = annotations["org.opencontainers.image.ref.name"].as_str()?;
    if reference.contains(['/', ':']) {
        return Some(reference.into());
    }
    Some(format!("{}:{reference}", path.file_prefix()?.to_string_lossy()))
}

/// Returns `path` without `.` and `..`. The result is only a key in a map, since no file is ever unpacked
/// under its own name.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => {
                plain.pop();
            }
            _ => {}
        }
    }
    plain
}

#[cfg(test)]
mod tests;
