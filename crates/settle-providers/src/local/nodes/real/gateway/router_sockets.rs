//! Creates sockets on the cluster's network.
//!
//! A socket belongs for life to the network namespace of the thread that created it. So one thread of the
//! gateway stays in the router's namespace and creates sockets for the other threads, which stay on the
//! machine's network.

use std::{
    io,
    net::{SocketAddr, SocketAddrV4},
    sync::mpsc,
    time::Duration,
};

use settle_core::Result;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, UdpSocket},
    sync::oneshot,
    time::timeout,
};

use crate::local::nodes::real::{addresses::ROUTER, error::cannot, namespaces::Namespace};

/// How long a connection into the cluster may take to open.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Work for the thread in the router's namespace.
type Job = Box<dyn FnOnce() + Send>;

/// A handle on the thread that lives in the router's network namespace.
#[derive(Clone)]
pub(super) struct RouterSockets(mpsc::Sender<Job>);

impl RouterSockets {
    /// Starts the thread, and moves it into the namespace `network`.
    pub(super) async fn enter(network: Namespace) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for job in jobs {
                job();
            }
        });
        let sockets = Self(sender);
        sockets.run(move || network.join()).await.map_err(cannot("reach the cluster's network"))??;
        Ok(sockets)
    }

    /// Runs `job` in the router's network namespace.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = oneshot::channel();
        // If the thread has gone, the job is dropped, and waiting for its outcome fails below.
        let _ = self.0.send(Box::new(move || drop(sender.send(job()))));
        outcome.await.map_err(io::Error::other)
    }

    /// Opens a TCP connection to an address in the cluster.
    pub(super) async fn connect(&self, address: SocketAddrV4) -> io::Result<TcpStream> {
        let socket = self.run(TcpSocket::new_v4).await??;
        timeout(CONNECT_TIMEOUT, socket.connect(address.into())).await?
    }

    /// Listens for TCP connections at the router's address.
    pub(super) async fn listen(&self, port: u16) -> Result<TcpListener> {
        let listen = async {
            let socket = self.run(TcpSocket::new_v4).await??;
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::from((ROUTER, port)))?;
            socket.listen(1024)
        };
        listen.await.map_err(cannot(format!("listen on {ROUTER}:{port}")))
    }

    /// Binds a UDP socket at the router's address.
    pub(super) async fn bind_udp(&self, port: u16) -> Result<UdpSocket> {
        let bind = async {
            let socket = self.run(move || std::net::UdpSocket::bind((ROUTER, port))).await??;
            socket.set_nonblocking(true)?;
            UdpSocket::from_std(socket)
        };
        bind.await.map_err(cannot(format!("listen on {ROUTER}:{port}")))
    }
}
