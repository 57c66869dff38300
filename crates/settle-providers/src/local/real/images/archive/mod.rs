//! Reads the images in a file from `docker save` or in an OCI archive, with or without gzip.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use serde_json::{Value, json};
use settle_core::{Error, Json, Result};

use super::{
    Loaded, Names, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST,
    blobs::{Blob, Blobs, Digest},
    full_name,
};

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Registries take no larger manifest either.
const LARGEST_JSON: u64 = 4 << 20;
const MAX_FILES: usize = 10_000;
const DEEPEST_INDEX: usize = 4;

/// The cause, as a sentence about the archive.
type Refusal = String;

/// Copies the archive's files into `blobs`, and returns its images.
pub(super) fn read(path: &Path, blobs: &Blobs, highest_id: u32) -> Result<Names> {
    let file = File::open(path).map_err(unreadable(path))?;
    let images = Archive::unpack(file, blobs, highest_id).and_then(|archive| archive.images(path));
    images.map_err(|cause| Error::input(format!("cannot load {}: {cause}", path.display())))
}

pub(super) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let hint = "name a file, such as one from `docker save -o app.tar app:1`";
        Error::input(format!("cannot read {}: {error}", path.display()))
            .maybe_hint((error.kind() == io::ErrorKind::NotFound).then(|| hint.into()))
    }
}

struct Archive<'a> {
    blobs: &'a Blobs,
    files: BTreeMap<PathBuf, Blob>,
    /// The nodes have no user or group with a higher id.
    highest_id: u32,
}

impl<'a> Archive<'a> {
    fn unpack(file: File, blobs: &'a Blobs, highest_id: u32) -> Result<Self, Refusal> {
        let mut file = BufReader::new(file);
        let is_compressed = file.fill_buf().map_err(|error| error.to_string())?.starts_with(GZIP);
        let tarball: Box<dyn Read> =
            if is_compressed { Box::new(flate2::bufread::MultiGzDecoder::new(file)) } else { Box::new(file) };
        // The tar crate's own errors quote the bytes that it could not read.
        let not_whole = |_: io::Error| "it is not a whole tar archive, plain or with gzip".to_owned();
        let (mut files, mut links) = (BTreeMap::new(), Vec::new());
        for (count, entry) in tar::Archive::new(tarball).entries().map_err(not_whole)?.enumerate() {
            if count == MAX_FILES {
                return Err(format!(
                    "it holds more than {MAX_FILES} files, and so is not an archive of images"
                ));
            }
            let mut entry = entry.map_err(not_whole)?;
            let (path, kind) = (normalized(&entry.path().map_err(not_whole)?), entry.header().entry_type());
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
            files.extend(files.get(&target).cloned().map(|blob| (link, blob)));
        }
        Ok(Self { blobs, files, highest_id })
    }

    /// Newer versions of Docker write both lists. Only its own holds every name.
    fn images(&self, path: &Path) -> Result<Names, Refusal> {
        let list = |name: &str| self.files.get(Path::new(name)).map(|blob| self.json(blob, name)).transpose();
        let (docker, oci) = (list("manifest.json")?, list("index.json")?);
        if docker.is_none() && oci.is_none() {
            return Err(
                "it has no manifest.json or index.json, so it is not from `docker save` or an OCI archive"
                    .into(),
            );
        }
        let mut names = Names::new();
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

    fn docker_image(&self, entry: &Value) -> Result<Loaded, Refusal> {
        let file = |name: &str| {
            self.files.get(&normalized(Path::new(name))).ok_or(format!("it lacks the file `{name}`"))
        };
        let config = file(entry["Config"].text())?;
        let layers: Vec<&Blob> = entry["Layers"].texts().map(file).collect::<Result<_, _>>()?;
        let settings = self.checked_config(config, layers.len())?;
        let mut descriptors = Vec::new();
        for (layer, uncompressed_digest) in layers.iter().zip(settings["rootfs"]["diff_ids"].texts()) {
            let compression = self.compression(layer).map_err(|error| error.to_string())?;
            if compression.is_empty() && layer.digest.to_string() != uncompressed_digest {
                return Err("a layer does not match its digest, so the file is damaged".into());
            }
            self.check_layer(layer)?;
            descriptors.push(layer.descriptor(&format!("{OCI_LAYER}{compression}")));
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

    /// Follows indexes down to the manifest for the nodes' platform.
    fn oci_image(&self, descriptor: &Value, depth: usize) -> Result<Loaded, Refusal> {
        let blob = self.described(descriptor)?;
        let document = self.json(blob, "a manifest")?;
        if document["manifests"].is_array() {
            let fits = |entry: &&Value| entry["platform"].is_null() || is_for_the_nodes(&entry["platform"]);
            let entry = document["manifests"].items().iter().find(fits).filter(|_| depth < DEEPEST_INDEX);
            let mut image = self.oci_image(entry.ok_or("it has no image for linux/amd64")?, depth + 1)?;
            // A pod may name the image by the digest of its index.
            image.blobs.insert(blob.digest.clone());
            return Ok(image);
        }
        let config = self.described(&document["config"])?;
        let layers = document["layers"].items().iter().map(|layer| self.described(layer));
        let layers: Vec<&Blob> = layers.collect::<Result<_, _>>()?;
        self.checked_config(config, layers.len())?;
        layers.iter().try_for_each(|layer| self.check_layer(layer))?;
        Ok(loaded(blob, layers.into_iter().chain([config])))
    }

    fn described(&self, descriptor: &Value) -> Result<&Blob, Refusal> {
        let digest =
            Digest::parse(descriptor["digest"].text()).ok_or("it refers to a blob by no SHA-256 digest")?;
        let blob = self.files.values().find(|blob| blob.digest == digest);
        blob.ok_or(format!("blob {digest} is missing or damaged"))
    }

    fn checked_config(&self, config: &Blob, layers: usize) -> Result<Value, Refusal> {
        let settings = self.json(config, "an image's configuration")?;
        if !is_for_the_nodes(&settings) {
            let (os, architecture) = (settings["os"].text(), settings["architecture"].text());
            return Err(format!("its image is for `{os}/{architecture}`, and the nodes are linux/amd64"));
        }
        if settings["rootfs"]["diff_ids"].items().len() != layers {
            return Err("an image's configuration does not match its layers".into());
        }
        Ok(settings)
    }

    /// Refuses a layer that a node would fail to unpack, by which time it would have dropped the image's older build.
    fn check_layer(&self, layer: &Blob) -> Result<(), Refusal> {
        let find_foreign_file = || -> io::Result<Option<(PathBuf, u64)>> {
            let file = BufReader::new(File::open(self.blobs.path(&layer.digest))?);
            let contents: Box<dyn Read> = match self.compression(layer)? {
                "+gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
                "+zstd" => Box::new(zstd::Decoder::with_buffer(file)?),
                _ => Box::new(file),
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

    fn json(&self, blob: &Blob, what: &str) -> Result<Value, Refusal> {
        if blob.size > LARGEST_JSON {
            return Err(format!("{what} is larger than {} MiB", LARGEST_JSON >> 20));
        }
        let bytes = fs::read(self.blobs.path(&blob.digest)).map_err(|error| error.to_string())?;
        serde_json::from_slice(&bytes).map_err(|error| format!("{what} is not JSON: {error}"))
    }

    /// The suffix of the layer's media type.
    fn compression(&self, layer: &Blob) -> io::Result<&'static str> {
        let mut start = Vec::new();
        File::open(self.blobs.path(&layer.digest))?.take(4).read_to_end(&mut start)?;
        let known =
            [(GZIP, "+gzip"), (ZSTD, "+zstd")].into_iter().find(|(magic, _)| start.starts_with(magic));
        Ok(known.map_or("", |(_, suffix)| suffix))
    }
}

fn loaded<'a>(manifest: &'a Blob, parts: impl Iterator<Item = &'a Blob>) -> Loaded {
    let blobs: BTreeSet<Digest> = parts.chain([manifest]).map(|blob| blob.digest.clone()).collect();
    Loaded { manifest: manifest.digest.clone(), blobs, is_preloaded: true }
}

fn is_for_the_nodes(platform: &Value) -> bool {
    platform["os"] == "linux" && platform["architecture"] == "amd64"
}

fn checked_name(name: &str) -> Result<String, Refusal> {
    full_name(name).ok_or(format!("`{name}` is not a valid name for an image"))
}

/// The OCI annotation may hold a whole name or only a tag. A bare tag is given to the name of the file.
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

/// The path without `.` and `..`. It is only a key, since nothing is unpacked by name.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}

#[cfg(test)]
mod tests;
