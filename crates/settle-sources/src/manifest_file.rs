//! The text that a source yields, and its decoding into objects.

use std::{fmt, path::Path};

use serde_json::Value;
use settle_core::{
    Error, Object, Result, cluster_file,
    event::Reporter,
    manifest::{self, Reader},
    sops::{Decrypted, marks},
    yaml::Budget,
};

/// The most bytes that are read from one file, download or program.
pub(crate) const MAX_FILE_SIZE: u64 = 64 << 20;

/// The undecoded contents of one file, download or kustomize build.
#[derive(Clone)]
pub struct ManifestFile {
    /// The path, URL or other name that messages call it by.
    pub name: String,
    pub bytes: Vec<u8>,
    /// If SOPS has encrypted it, these are its encrypted documents in plain text.
    pub(crate) plain: Vec<Value>,
}

impl fmt::Debug for ManifestFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManifestFile").field("name", &self.name).finish_non_exhaustive()
    }
}

impl ManifestFile {
    pub fn new(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        Self { name: name.into(), bytes, plain: Vec::new() }
    }
}

/// What a group of files holds.
#[derive(Default)]
pub struct Decoded {
    pub objects: Vec<Object>,
    /// The names of the files that have no objects in them.
    pub empty_files: Vec<String>,
    pub decrypted: Decrypted,
}

/// Returns the path of the cluster file, if `sources` is exactly one file and that is meant as a cluster file.
pub fn cluster_file(sources: &[ManifestFile]) -> Result<Option<&Path>> {
    let [ManifestFile { name, bytes, .. }] = sources else { return Ok(None) };
    Ok(cluster_file::is_cluster_file(name, bytes)?.then(|| Path::new(name)))
}

/// Decodes the files into objects, and checks that each is fit to apply. Finding no object is an error.
pub fn decode(sources: Vec<ManifestFile>, reporter: &Reporter) -> Result<Decoded> {
    let decoded = decode_with(Reader::new(&Budget::default(), reporter), sources)?;
    decoded.objects.iter().try_for_each(manifest::check)?;
    Ok(decoded)
}

/// Decodes the files without checking their objects. Finding no object is an error, since a broken pipeline is by far the
/// likeliest cause.
pub fn decode_with(reader: Reader<'_>, sources: Vec<ManifestFile>) -> Result<Decoded> {
    let mut objects = Vec::new();
    let mut empty_files = Vec::new();
    let mut decrypted = Decrypted::default();
    for source in sources {
        let (mut found, own) = reader.read_encrypted(&source.name, &source.bytes, &source.plain)?;
        reader.reporter.hide_decrypted(&own.values);
        found.iter_mut().for_each(|object| marks::mark(&mut object.body, &own));
        decrypted.extend(&own);
        if found.is_empty() {
            empty_files.push(source.name);
        }
        objects.extend(found);
    }
    if objects.is_empty() {
        empty_files.truncate(3);
        return Err(Error::input(format!("there are no objects in {}", empty_files.join(", "))));
    }
    Ok(Decoded { objects, empty_files, decrypted })
}
