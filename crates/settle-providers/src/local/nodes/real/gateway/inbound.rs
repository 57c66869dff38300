//! Carries connections from this machine into the cluster.

use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    path::Path,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    sync::watch,
    time::timeout,
};

use super::{relay::splice, router_sockets::RouterSockets};
use crate::local::nodes::real::run_files::{TUNNEL_SOCKET, connect_within};

/// The host name in a CONNECT request that stands for whichever node accepts the connection.
const ANY_NODE: &str = "any-node";
/// How long a node may stay silent before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(50);

/// Opens connections into the cluster, for published ports and for the API server's tunnel.
#[derive(Clone)]
pub(super) struct Inbound {
    sockets: RouterSockets,
    /// The current addresses of the nodes.
    nodes: watch::Receiver<Vec<Ipv4Addr>>,
}

impl Inbound {
    pub(super) fn new(sockets: RouterSockets, nodes: watch::Receiver<Vec<Ipv4Addr>>) -> Self {
        Self { sockets, nodes }
    }

    /// Relays a connection from a published port to `port` on any node that accepts it.
    pub(super) async fn relay_to_node_port(self, client: TcpStream, port: u16) -> io::Result<()> {
        splice(client, self.connect_to_any_node(port).await?).await
    }

    /// Serves one HTTP CONNECT request on the tunnel socket. Its target is an IPv4 address in the cluster or
    /// [`ANY_NODE`], with a port.
    pub(super) async fn tunnel(self, client: UnixStream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let mut request = String::new();
        let mut header = String::new();
        client.read_line(&mut request).await?;
        while client.read_line(&mut header).await? > "\r\n".len() {}
        let target =
            request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).unwrap_or_default();
        let node_port = target.strip_prefix(ANY_NODE).and_then(|rest| rest.strip_prefix(':')?.parse().ok());
        let server = match (target.parse(), node_port) {
            (Ok(address), _) => self.sockets.connect(address).await,
            (_, Some(port)) => self.connect_to_any_node(port).await,
            _ => Err(io::Error::other("not an address in the cluster")),
        };
        match server {
            Ok(server) => {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                splice(client, server).await
            }
            // The API server quotes the status line in its own error.
            Err(error) => client.write_all(format!("HTTP/1.1 502 {}\r\n\r\n", error.kind()).as_bytes()).await,
        }
    }

    /// Returns a connection to `port` on the first node that accepts one. A `hostPort`, or a Service with
    /// `externalTrafficPolicy: Local`, answers only on some nodes, and the others refuse or drop the
    /// connection.
    async fn connect_to_any_node(&self, port: u16) -> io::Result<TcpStream> {
        let nodes = self.nodes.borrow().clone();
        let mut attempts = FuturesUnordered::new();
        for node in nodes {
            attempts.push(self.sockets.connect(SocketAddrV4::new(node, port)));
            if let Ok(Some(Ok(server))) = timeout(HEAD_START, attempts.next()).await {
                return Ok(server);
            }
        }
        while let Some(attempt) = attempts.next().await {
            if attempt.is_ok() {
                return attempt;
            }
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

/// Returns true if a connection to this port of the nodes is accepted now. It asks the gateway of the cluster
/// in `folder`.
pub(crate) async fn reaches_node_port(folder: &Path, port: u16) -> bool {
    let attempt = async {
        let mut tunnel = BufReader::new(connect_within(folder, TUNNEL_SOCKET).await?);
        tunnel.write_all(format!("CONNECT {ANY_NODE}:{port} HTTP/1.1\r\n\r\n").as_bytes()).await?;
        let mut status = String::new();
        tunnel.read_line(&mut status).await.map(|_| status)
    };
    match timeout(Duration::from_secs(1), attempt).await {
        Ok(Ok(status)) => status.starts_with("HTTP/1.1 200"),
        _ => false,
    }
}
