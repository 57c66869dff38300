//! The gateway: the one process with sockets both on this machine's network and on the cluster's.
//!
//! Inward, it carries the API server's calls to pods and kubelets, and the published ports. Outward, it carries calls
//! to the API server, image pulls, the lookup of outside names and, without pasta, the pods' TCP connections.
//! It also runs the two [`controllers`] that a cloud would.

mod controllers;
mod inside;
mod inward;
mod outward;

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use settle_core::Result;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener},
    task::JoinSet,
};

pub(super) use self::{
    controllers::PROVISIONER,
    inward::{TUNNEL_SOCKET, reaches_node_port},
};
use self::{inside::Inside, inward::Inward};
use super::{
    addresses::{self, API_PORT, EGRESS_PORT, REGISTRY_PORT, RESOLVER_PORT},
    cannot,
    images::{Store, registry::Registry},
    internal,
    network::Router,
    published::Published,
};
use crate::local::ports;

/// The variables that decide how the gateway reaches registries. It gets no others from the user's environment.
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

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    pub(super) router: Router,
    pub(super) has_pasta: bool,
    pub(super) api_port: u16,
    pub(super) ports: Vec<Published>,
    pub(super) mirrors: BTreeMap<String, String>,
    pub(super) cache: PathBuf,
    /// A digest of [`VARIABLES`], so that the settings change when they do.
    pub(super) proxy: String,
}

pub(super) fn run(settings: Settings) -> Result<()> {
    // Root may bind a port below 1024 only until it enters the cluster's user namespace.
    let published: Vec<_> = settings.ports.iter().map(Published::bind).collect::<Result<_>>()?;
    internal::raise_file_limit()?;
    let network = settings.router.join_user_namespace()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.map_err(cannot("start"))?.block_on(async {
        let inside = Inside::enter(network).await?;
        let (router, has_pasta) = (settings.router.clone(), settings.has_pasta);
        inside.run(move || router.route_outward(has_pasta)).await.map_err(cannot("set up the router"))??;

        let mut services = JoinSet::new();
        let (node_addresses, controllers) = controllers::start().await?;
        services.spawn(controllers);
        serve_outward(&settings, &inside, &mut services).await?;
        serve_inward(&settings, Inward::new(inside, node_addresses), published, &mut services)?;
        internal::announce_ready("gateway")?;
        services.join_next().await.transpose().map(drop).map_err(cannot("go on"))
    })
}

async fn serve_outward(settings: &Settings, inside: &Inside, services: &mut JoinSet<()>) -> Result<()> {
    let api_server = ports::address(settings.api_port);
    services
        .spawn(serve(inside.listen(API_PORT).await?, move |client, _| outward::relay(client, api_server)));

    // A pod could otherwise use the registry to send requests to this machine's loopback address.
    let registry = Registry::new(Store::new(Path::new(""), &settings.cache), settings.mirrors.clone())?;
    services.spawn(serve(inside.listen(REGISTRY_PORT).await?, move |client, from| {
        let registry = registry.clone();
        async move {
            match from.ip() {
                IpAddr::V4(address) if addresses::is_of_a_node(address) => registry.serve(client).await,
                _ => Ok(()),
            }
        }
    }));

    services.spawn(outward::relay_dns_datagrams(inside.bind_udp(RESOLVER_PORT).await?));
    services.spawn(serve(inside.listen(RESOLVER_PORT).await?, |client, _| outward::relay_dns_stream(client)));
    if !settings.has_pasta {
        services
            .spawn(serve(inside.listen(EGRESS_PORT).await?, |client, _| outward::relay_redirected(client)));
    }
    Ok(())
}

fn serve_inward(
    settings: &Settings,
    inward: Inward,
    published: Vec<std::net::TcpListener>,
    services: &mut JoinSet<()>,
) -> Result<()> {
    for (listener, &Published { node, .. }) in published.into_iter().zip(&settings.ports) {
        let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
        let inward = inward.clone();
        let relay = move |client, _| inward.clone().relay_to_node_port(client, node);
        services.spawn(serve(listener.map_err(cannot("publish a port"))?, relay));
    }
    let _none_from_an_earlier_start = std::fs::remove_file(TUNNEL_SOCKET);
    let tunnel = UnixListener::bind(TUNNEL_SOCKET).map_err(cannot("listen for the API server"))?;
    services.spawn(async move {
        loop {
            match tunnel.accept().await {
                Ok((client, _)) => drop(tokio::spawn(inward.clone().tunnel(client))),
                Err(_) => tokio::time::sleep(AFTER_FAILED_ACCEPT).await,
            }
        }
    });
    Ok(())
}

/// Accepting fails when descriptors run out, and then works again once some connections have ended.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Handles each connection in a task of its own. Its error has only one audience, the peer, who sees it close.
async fn serve<F>(listener: TcpListener, handle: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((client, from)) => {
                let _only_slower_without = client.set_nodelay(true);
                tokio::spawn(handle(client, from));
            }
            Err(_) => tokio::time::sleep(AFTER_FAILED_ACCEPT).await,
        }
    }
}

/// Copies in both directions until both have ended.
async fn splice(mut client: impl AsyncRead + AsyncWrite + Unpin, mut server: TcpStream) -> io::Result<()> {
    const BUFFER: usize = 32 << 10;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.map(drop)
}
