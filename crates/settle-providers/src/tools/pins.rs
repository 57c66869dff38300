//! The exact packages that Settle fetches.

use super::Package;

pub const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    size: 23_939_076,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};

/// Helm 4 offers `lookup` only together with a validation that fails for kinds not yet installed.
pub const HELM: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    size: 13_138_650,
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    programs: &["helm"],
};

pub const KUSTOMIZE: Package = Package {
    file: "kustomize-5.8.1-ha8f183a_0.conda",
    size: 8_858_163,
    sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    programs: &["kustomize"],
};

/// Newest first. The first is the default.
pub const KUBERNETES: &[Package] = &[
    server(
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        62_080_794,
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    ),
    server(
        "kubernetes-server-1.34.0-h6950dcc_0.conda",
        61_788_074,
        "4c17b091d4a19ee33caf4bb0a693f200acdef2509956cbdf400f7fce4b35852a",
    ),
    server(
        "kubernetes-server-1.33.4-hc050d84_0.conda",
        73_267_196,
        "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
    ),
    server(
        "kubernetes-server-1.33.2-h90cef28_0.conda",
        73_233_716,
        "8276d0ac84c5d383b6b4552eaa43d593a8a15c8fc4c9a4bc5cc4b07f02cd02f2",
    ),
    server(
        "kubernetes-server-1.32.3-h6d84b8b_0.conda",
        65_924_878,
        "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
    ),
    server(
        "kubernetes-server-1.32.2-h6d84b8b_0.conda",
        65_882_254,
        "bbed8b69ea99bac5f6c0319de9db88ba70c9de3bfecae2224e2b1b0c4ee24c43",
    ),
    server(
        "kubernetes-server-1.31.4-h6d84b8b_0.conda",
        64_643_914,
        "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
    ),
];

const fn server(file: &'static str, size: u64, sha256: &'static str) -> Package {
    Package { file, size, sha256, programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"] }
}
