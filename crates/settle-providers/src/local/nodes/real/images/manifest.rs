//! The OCI media types, and the record of an image that has been loaded.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::blobs::Digest;

/// The media type of an image's manifest.
pub(super) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The media type of an index, which lists a manifest for each platform.
pub(super) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// The media type of an image's configuration.
pub(super) const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// The media type of an uncompressed layer.
pub(super) const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// The record of an image that a cluster has without any registry, because it came from an archive or is built into
/// Settle.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoadedImage {
    pub(super) manifest: Digest,
    /// The digests of all the image's blobs, including the manifest.
    pub(super) blobs: BTreeSet<Digest>,
    /// True if every node pulls the image right away. That serves pods with `imagePullPolicy: Never`, and
    /// replaces an older image of the same name.
    pub(super) is_preloaded: bool,
}

/// Images by their full names, such as `docker.io/library/app:1`.
pub(super) type ImagesByName = BTreeMap<String, LoadedImage>;
