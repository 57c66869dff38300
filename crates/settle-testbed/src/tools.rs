//! The programs that tests need. Each is downloaded once, into a cache under `target/`.

use std::path::{Path, PathBuf};

use settle_core::event::Reporter;
pub use settle_io::tools::pins::{CADDY, COREDNS, ETCD, HELM, KUSTOMIZE, SOPS, TRAEFIK};
use settle_io::tools::{Package, Toolbox, pins};
use settle_providers::local::nodes::real::SHARED_PACKAGES;

pub use crate::repository::workspace;
use crate::skip;

/// The machine's BusyBox, which goes into every test image.
pub(crate) const BUSYBOX: &str = "/bin/busybox";

/// The control plane of the default version of Kubernetes.
pub const SERVER: Package = pins::KUBERNETES[0];
/// The control plane of the minor version before [`SERVER`], for tests to upgrade from.
pub const OLD_SERVER: Package = pins::KUBERNETES[2];

/// The programs of a node at the version of [`SERVER`], including kubeadm.
pub const NODE: Package = Package { programs: WITH_KUBEADM, ..pins::NODES[0] };
/// The programs of a node at the version of [`OLD_SERVER`], including kubeadm.
pub const OLD_NODE: Package = Package { programs: WITH_KUBEADM, ..pins::NODES[2] };
/// The programs to unpack from a node's package for tests, which need kubeadm too.
const WITH_KUBEADM: &[&str] = &["kubeadm", "kubelet", "kube-proxy"];

/// The tool with which tests push images to a registry.
pub(crate) const CRANE: Package = Package {
    file: "crane-0.21.6-hfc2019e_0.conda",
    size: 4_525_842,
    sha256: "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
    programs: &["crane"],
};

/// The two tools that push OCI artifacts.
pub const FLUX: Package = Package {
    file: "flux-2.8.8-hfc2019e_0.conda",
    size: 21_250_613,
    sha256: "12cb961cfdf5d6b0db0c5472780fcb8c97df02be05c31da5e52c8fc766b88e5b",
    programs: &["flux"],
};
pub const ORAS: Package = Package {
    file: "oras-1.2.3-ha770c72_0.conda",
    size: 4_155_651,
    sha256: "29a6081af527826232fa3c2cb7379279060c1ffd4088caba855cbc4961325ce1",
    programs: &["oras"],
};

/// The tool that makes keys for SOPS.
pub const AGE: Package = Package {
    file: "age-1.3.1-hfc2019e_1.conda",
    size: 5_823_491,
    sha256: "08a4c0253f8a5059fb501092eaf370378d881a885134876d7324774fa5cfbbec",
    programs: &["age-keygen"],
};

/// The present major version of Helm. [`HELM`] is the one before.
pub const HELM_4: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    size: 14_583_884,
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};

/// The package that holds kubectl.
pub const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    size: 26_335_888,
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &["kubectl"],
};

/// Returns the cache of programs that all tests share. `SETTLE_TEST_CACHE` overrides its folder.
pub fn toolbox() -> Toolbox {
    let cache = std::env::var_os("SETTLE_TEST_CACHE")
        .map_or_else(|| workspace().join("target/test-cache"), PathBuf::from);
    Toolbox::new(cache, std::env::var("SETTLE_MIRROR").ok())
}

fn block_on<T>(work: impl Future<Output = settle_core::Result<T>>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work).unwrap()
}

/// Installs the package unless the cache has it, and returns the folder that holds its programs.
pub fn install(package: &Package) -> PathBuf {
    block_on(toolbox().install(package, &Reporter::silent()))
}

/// Returns the package's file as it is downloaded, for a test to serve from a mirror of its own.
pub fn archive(package: &Package) -> Vec<u8> {
    let path = toolbox().cache.join(package.file);
    std::fs::read(&path).unwrap_or_else(|_| {
        let archive = block_on(toolbox().download(package, &Reporter::silent()));
        settle_io::files::create_private_dir(&toolbox().cache).unwrap();
        settle_io::files::write_private(&path, &archive).unwrap();
        archive
    })
}

/// Downloads what real nodes need, so that Settle itself fetches nothing. Returns `None` if the machine lacks
/// a program, and the test has to be skipped.
pub fn provide_real_nodes() -> Option<()> {
    let needed = ["/usr/bin/containerd", "/usr/sbin/nft", "/usr/sbin/xtables-nft-multi", BUSYBOX];
    if let Some(program) = needed.into_iter().find(|program| !Path::new(program).exists()) {
        return skip(&format!("real nodes need {program}, which scripts/test installs"));
    }
    for package in SHARED_PACKAGES.iter().chain(&[ETCD, SERVER, NODE]) {
        install(package);
    }
    Some(())
}

/// Returns the full path of a tool that `scripts/test` has fetched, or `None` if it is missing and the test
/// has to be skipped.
pub fn prepared(path: &str) -> Option<PathBuf> {
    let full_path = workspace().join("target/test-tools").join(path);
    if full_path.exists() {
        Some(full_path)
    } else {
        skip(&format!("this test needs {path}, which scripts/test fetches"))
    }
}
