//! The exact packages that Settle downloads, each with its size and checksum.

use super::package::Package;

/// The store of a local cluster's control plane, for every version of Kubernetes.
pub const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    size: 23_939_076,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};

/// Renders charts on a machine that has no Helm. Charts that were applied before Settle wrote release records were rendered
/// with this version, and must come out the same.
pub const HELM: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    size: 13_138_650,
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    programs: &["helm"],
};

/// Renders kustomizations.
pub const KUSTOMIZE: Package = Package {
    file: "kustomize-5.8.1-ha8f183a_0.conda",
    size: 8_858_163,
    sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    programs: &["kustomize"],
};

/// Decrypts manifests and values files on a machine that has no `sops`.
pub const SOPS: Package = Package {
    file: "go-sops-3.13.1-hfc2019e_1.conda",
    size: 29_815_936,
    sha256: "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
    programs: &["sops"],
};

/// The control plane's programs for each supported version, newest first. The first is the default.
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

/// Describes a package of the control plane's programs.
const fn server(file: &'static str, size: u64, sha256: &'static str) -> Package {
    Package { file, size, sha256, programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"] }
}

/// The kubelet and kube-proxy of a real node, newest first. conda-forge has none for 1.33.2.
pub const NODES: &[Package] = &[
    node(
        "kubernetes-node-1.34.3-h6950dcc_0.conda",
        41_702_021,
        "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    ),
    node(
        "kubernetes-node-1.34.0-h6950dcc_0.conda",
        41_525_275,
        "464c7f3aa374e023cdb066b32e1715141a8c41c71a9c4c21e3a3e31199cda5cf",
    ),
    node(
        "kubernetes-node-1.33.4-hc050d84_0.conda",
        49_436_300,
        "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    ),
    node(
        "kubernetes-node-1.32.3-h6d84b8b_0.conda",
        44_484_470,
        "063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786",
    ),
    node(
        "kubernetes-node-1.32.2-h6d84b8b_0.conda",
        44_472_459,
        "f47bc0a3eb54bd87ba5738d12e16c98e11cd0fb1020e7e0b820fc4846e80b63e",
    ),
    node(
        "kubernetes-node-1.31.4-h6d84b8b_0.conda",
        43_180_033,
        "9e274292d2ea18eafc4901e1343a4efd36bb8ed441d2cdd24498a3ec4d421006",
    ),
];

/// Describes a package of a node's programs.
const fn node(file: &'static str, size: u64, sha256: &'static str) -> Package {
    Package { file, size, sha256, programs: &["kubelet", "kube-proxy"] }
}

/// The container runtime of a real node.
pub const RUNC: Package = Package {
    file: "runc-1.4.1-hc050d84_0.conda",
    size: 6_891_496,
    sha256: "6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250",
    programs: &["runc"],
};

/// The library for [`RUNC`], which needs a newer version than most distributions have.
pub const LIBSECCOMP: Package = Package {
    file: "libseccomp-2.6.0-hb03c661_0.conda",
    size: 95_153,
    sha256: "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
    programs: &["lib/libseccomp.so.2.6.0"],
};

/// The plugins that give pods on a real node their addresses and host ports.
pub const CNI_PLUGINS: Package = Package {
    file: "cni-plugins-1.3.0-ha8f183a_0.conda",
    size: 30_645_988,
    sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
    programs: &["lib/cni/host-local", "lib/cni/loopback", "lib/cni/portmap", "lib/cni/ptp"],
};

/// Connects the private network of real nodes to the outside, without root.
pub const PASTA: Package = Package {
    file: "passt-2025_06_11.0293c6f-h9462f63_0.conda",
    size: 168_359,
    sha256: "8f46bd0a2f60e71c7c0f14e60e0d2cff41170631a17342539e0bab9f418b4dac",
    programs: &["pasta"],
};

/// Serves cluster DNS for real nodes, and is also offered as a built-in image.
pub const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    size: 13_820_267,
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    programs: &["coredns"],
};

/// The program in the built-in Traefik image.
pub const TRAEFIK: Package = Package {
    file: "traefik-3.7.1-h1266ff2_0.conda",
    size: 88_791_147,
    sha256: "3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a",
    programs: &["traefik"],
};

/// The program in the built-in Caddy image.
pub const CADDY: Package = Package {
    file: "caddy-2.11.2-hfc2019e_0.conda",
    size: 16_929_016,
    sha256: "b8bdc235d38389f7cce76b8f75ce36d47e3f5bb7af631883328d9793be350622",
    programs: &["caddy"],
};
