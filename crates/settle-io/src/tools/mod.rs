//! Programs that Settle fetches for itself: conda-forge's builds, pinned by checksum.

pub mod pins;
mod unpack;

use std::path::PathBuf;

use rattler_conda_types::{Channel, ChannelConfig};
use settle_core::{Error, Result, event::Reporter};
use sha2::{Digest, Sha256};

use crate::{files, web};

const CHANNEL: &str = "conda-forge";
const PLATFORM: &str = "linux-64";

#[derive(Debug, Clone, Copy)]
pub struct Package {
    pub file: &'static str,
    pub size: u64,
    pub sha256: &'static str,
    /// Only these are unpacked, all into one folder. A bare name is that of a file in `bin`.
    pub programs: &'static [&'static str],
}

impl Package {
    /// `etcd-3.4.16`.
    pub fn name(&self) -> &'static str {
        self.file.rsplit_once('-').map_or(self.file, |(name, _build)| name)
    }

    /// The names that its programs have in the folder that they are unpacked into.
    pub fn file_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.programs.iter().map(|path| path.rsplit_once('/').map_or(*path, |(_folder, name)| name))
    }
}

#[derive(Debug, Clone)]
pub struct Toolbox {
    pub cache: PathBuf,
    /// The URL of a copy of the channel, to use instead of it.
    pub mirror: Option<String>,
}

impl Toolbox {
    pub fn folder(&self, package: &Package) -> PathBuf {
        self.cache.join("tools").join(format!("{}-{}", package.name(), &package.sha256[..8]))
    }

    /// The folder that holds the package's programs. They appear there all at once, and only verified.
    pub async fn install(&self, package: &Package, reporter: &Reporter) -> Result<PathBuf> {
        let folder = self.folder(package);
        let is_installed = || package.file_names().all(|name| folder.join(name).is_file());
        if is_installed() {
            return Ok(folder);
        }
        let say = || reporter.note(format!("waiting for another run to download {}", package.name()));
        let _lock = files::lock(&folder.with_added_extension("lock"), say).await?;
        if !is_installed() {
            let archive = self.download(package, reporter).await?;
            let (package, target) = (*package, folder.clone());
            let unpacked =
                tokio::task::spawn_blocking(move || unpack::programs(&package, &archive, &target)).await;
            unpacked.map_err(|error| Error::failed(format!("cannot unpack {}: {error}", package.file)))??;
        }
        Ok(folder)
    }

    /// The package's archive, verified.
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
        let reported = std::sync::atomic::AtomicU64::new(u64::MAX);
        let progress = |received: u64| {
            let percent = received * 100 / package.size;
            if reported.swap(percent, std::sync::atomic::Ordering::Relaxed) != percent {
                reporter.download(package.name(), received, package.size);
            }
        };
        let archive = web::download(&url, package.size * 2, progress).await.map_err(|cause| {
            Error::failed(format!("cannot download {}: {cause}", web::shown(&url)))
                .hint(format!("run again, set SETTLE_MIRROR to a copy of {CHANNEL}, {OWN_BINARIES}"))
        })?;

        let found = hex::encode(Sha256::digest(&archive));
        if found != package.sha256 {
            return Err(Error::failed(format!(
                "{} has the wrong checksum, and was discarded",
                web::shown(&url)
            ))
            .details([format!("expected sha256 {}", package.sha256), format!("received sha256 {found}")])
            .hint("a proxy or mirror may have changed the file; run again to download it anew"));
        }
        Ok(archive)
    }
}
