//! Limits how long a connection to an axum server may last, which axum has no setting for.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::serve::Listener;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Sleep, sleep},
};

/// A listener whose connections each expire a fixed time after they were accepted.
pub(super) struct TimeLimitedListener {
    tcp: TcpListener,
    max_age: Duration,
}

impl TimeLimitedListener {
    pub(super) fn new(tcp: TcpListener, max_age: Duration) -> Self {
        Self { tcp, max_age }
    }
}

impl Listener for TimeLimitedListener {
    type Io = TimeLimitedStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        let (stream, peer) = Listener::accept(&mut self.tcp).await;
        (TimeLimitedStream { stream, expiry: Box::pin(sleep(self.max_age)) }, peer)
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}

/// A connection whose reads and writes fail once it has expired, which makes the server close it.
pub(super) struct TimeLimitedStream {
    stream: TcpStream,
    expiry: Pin<Box<Sleep>>,
}

impl TimeLimitedStream {
    /// Fails if the connection has expired. Otherwise it arranges for the task to be woken when it does.
    fn check_expiry(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        match self.expiry.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(()),
        }
    }
}

impl AsyncRead for TimeLimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_expiry(context)?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for TimeLimitedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_expiry(context)?;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        time::{Instant, timeout},
    };

    use super::*;

    #[tokio::test]
    async fn idle_and_unfinished_requests_are_disconnected() {
        let max_age = Duration::from_millis(200);
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = tcp.local_addr().unwrap();
        tokio::spawn(axum::serve(TimeLimitedListener::new(tcp, max_age), Router::new()).into_future());

        for sent in ["", "GET / HTTP/1.1\r\nhost: te"] {
            let started = Instant::now();
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(sent.as_bytes()).await.unwrap();
            let closed = timeout(Duration::from_secs(10), client.read_to_end(&mut Vec::new())).await;
            assert!(closed.is_ok(), "still open after {sent:?}");
            assert!(started.elapsed() >= max_age);
        }
    }
}
