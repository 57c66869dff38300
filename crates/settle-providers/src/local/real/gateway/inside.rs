//! Sockets on the cluster's network.
//!
//! A socket belongs for life to the network namespace of the thread that made it. So one thread of the gateway stays
//! in the router's namespace and makes sockets for the others, which stay on the machine's network.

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

use crate::local::real::{addresses::ROUTER, cannot, internal::Namespace};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub(super) struct Inside(mpsc::Sender<Job>);

impl Inside {
    pub(super) async fn enter(network: Namespace) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        let inside = Self(sender);
        inside.run(move || network.join()).await.map_err(cannot("reach the cluster's network"))??;
        Ok(inside)
    }

    /// Runs `job` in the router's network namespace.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = oneshot::channel();
        let _shows_as_a_closed_channel = self.0.send(Box::new(move || drop(sender.send(job()))));
        outcome.await.map_err(io::Error::other)
    }

    pub(super) async fn connect(&self, address: SocketAddrV4) -> io::Result<TcpStream> {
        let socket = self.run(TcpSocket::new_v4).await??;
        timeout(CONNECT_TIMEOUT, socket.connect(address.into())).await?
    }

    pub(super) async fn listen(&self, port: u16) -> Result<TcpListener> {
        let listen = async {
            let socket = self.run(TcpSocket::new_v4).await??;
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::from((ROUTER, port)))?;
            socket.listen(1024)
        };
        listen.await.map_err(cannot(format!("listen on {ROUTER}:{port}")))
    }

    pub(super) async fn bind_udp(&self, port: u16) -> Result<UdpSocket> {
        let bind = async {
            let socket = self.run(move || std::net::UdpSocket::bind((ROUTER, port))).await??;
            socket.set_nonblocking(true)?;
            UdpSocket::from_std(socket)
        };
        bind.await.map_err(cannot(format!("listen on {ROUTER}:{port}")))
    }
}
