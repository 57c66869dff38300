//! Downloads and caches the programs that Settle runs. They are conda-forge's builds, pinned by checksum.

mod package;
pub mod pins;
mod unpack;

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use rattler_conda_types::{Channel, ChannelConfig};
use settle_core::{Error, Result, event::Reporter};
use sha2::{Digest, Sha256};

pub use self::package::Package;
use crate::{files, web};

/// The conda channel that all packages come from.
const CHANNEL: &str = "conda-forge";
/// The channel's folder for Linux on x86-64, the only platform for which packages are pinned.
const PLATFORM: &str = "linux-64";

/// Installs pinned packages into a cache that all of a user's runs share.
#[derive(Debug, Clone)]
pub struct Toolbox {
    /// The root folder of the cache.
    pub cache: PathBuf,
    /// The URL of a mirror to download from instead of conda-forge.
    pub mirror: Option<String>,
    /// The folder of `settle vendor`, which is laid out like a cache and is only read.
    pub vendor: Option<PathBuf>,
}

impl Toolbox {
    pub fn new(cache: PathBuf, mirror: Option<String>) -> Self {
        Self { cache, mirror, vendor: None }
    }

    /// Returns the folder that holds the package's programs once it is installed.
    pub fn folder(&self, package: &Package) -> PathBuf {
        let mut folders = [&self.cache].into_iter().chain(&self.vendor).map(|root| folder_in(root, package));
        folders.find(|folder| is_complete(folder, package)).unwrap_or_else(|| folder_in(&self.cache, package))
    }

    /// Installs the package, and copies its programs into the folder of `settle vendor`.
    pub async fn copy_to(&self, package: &Package, vendor: &Path, reporter: &Reporter) -> Result<()> {
        let (from, to) = (self.install(package, reporter).await?, folder_in(vendor, package));
        if is_complete(&to, package) {
            return Ok(());
        }
        package.file_names().try_for_each(|name| files::copy_for_all(&from.join(name), &to.join(name)))
    }

    /// Installs the package unless the cache has it, and returns the folder that holds its programs. The
    /// programs appear there all at once, and only after the checksum has been verified.
    pub async fn install(&self, package: &Package, reporter: &Reporter) -> Result<PathBuf> {
        let folder = self.folder(package);
        let is_installed = || is_complete(&folder, package);
        if is_installed() {
            return Ok(folder);
        }
        let on_wait = || reporter.note(format!("waiting for another run to download {}", package.name()));
        let _lock = files::lock(&folder.with_added_extension("lock"), on_wait).await?;
        if !is_installed() {
            let archive = self.download(package, reporter).await?;
            let package = *package;
            let target = folder.clone();
            let unpacked =
                tokio::task::spawn_blocking(move || unpack::programs(&package, &archive, &target)).await;
            unpacked.map_err(|error| Error::failed(format!("cannot unpack {}: {error}", package.file)))??;
        }
        Ok(folder)
    }

    /// Downloads the package's file, and returns it if its checksum is the pinned one.
    pub async fn download(&self, package: &Package, reporter: &Reporter) -> Result<Vec<u8>> {
        const OWN_BINARIES: &str = "or name a folder of your own programs in `provider.local.binaries`";
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::failed(format!("{} is pinned only for Linux on x86-64", package.name()))
                .hint(format!("use the `existing` provider, {OWN_BINARIES}")));
        }
        let channel = self.mirror.clone().unwrap_or_else(|| {
            let config = ChannelConfig::default_with_root_dir(PathBuf::new());
            Channel::from_name(CHANNEL, &config).base_url.as_str().to_owned()
        });
        let url = format!("{}/{PLATFORM}/{}", channel.trim_end_matches('/'), package.file);

        // One event for each percent is enough for any progress bar.
        let reported = AtomicU64::new(u64::MAX);
        let progress = |received: u64| {
            let percent = received * 100 / package.size;
            if reported.swap(percent, Ordering::Relaxed) != percent {
                reporter.download(package.name(), received, package.size);
            }
        };
        let archive = web::download(&url, package.size * 2, progress).await.map_err(|cause| {
            Error::failed(format!("cannot download {}: {cause}", web::redacted(&url)))
                .hint(format!("run again, set SETTLE_MIRROR to a copy of {CHANNEL}, {OWN_BINARIES}"))
        })?;

        let found = hex::encode(Sha256::digest(&archive));
        if found != package.sha256 {
            return Err(Error::failed(format!(
                "{} has the wrong checksum, and was discarded",
                web::redacted(&url)
            ))
            .details([format!("expected sha256 {}", package.sha256), format!("received sha256 {found}")])
            .hint("a proxy or mirror may have changed the file; run again to download it anew"));
        }
        Ok(archive)
    }
}

fn folder_in(root: &Path, package: &Package) -> PathBuf {
    root.join("tools").join(format!("{}-{}", package.name(), &package.sha256[..8]))
}

fn is_complete(folder: &Path, package: &Package) -> bool {
    package.file_names().all(|name| folder.join(name).is_file())
}
