//! The TLS settings for the API server that a kubeconfig names.

use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Config, client::ConfigExt};
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use settle_core::{Error, Result};

use crate::error::unusable_credentials;

/// Makes AWS-LC the process's TLS provider, unless the program has chosen one already.
pub fn install_tls_provider() {
    // This fails only if a provider is already installed.
    let _ = aws_lc_rs::default_provider().install_default();
}

/// Returns the TLS settings for `config`. `has_token` says that its credentials have already given a bearer token.
///
/// `kube` would hand the client certificate to rustls, which refuses X.509 v1 although kubectl accepts it. A client only
/// sends its certificate and need not parse it, so it is loaded here instead.
pub(crate) fn client_config(config: &Config, has_token: bool) -> Result<ClientConfig> {
    let mut config = config.clone();
    let user = &mut config.auth_info;
    if has_token {
        // Otherwise the credential plugin would be run a second time, to see whether it gives a certificate.
        user.exec = None;
    }
    let certificate_data = user.client_certificate_data.take();
    let certificate =
        read_pem("client certificate", certificate_data.as_deref(), user.client_certificate.take())?;
    let key_data = user.client_key_data.take();
    let key =
        read_pem("client key", key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;

    let mut tls = config.rustls_client_config().map_err(unusable_credentials)?;
    if certificate.is_some() || key.is_some() {
        let identity = certified_key(&certificate.unwrap_or_default(), &key.unwrap_or_default())?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

/// Returns PEM text that a kubeconfig holds as base64 `data`, or else names by its `path`.
fn read_pem(what: &str, data: Option<&str>, path: Option<String>) -> Result<Option<Vec<u8>>> {
    let pem = match (data, path) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| "it is not base64".to_owned())
        }
        (None, Some(path)) => fs::read(&path).map_err(|error| format!("{path}: {error}")),
        (None, None) => return Ok(None),
    };
    pem.map(Some).map_err(|why| Error::input(format!("cannot read the kubeconfig's {what}: {why}")))
}

fn certified_key(certificate_pem: &[u8], key_pem: &[u8]) -> Result<CertifiedKey> {
    let chain: Vec<CertificateDer<'_>> =
        CertificateDer::pem_slice_iter(certificate_pem).collect::<Result<_, _>>().unwrap_or_default();
    if chain.is_empty() {
        return Err(Error::input("the kubeconfig's client certificate is missing, or is not PEM"));
    }
    let key = PrivateKeyDer::from_pem_slice(key_pem)
        .map_err(|_| Error::input("the kubeconfig's client key is missing, encrypted, or not PEM"))?;
    let key = aws_lc_rs::default_provider().key_provider.load_private_key(key).map_err(|_| {
        Error::input("the kubeconfig's client key is not RSA of 2048 bits or more, ECDSA or Ed25519")
    })?;
    Ok(CertifiedKey::new(chain, key))
}

/// Returns bytes that nobody can guess.
pub fn random_token() -> Result<[u8; 32]> {
    let mut token = [0; 32];
    let filled = aws_lc_rs::default_provider().secure_random.fill(&mut token);
    filled.map(|()| token).map_err(|_| Error::failed("the system gives no random numbers"))
}
