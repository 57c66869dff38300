//! Accepts TLS connections on behalf of axum, which has no TLS of its own.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::serve::Listener;
use rustls::{ServerConfig, server::ResolvesServerCert};
use settle_core::{Error, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

/// A client that has not completed its TLS handshake in this time is disconnected.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);

/// A listener that yields each connection once its TLS handshake is complete.
pub(super) struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    /// Each handshake runs as its own task, so that a slow client delays no other. A failed one yields `None`.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    /// Wraps `tcp`. The certificate is taken from `certificates` at each handshake, so it can change at any time.
    pub(super) fn new(tcp: TcpListener, certificates: Arc<dyn ResolvesServerCert>) -> Result<Self> {
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|error| Error::failed(format!("cannot set up TLS: {error}")))?
                .with_no_client_auth()
                .with_cert_resolver(certificates);
        Ok(Self { tcp, acceptor: TlsAcceptor::from(Arc::new(config)), handshakes: JoinSet::new() })
    }

    fn start_handshake(&mut self, stream: TcpStream, peer: SocketAddr) {
        // If this fails, the connection still works and is only slower.
        let _ = stream.set_nodelay(true);
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
        self.handshakes.spawn(async move {
            match handshake.await {
                Ok(Ok(stream)) => Some((stream, peer)),
                _ => None,
            }
        });
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => self.start_handshake(stream, peer),
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, time::Instant};

    use super::*;
    use crate::injector::certificate::Certificates;

    #[tokio::test]
    async fn silent_clients_are_disconnected_side_by_side() {
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = tcp.local_addr().unwrap();
        let certificates = Arc::new(Certificates::new(Duration::from_secs(60)).unwrap());
        let mut listener = TlsListener::new(tcp, certificates).unwrap();
        tokio::spawn(async move { listener.accept().await });

        let started = Instant::now();
        let mut clients = Vec::new();
        for _ in 0..3 {
            clients.push(TcpStream::connect(address).await.unwrap());
        }
        for mut client in clients {
            let read = timeout(HANDSHAKE_TIMEOUT * 2, client.read(&mut [0])).await.unwrap();
            assert_eq!(read.unwrap(), 0);
        }
        assert!((HANDSHAKE_TIMEOUT..HANDSHAKE_TIMEOUT * 3).contains(&started.elapsed()));
    }
}
