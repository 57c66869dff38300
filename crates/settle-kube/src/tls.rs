//! The TLS settings for the API server that a kubeconfig names.

use std::sync::Arc;

use kube::{Config, client::ConfigExt};
use rustls::{
    ClientConfig,
    client::Resumption,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use settle_core::{Error, Result};

use crate::{error::unusable_credentials, kubeconfig::Cluster};

/// Makes AWS-LC the process's TLS provider, unless the program has chosen one already.
pub fn install_tls_provider() {
    // This fails only if a provider is already installed.
    let _ = aws_lc_rs::default_provider().install_default();
}

/// Returns the settings with which the server's certificate is checked.
pub(crate) fn client_config(cluster: &Cluster) -> Result<ClientConfig> {
    let mut config = Config::new(http::Uri::default());
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    if let Some(pem) = cluster.authority_pem()? {
        let authorities = certificates(&pem);
        if authorities.is_empty() {
            return Err(Error::input("the kubeconfig's certificate authority is not PEM"));
        }
        config.root_cert = Some(authorities.iter().map(|authority| authority.to_vec()).collect());
        // With a file, `kube` reads the authorities again now and then, so a long run outlasts their rotation.
        config.root_cert_file =
            cluster.certificate_authority.clone().filter(|_| cluster.certificate_authority_data.is_none());
    }
    config.rustls_client_config().map_err(unusable_credentials)
}

/// Returns `base` with a client certificate.
pub(crate) fn with_certificate(base: &ClientConfig, certificate: Option<Arc<CertifiedKey>>) -> ClientConfig {
    let mut config = base.clone();
    if let Some(certificate) = certificate {
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        // A session that is resumed keeps the certificate with which it began, so none is shared with `base`.
        config.resumption = Resumption::default();
    }
    config
}

/// Loads a client certificate and its key. `whose` says in errors where they come from.
///
/// rustls would refuse X.509 v1, although kubectl accepts it. A client only sends its certificate, so it is not parsed.
pub(crate) fn certified_key(
    whose: &str,
    certificate_pem: &[u8],
    key_pem: &[u8],
) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(certificate_pem);
    if chain.is_empty() {
        return Err(Error::input(format!("{whose} client certificate is missing, or is not PEM")));
    }
    let key = PrivateKeyDer::from_pem_slice(key_pem)
        .map_err(|_| Error::input(format!("{whose} client key is missing, encrypted, or not PEM")))?;
    let key = aws_lc_rs::default_provider().key_provider.load_private_key(key).map_err(|_| {
        Error::input(format!("{whose} client key is not RSA of 2048 bits or more, ECDSA or Ed25519"))
    })?;
    Ok(CertifiedKey::new(chain, key).into())
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}

/// Returns bytes that nobody can guess.
pub fn random_token() -> Result<[u8; 32]> {
    let mut token = [0; 32];
    let filled = aws_lc_rs::default_provider().secure_random.fill(&mut token);
    filled.map(|()| token).map_err(|_| Error::failed("the system gives no random numbers"))
}
