//! The programs that tests need. They are downloaded once, into `target/`.

use std::path::{Path, PathBuf};

use settle_core::event::Reporter;
pub use settle_providers::tools::pins::{ETCD, HELM, KUSTOMIZE};
use settle_providers::tools::{Package, Toolbox, pins};

pub const SERVER: Package = pins::KUBERNETES[0];
/// To upgrade from.
pub const OLD_SERVER: Package = pins::KUBERNETES[2];

pub(crate) const NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    size: 41_702_021,
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    programs: &["kubeadm", "kubelet", "kube-proxy"],
};

pub(crate) const OLD_NODE: Package = Package {
    file: "kubernetes-node-1.33.4-hc050d84_0.conda",
    size: 49_436_300,
    sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    programs: &["kubeadm", "kubelet"],
};

pub const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    size: 26_335_888,
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &["kubectl"],
};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn toolbox() -> Toolbox {
    let cache = std::env::var_os("SETTLE_TEST_CACHE")
        .map_or_else(|| workspace().join("target/test-cache"), PathBuf::from);
    Toolbox { cache, mirror: std::env::var("SETTLE_MIRROR").ok() }
}

fn block_on<T>(work: impl Future<Output = settle_core::Result<T>>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work).unwrap()
}

/// The folder that holds the package's programs.
pub fn install(package: &Package) -> PathBuf {
    block_on(toolbox().install(package, &Reporter::silent()))
}

/// The package as it is downloaded, for a test to serve from a mirror of its own.
pub fn archive(package: &Package) -> Vec<u8> {
    let path = toolbox().cache.join(package.file);
    std::fs::read(&path).unwrap_or_else(|_| {
        let archive = block_on(toolbox().download(package, &Reporter::silent()));
        settle_providers::files::create_private_dir(&toolbox().cache).unwrap();
        settle_providers::files::write_private(&path, &archive).unwrap();
        archive
    })
}
