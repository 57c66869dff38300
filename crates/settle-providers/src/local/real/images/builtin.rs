//! Images that Settle makes itself, so that a cluster can run without any registry.

use std::{
    fs::File,
    io::{self, BufWriter, Read},
    path::Path,
};

use serde_json::json;
use settle_core::{Result, cluster_file::local::BuiltinImage, event::Reporter};
use settle_io::{
    files,
    tools::{Package, Toolbox, pins},
};

use super::{Loaded, Names, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST, Store, blobs::Blobs};
use crate::local::real::{cannot, internal};

/// Go programs that are built to be position-independent need this file, though they need no library.
const LOADER: &str = "lib64/ld-linux-x86-64.so.2";

pub(super) fn name(image: BuiltinImage) -> String {
    format!("settle.local/{image}:latest")
}

/// Some charts refuse `latest`, so the image has its program's version as a tag too.
fn under_both_names(image: BuiltinImage, loaded: Loaded) -> Names {
    let version = package(image).name().rsplit('-').next().unwrap_or_default();
    Names::from([(name(image), loaded.clone()), (format!("settle.local/{image}:{version}"), loaded)])
}

fn package(image: BuiltinImage) -> Package {
    match image {
        BuiltinImage::Caddy => pins::CADDY,
        BuiltinImage::Coredns => pins::COREDNS,
        BuiltinImage::Traefik => pins::TRAEFIK,
    }
}

/// The image from the shared cache, where it is made first if need be.
pub(super) async fn provide(
    image: BuiltinImage,
    store: &Store,
    tools: &Toolbox,
    reporter: &Reporter,
) -> Result<Names> {
    let (package, blobs) = (package(image), store.shared_blobs());
    let record = store.cache.join(format!("{}-{}.json", package.name(), &package.sha256[..8]));
    let cached = internal::read_json::<Loaded>(&record).ok();
    if let Some(loaded) = cached.filter(|loaded| loaded.blobs.iter().all(|digest| blobs.has(digest))) {
        return Ok(under_both_names(image, loaded));
    }
    let program = tools.install(&package, reporter).await?.join(image.to_string());
    let build = move || {
        let contents = [(format!("bin/{image}"), program), (LOADER.into(), Path::new("/").join(LOADER))];
        let mut files: Vec<(String, u64, Box<dyn Read>)> = Vec::new();
        for (name, source) in contents {
            let file = File::open(source)?;
            files.push((name, file.metadata()?.len(), Box::new(file)));
        }
        build(&blobs, files)
    };
    let built = tokio::task::spawn_blocking(build).await.map_err(io::Error::other).flatten();
    let loaded = built.map_err(cannot(format!("make the image {}", name(image))))?;
    files::write_private(&record, json!(loaded).to_string())?;
    Ok(under_both_names(image, loaded))
}

/// The image of the container that holds a pod's namespaces.
pub(super) fn pause(blobs: &Blobs) -> io::Result<Loaded> {
    let program = pause_program();
    let size = program.len() as u64;
    let image = build(blobs, vec![("pause".into(), size, Box::new(io::Cursor::new(program)))])?;
    Ok(Loaded { is_preloaded: true, ..image })
}

/// An image of one layer, which runs the first of its files. Each has a path, a size and contents.
fn build(blobs: &Blobs, files: Vec<(String, u64, Box<dyn Read>)>) -> io::Result<Loaded> {
    let entrypoint: Vec<String> = files.iter().take(1).map(|(path, ..)| format!("/{path}")).collect();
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
    for (path, size, contents) in files {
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
    Ok(Loaded { manifest: manifest.digest, blobs: parts.into(), is_preloaded: false })
}

/// A whole x86-64 ELF executable that sleeps for ever. It ignores SIGCHLD, so that in a pod whose containers share
/// their PID namespace the kernel reaps its orphans. No package on conda-forge has a static program that does this.
fn pause_program() -> Vec<u8> {
    const CODE: &[&[u8]] = &[
        &[0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1], // push a `struct sigaction` whose handler is SIG_IGN
        &[0xbf, 17, 0, 0, 0],                  // mov edi, SIGCHLD
        &[0x48, 0x89, 0xe6],                   // mov rsi, rsp
        &[0x31, 0xd2],                         // xor edx, edx
        &[0x41, 0xba, 8, 0, 0, 0],             // mov r10d, the size of a signal set
        &[0xb8, 13, 0, 0, 0, 0x0f, 0x05],      // call rt_sigaction
        &[0xb8, 34, 0, 0, 0, 0x0f, 0x05],      // call pause
        &[0xeb, 0xf7],                         // jump back one line
    ];
    const BASE: u64 = 0x40_0000;
    const FILE_HEADER: u16 = 64;
    const SEGMENT_HEADER: u16 = 56;
    let code = CODE.concat();
    let code_offset = u64::from(FILE_HEADER + SEGMENT_HEADER);
    let size = code_offset + code.len() as u64;
    // The fields of both headers are in the order of elf(5).
    let fields: &[&[u8]] = &[
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0", // 64 bits, little-endian
        &[2, 0, 62, 0, 1, 0, 0, 0],               // an executable for x86-64
        &(BASE + code_offset).to_le_bytes(),      // where it starts
        &u64::from(FILE_HEADER).to_le_bytes(),    // where the segment header is
        &[0; 12],                                 // no sections and no flags
        &FILE_HEADER.to_le_bytes(),
        &SEGMENT_HEADER.to_le_bytes(),
        &[1, 0, 0, 0, 0, 0, 0, 0], // one segment
        &[1, 0, 0, 0, 5, 0, 0, 0], // which is loaded, readable and executable
        &0_u64.to_le_bytes(),      // from the start of the file
        &BASE.to_le_bytes(),
        &BASE.to_le_bytes(),
        &size.to_le_bytes(),
        &size.to_le_bytes(),
        &0x1000_u64.to_le_bytes(),
        &code,
    ];
    fields.concat()
}
