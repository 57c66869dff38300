//! Accepts connections and copies data between them, for both directions of the gateway.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};

/// The pause after a failed `accept`. That happens when descriptors run out, and passes once some connections
/// have ended.
pub(super) const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Accepts connections forever, and handles each in a task of its own. A handler's error is not logged: the
/// peer sees its connection close.
pub(super) async fn serve<F>(listener: TcpListener, handle: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((client, from)) => {
                // If this fails, the connection is only slower.
                let _ = client.set_nodelay(true);
                tokio::spawn(handle(client, from));
            }
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_PAUSE).await,
        }
    }
}

/// Copies data between two connections, in both directions, until both have ended.
pub(super) async fn splice(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: TcpStream,
) -> io::Result<()> {
    const BUFFER: usize = 32 << 10;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.map(drop)
}
