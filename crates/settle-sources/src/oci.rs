//! Fetches the files of an OCI artifact, as `flux push artifact` and `oras push` make one.

use std::path::Path;

use flate2::read::GzDecoder;
use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    cluster_file::OciSource,
    lock::{Pin, Source, SourceKind, is_digest},
};
use tokio::sync::OnceCell;

use crate::{
    archive::Unpacker,
    registry::{self, Repository},
    scratch::Scratch,
    store::Store,
    tenant::Credentials,
};

/// The annotation with which ORAS names the file or folder in a layer.
const TITLE: &str = "org.opencontainers.image.title";

pub(crate) fn source(oci: &OciSource) -> Source {
    Source { kind: SourceKind::Oci, url: oci.url.clone(), chart: None, reference: oci.reference.clone() }
}

/// Returns the files of the artifact that is `pinned`, or else of the one that the source names now. The registry is asked
/// only for what the store lacks.
pub(crate) async fn fetch(
    oci: &OciSource,
    pinned: Option<Pin>,
    credentials: Credentials<'_>,
    store: &Store,
) -> Result<(Scratch, Pin)> {
    let reference = registry::parse(&oci.url, oci.reference.as_deref())?;
    let opened = OnceCell::new();
    let repository = || opened.get_or_try_init(|| Repository::open(&reference, oci.plain_http, credentials));
    let refuse = |why: &dyn std::fmt::Display| Error::input(format!("cannot unpack {}: {why}", source(oci)));

    let wanted = pinned.as_ref().map(|pinned| pinned.pin.as_str()).or(reference.digest());
    let manifest = match wanted.and_then(|digest| store.by_digest(digest)) {
        Some(manifest) => manifest,
        None => repository().await?.manifest(wanted).await?,
    };
    let pin = Pin::new(store.add(&manifest));
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    if manifest["layers"].items().is_empty() || manifest["manifests"].is_array() {
        return Err(refuse(&"it has no layers").hint("is it a container image?"));
    }

    let mut unpacker = Unpacker::new()?;
    for layer in manifest["layers"].items() {
        let digest = layer["digest"].text();
        if !is_digest(digest) {
            return Err(refuse(&"a layer has no SHA-256 digest"));
        }
        let blob = match store.by_digest(digest) {
            Some(blob) => blob,
            None => repository().await?.blob(digest).await.inspect(|blob| _ = store.add(blob))?,
        };
        let media_type = layer["mediaType"].text();
        let unpacked = match layer["annotations"][TITLE].as_str() {
            _ if media_type.ends_with("gzip") => unpacker.add_tar(GzDecoder::new(blob.as_slice())),
            // ORAS gives a plain file the media type of a tar archive.
            Some(title) => unpacker.add_file(Path::new(title), blob.len() as u64, &mut blob.as_slice()),
            None if media_type.ends_with("tar") => unpacker.add_tar(blob.as_slice()),
            None => {
                return Err(refuse(&format!("a layer is of the type {media_type}, and has no file name")));
            }
        };
        unpacked.map_err(|error| refuse(&error))?;
    }
    Ok((unpacker.finish().map_err(|error| refuse(&error))?, pin))
}
