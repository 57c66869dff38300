//! Certificates and sockets for the testbed's servers.

use std::{net::SocketAddr, sync::Arc};

use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpSocket;
use tokio_rustls::TlsAcceptor;

/// Returns the implementation of TLS that the testbed uses.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// A certificate and its private key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// Generates a certificate for `host` that is its own authority.
    pub fn self_signed(host: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }

    /// Reads the files `<stem>.crt` and `<stem>.key`.
    pub(crate) fn read(stem: &std::path::Path) -> Self {
        let read = |extension: &str| std::fs::read_to_string(stem.with_extension(extension)).unwrap();
        Self { certificate: read("crt"), key: read("key") }
    }

    /// Returns the certificate in base64, as a webhook's `caBundle` takes it.
    pub fn ca_bundle(&self) -> String {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &self.certificate)
    }

    /// Returns the certificate chain and the key in the form that rustls takes.
    pub(crate) fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (
            vec![CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap(),
        )
    }

    pub(crate) fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        self.server_config(protocol).into()
    }

    /// Returns the TLS settings of a server that offers only `protocol`, which is `h2` or `http/1.1`.
    pub(crate) fn server_config(&self, protocol: &str) -> Arc<ServerConfig> {
        let (certificates, key) = self.der();
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_no_client_auth().with_single_cert(certificates, key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    }
}

/// Binds a socket without listening on it. Until it listens, the port is reserved and connections to it are
/// refused.
pub(crate) fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}
