//! The gateway, which is the one process with sockets both on this machine's network and on the cluster's.
//!
//! Inbound, it carries the published ports and the API server's calls to pods and kubelets. Outbound, it
//! carries calls to the API server, image pulls, lookups of outside names and, if there is no pasta, the
//! pods' TCP connections. It also runs the two [`controllers`] that a cloud would.

mod controllers;
mod inbound;
mod outbound;
mod relay;
mod router_sockets;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use settle_core::Result;
use sha2::{Digest, Sha256};
use tokio::{
    net::{TcpListener, UnixListener},
    task::JoinSet,
};

pub(super) use self::{controllers::PROVISIONER, inbound::reaches_node_port};
use self::{
    inbound::Inbound,
    relay::{ACCEPT_RETRY_PAUSE, serve},
    router_sockets::RouterSockets,
};
use super::{
    addresses,
    addresses::{API_PORT, EGRESS_PORT, REGISTRY_PORT, RESOLVER_PORT},
    error::cannot,
    images::{ImageStore, registry::Registry},
    namespaces,
    network::Router,
    published::PortMapping,
    run_files,
    run_files::TUNNEL_SOCKET,
};
use crate::local::ports;

/// The environment variables that decide how the gateway reaches registries. Apart from `PATH`, it gets no
/// others from the user's environment.
pub(super) const VARIABLES: [&str; 10] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// Returns a digest of the current values of [`VARIABLES`]. Only the digest is stored, because a proxy's URL
/// may hold a password.
pub(super) fn proxy_digest() -> String {
    hex::encode(Sha256::digest(format!("{:?}", VARIABLES.map(std::env::var_os))))
}

/// What the gateway reads from its settings file. It is restarted whenever these change.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    pub(super) router: Router,
    pub(super) has_pasta: bool,
    /// The API server's port on the machine's loopback address.
    pub(super) api_port: u16,
    pub(super) ports: Vec<PortMapping>,
    pub(super) mirrors: BTreeMap<String, String>,
    /// The cache folder that the user's clusters share.
    pub(super) cache: PathBuf,
    /// The [`proxy_digest`], which is here so that the settings change when the proxy variables do.
    pub(super) proxy: String,
}

/// Runs the gateway process until it is killed or one of its services fails.
pub(super) fn run(settings: Settings) -> Result<()> {
    // Root may bind a port below 1024 only until it enters the cluster's user namespace.
    let published: Vec<_> = settings.ports.iter().map(PortMapping::bind).collect::<Result<_>>()?;
    namespaces::raise_file_limit()?;
    let network = settings.router.join_user_namespace()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.map_err(cannot("start"))?.block_on(async {
        let sockets = RouterSockets::enter(network).await?;
        let router = settings.router.clone();
        let has_pasta = settings.has_pasta;
        sockets.run(move || router.route_outward(has_pasta)).await.map_err(cannot("set up the router"))??;

        let mut services = JoinSet::new();
        let (node_addresses, controllers) = controllers::start().await?;
        services.spawn(controllers);
        serve_outbound(&settings, &sockets, &mut services).await?;
        serve_inbound(&settings, Inbound::new(sockets, node_addresses), published, &mut services)?;
        run_files::announce_ready("gateway")?;
        services.join_next().await.transpose().map(drop).map_err(cannot("go on"))
    })
}

/// Starts the services that the cluster calls at the router's address.
async fn serve_outbound(
    settings: &Settings,
    sockets: &RouterSockets,
    services: &mut JoinSet<()>,
) -> Result<()> {
    let api_server = ports::address(settings.api_port);
    services
        .spawn(serve(sockets.listen(API_PORT).await?, move |client, _| outbound::relay(client, api_server)));

    // Only nodes may use the registry, since a pod could use it to send requests to this machine's loopback
    // address.
    let registry = Registry::new(ImageStore::new(Path::new(""), &settings.cache), settings.mirrors.clone())?;
    services.spawn(serve(sockets.listen(REGISTRY_PORT).await?, move |client, from| {
        let registry = registry.clone();
        async move {
            match from.ip() {
                IpAddr::V4(address) if addresses::is_on_node_network(address) => registry.serve(client).await,
                _ => Ok(()),
            }
        }
    }));

    services.spawn(outbound::relay_dns_datagrams(sockets.bind_udp(RESOLVER_PORT).await?));
    services
        .spawn(serve(sockets.listen(RESOLVER_PORT).await?, |client, _| outbound::relay_dns_stream(client)));
    if !settings.has_pasta {
        services
            .spawn(serve(sockets.listen(EGRESS_PORT).await?, |client, _| outbound::relay_redirected(client)));
    }
    Ok(())
}

/// Starts the services that this machine calls: the published ports, whose listeners are `published`, and the
/// API server's tunnel.
fn serve_inbound(
    settings: &Settings,
    inbound: Inbound,
    published: Vec<std::net::TcpListener>,
    services: &mut JoinSet<()>,
) -> Result<()> {
    for (listener, &PortMapping { node, .. }) in published.into_iter().zip(&settings.ports) {
        let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
        let inbound = inbound.clone();
        let relay = move |client, _| inbound.clone().relay_to_node_port(client, node);
        services.spawn(serve(listener.map_err(cannot("publish a port"))?, relay));
    }
    // An earlier start may have left its socket behind.
    let _ = std::fs::remove_file(TUNNEL_SOCKET);
    let tunnel = UnixListener::bind(TUNNEL_SOCKET).map_err(cannot("listen for the API server"))?;
    services.spawn(async move {
        loop {
            match tunnel.accept().await {
                Ok((client, _)) => {
                    tokio::spawn(inbound.clone().tunnel(client));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_PAUSE).await,
            }
        }
    });
    Ok(())
}
