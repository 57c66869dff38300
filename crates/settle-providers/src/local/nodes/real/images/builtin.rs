//! Builds the images that Settle provides itself, so that a cluster can run without any registry.

use std::{
    fs::File,
    io,
    io::{BufWriter, Read},
    path::Path,
};

use serde_json::json;
use settle_core::{Result, cluster_file::local::BuiltinImage, event::Reporter};
use settle_io::{
    files,
    tools::{Package, Toolbox, pins},
};

use super::{
    blobs::Blobs,
    manifest::{ImagesByName, LoadedImage, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST},
    pause::pause_program,
};
use crate::local::nodes::real::{error::cannot, run_files};

/// The name of the image that holds each pod's namespaces.
pub(crate) const PAUSE_IMAGE: &str = "settle.local/pause:1";
/// The dynamic loader. Go programs that are built position-independent need it, although they need no
/// library.
const LOADER: &str = "lib64/ld-linux-x86-64.so.2";

/// An executable file to put into an image.
struct ImageFile {
    /// The path inside the image, without the leading slash.
    path: String,
    size: u64,
    contents: Box<dyn Read>,
}

/// Returns the full name of a built-in image, with the tag `latest`.
pub(super) fn name(image: BuiltinImage) -> String {
    format!("settle.local/{image}:latest")
}

/// Names an image both by `latest` and by its program's version, since some charts refuse `latest`.
fn under_both_names(image: BuiltinImage, loaded: LoadedImage) -> ImagesByName {
    let version = package(image).name().rsplit('-').next().unwrap_or_default();
    ImagesByName::from([(name(image), loaded.clone()), (format!("settle.local/{image}:{version}"), loaded)])
}

/// Returns the pinned package that holds an image's program.
pub(crate) fn package(image: BuiltinImage) -> Package {
    match image {
        BuiltinImage::Caddy => pins::CADDY,
        BuiltinImage::Coredns => pins::COREDNS,
        BuiltinImage::Traefik => pins::TRAEFIK,
    }
}

/// Returns a built-in image from the shared `cache`, whose blobs are in `blobs`, and builds it there first if
/// need be.
pub(super) async fn provide(
    image: BuiltinImage,
    cache: &Path,
    blobs: Blobs,
    tools: &Toolbox,
    reporter: &Reporter,
) -> Result<ImagesByName> {
    let package = package(image);
    let record = cache.join(format!("{}-{}.json", package.name(), &package.sha256[..8]));
    let cached = run_files::read_json::<LoadedImage>(&record).ok();
    if let Some(loaded) = cached.filter(|loaded| loaded.blobs.iter().all(|digest| blobs.has(digest))) {
        return Ok(under_both_names(image, loaded));
    }
    let program = tools.install(&package, reporter).await?.join(image.to_string());
    let build = move || {
        let contents = [(format!("bin/{image}"), program), (LOADER.into(), Path::new("/").join(LOADER))];
        let mut files = Vec::new();
        for (path, source) in contents {
            let file = File::open(source)?;
            files.push(ImageFile { path, size: file.metadata()?.len(), contents: Box::new(file) });
        }
        build(&blobs, files)
    };
    let built = tokio::task::spawn_blocking(build).await.map_err(io::Error::other).flatten();
    let loaded = built.map_err(cannot(format!("make the image {}", name(image))))?;
    files::write_private(&record, json!(loaded).to_string())?;
    Ok(under_both_names(image, loaded))
}

/// Builds the image of the container that holds a pod's namespaces.
pub(super) fn pause(blobs: &Blobs) -> io::Result<LoadedImage> {
    let program = pause_program();
    let size = program.len() as u64;
    let file = ImageFile { path: "pause".into(), size, contents: Box::new(io::Cursor::new(program)) };
    let image = build(blobs, vec![file])?;
    Ok(LoadedImage { is_preloaded: true, ..image })
}

/// Builds an image of one layer, whose entry point is the first of `files`.
fn build(blobs: &Blobs, files: Vec<ImageFile>) -> io::Result<LoadedImage> {
    let entrypoint: Vec<String> = files.iter().take(1).map(|file| format!("/{}", file.path)).collect();
    let mut tarball = tar::Builder::new(BufWriter::with_capacity(1 << 18, blobs.writer()?));
    let header = |kind: tar::EntryType, mode: u32, size: u64| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header
    };
    for (folder, mode) in [("bin", 0o755), ("lib64", 0o755), ("tmp", 0o1777)] {
        tarball.append_data(&mut header(tar::EntryType::Directory, mode, 0), folder, io::empty())?;
    }
    for ImageFile { path, size, contents } in files {
        tarball.append_data(&mut header(tar::EntryType::Regular, 0o755, size), path, contents)?;
    }
    let layer = tarball.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    let config = blobs.add_json(&json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
    }))?;
    let manifest = blobs.add_json(&json!({
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": config.descriptor(OCI_CONFIG),
        "layers": [layer.descriptor(OCI_LAYER)],
    }))?;
    let parts = [layer.digest, config.digest, manifest.digest.clone()];
    Ok(LoadedImage { manifest: manifest.digest, blobs: parts.into(), is_preloaded: false })
}
