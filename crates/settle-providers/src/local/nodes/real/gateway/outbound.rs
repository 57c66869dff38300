//! Carries connections and DNS queries from the cluster to this machine's network.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use nix::sys::socket::{getsockopt, sockopt::OriginalDst};
use tokio::{
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::relay::splice;
use crate::local::nodes::real::addresses;

/// The size of the buffer for one DNS query or answer.
const MAX_DATAGRAM_SIZE: usize = 4096;
/// How long one name server gets before the next is asked.
const DNS_TIMEOUT: Duration = Duration::from_secs(2);

/// Relays a connection from the cluster to `server`.
pub(super) async fn relay(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    splice(client, TcpStream::connect(server).await?).await
}

/// Relays a connection that the router has redirected to the gateway, to the destination that the pod asked
/// for.
pub(super) async fn relay_redirected(client: TcpStream) -> io::Result<()> {
    let destination =
        SocketAddrV4::from(nix::sys::socket::SockaddrIn::from(getsockopt(&client, OriginalDst)?));
    let address = *destination.ip();
    // A privileged pod can forge any destination, and must not reach what listens only on this machine's
    // loopback address.
    if address.is_loopback() || address.is_unspecified() || addresses::is_on_node_network(address) {
        return Ok(());
    }
    relay(client, destination.into()).await
}

/// Relays DNS over TCP to the first of the machine's name servers that accepts the connection.
pub(super) async fn relay_dns_stream(client: TcpStream) -> io::Result<()> {
    splice(client, TcpStream::connect(name_servers().as_slice()).await?).await
}

/// Answers DNS queries over UDP forever, by asking the machine's name servers in turn.
pub(super) async fn relay_dns_datagrams(socket: UdpSocket) {
    let socket = Arc::new(socket);
    let mut buffer = [0; MAX_DATAGRAM_SIZE];
    loop {
        let Ok((size, client)) = socket.recv_from(&mut buffer).await else { continue };
        let socket = socket.clone();
        let query = buffer[..size].to_vec();
        tokio::spawn(async move {
            for server in name_servers() {
                if let Ok(Ok(answer)) = timeout(DNS_TIMEOUT, ask(server, &query)).await {
                    // If the answer is lost, the client asks again.
                    let _ = socket.send_to(&answer, client).await;
                    return;
                }
            }
        });
    }
}

/// Sends one DNS query to `server` over UDP, and returns its answer.
async fn ask(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(MAX_DATAGRAM_SIZE);
    socket.recv_buf(&mut answer).await.map(|_| answer)
}

/// Returns the machine's name servers. They are read for each query, since a laptop may change networks while
/// its cluster runs.
fn name_servers() -> Vec<SocketAddr> {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let address =
        |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok();
    settings.lines().filter_map(address).map(|address| (address, 53).into()).collect()
}
