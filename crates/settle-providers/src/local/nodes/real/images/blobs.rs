//! A folder of files that are named by their SHA-256 digests, for the layers, configurations and manifests of
//! images.

use std::{
    fmt, fs, io,
    io::{Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

/// A digest that is known to be `sha256:` and 64 hexadecimal digits, and so is safe to use in a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Digest(String);

impl Digest {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let hex = text.strip_prefix("sha256:")?;
        let is_valid = hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_valid.then(|| Self(text.into()))
    }

    pub(super) fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_hasher(Sha256::new_with_prefix(bytes))
    }

    fn from_hasher(hasher: Sha256) -> Self {
        Self(format!("sha256:{}", hex::encode(hasher.finalize())))
    }

    /// Returns the digest without its `sha256:` prefix, which is the name of the blob's file.
    pub(super) fn hex(&self) -> &str {
        self.0.trim_start_matches("sha256:")
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a SHA-256 digest")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The digest and size of a stored file.
#[derive(Debug, Clone)]
pub(super) struct Blob {
    pub(super) digest: Digest,
    pub(super) size: u64,
}

impl Blob {
    /// Returns the OCI descriptor with which a manifest refers to this blob.
    pub(super) fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.size})
    }
}

/// The path of a folder of blobs.
#[derive(Debug, Clone)]
pub(super) struct Blobs(pub(super) PathBuf);

impl Blobs {
    pub(super) fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(digest.hex())
    }

    pub(super) fn has(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// Begins a new blob, whose contents can be written piece by piece.
    pub(super) fn writer(&self) -> io::Result<BlobWriter> {
        fs::create_dir_all(&self.0)?;
        let file = NamedTempFile::new_in(&self.0)?;
        Ok(BlobWriter { blobs: self.clone(), file, hasher: Sha256::new(), size: 0 })
    }

    /// Stores `contents` as a blob.
    pub(super) fn add(&self, contents: impl Read) -> io::Result<Blob> {
        let mut writer = self.writer()?;
        io::copy(&mut io::BufReader::with_capacity(1 << 18, contents), &mut writer)?;
        writer.finish()
    }

    pub(super) fn add_json(&self, value: &Value) -> io::Result<Blob> {
        self.add(value.to_string().as_bytes())
    }
}

/// A blob that is being written to a temporary file. It is renamed only when it is complete, so a blob's name
/// always matches its contents.
pub(super) struct BlobWriter {
    blobs: Blobs,
    file: NamedTempFile,
    hasher: Sha256,
    size: u64,
}

impl BlobWriter {
    /// Flushes the blob to disk, and names it by its digest.
    pub(super) fn finish(self) -> io::Result<Blob> {
        let digest = Digest::from_hasher(self.hasher);
        self.file.as_file().sync_data()?;
        self.file.persist(self.blobs.path(&digest))?;
        Ok(Blob { digest, size: self.size })
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
