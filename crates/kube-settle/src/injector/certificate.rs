//! Issues and rotates the webhook's self-signed TLS certificate. Its private key never leaves the process.
//!
//! A new certificate is first added to the CA bundle of the webhook configuration. It is served only once API servers
//! have had time to load that bundle, so that no request fails during a rotation.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    pki_types::PrivateKeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use settle_core::{Error, Result, credentials::SERVICE_HOST};
use tokio::{sync::watch, time::sleep};

use super::clock;

/// How long before its issue a certificate becomes valid, so that an API server whose clock is behind accepts it.
const BACKDATING: Duration = Duration::from_secs(3600);
/// How long API servers are given to load a CA bundle after it has changed.
pub(super) const BUNDLE_LOAD_TIME: Duration = Duration::from_secs(1);
/// How often the system clock is read while the next rotation is awaited.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// The last line of a certificate in PEM, at which a bundle is split into its certificates.
const PEM_END: &str = "-----END CERTIFICATE-----\n";
/// How many certificates of other injectors are kept in the CA bundle. While one injector pod replaces another, API
/// servers have to trust both.
const MAX_OTHER_CERTIFICATES: usize = 2;

/// One certificate, both as text for the CA bundle and with its key for TLS handshakes.
#[derive(Debug, Clone)]
struct Certificate {
    pem: String,
    key: Arc<CertifiedKey>,
}

/// The certificates of this injector. Rustls asks it for the current one at each handshake.
#[derive(Debug)]
pub(super) struct Certificates {
    lifetime: Duration,
    /// The certificate that is being served. During a rotation, its successor follows it.
    held: watch::Sender<Vec<Certificate>>,
    /// The length of `held` when the cluster's CA bundle was last seen to contain all of it, or zero if any was missing.
    published: watch::Sender<usize>,
}

impl Certificates {
    /// Issues the first certificate. It and each of its successors are valid for `lifetime`.
    pub(super) fn new(lifetime: Duration) -> Result<Self> {
        Ok(Self {
            lifetime,
            held: watch::Sender::new(vec![issue(lifetime)?]),
            published: watch::Sender::new(0),
        })
    }

    /// Takes the cluster's CA bundle in base64, and returns it with this injector's certificates added, or `None` if it
    /// has them already. It also records which was the case, since a rotation waits for its certificate to be there.
    pub(super) fn updated_bundle(&self, live_bundle: &str) -> Option<String> {
        let decoded = BASE64_STANDARD.decode(live_bundle).unwrap_or_default();
        let live = String::from_utf8(decoded).unwrap_or_default();
        let held = self.held.borrow();
        let ours: Vec<&str> = held.iter().rev().map(|certificate| certificate.pem.as_str()).collect();
        if ours.iter().all(|pem| live.contains(pem)) {
            self.published.send_replace(ours.len());
            return None;
        }
        self.published.send_replace(0);
        let others = live
            .split_inclusive(PEM_END)
            .filter(|pem| pem.ends_with(PEM_END) && !ours.contains(pem))
            .take(MAX_OTHER_CERTIFICATES);
        let bundle: String = ours.iter().copied().chain(others).collect();
        Some(BASE64_STANDARD.encode(bundle))
    }

    /// Returns a receiver that is notified when a certificate is issued or retired, so that the controller can publish
    /// a new one. Waiting on it is safe to cancel.
    pub(super) fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.held.subscribe()
    }

    /// Replaces the certificate whenever a third of its lifetime has passed. It returns only if it cannot issue one.
    pub(super) async fn keep_rotating(&self) -> Error {
        loop {
            clock::sleep_until(SystemTime::now() + self.lifetime / 3, CLOCK_CHECK_INTERVAL).await;
            match issue(self.lifetime) {
                Ok(successor) => self.held.send_modify(|held| held.push(successor)),
                Err(error) => return error,
            }
            // This waits until the bundle has both certificates. It cannot fail, because `self` holds the sender.
            let _ = self.published.subscribe().wait_for(|published| *published == 2).await;
            sleep(BUNDLE_LOAD_TIME).await;
            self.published.send_replace(0);
            self.held.send_modify(|held| {
                held.remove(0);
            });
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.held.borrow().first().map(|certificate| certificate.key.clone())
    }
}

fn issue(lifetime: Duration) -> Result<Certificate> {
    self_signed(lifetime).map_err(|error| Error::failed(format!("cannot make a certificate: {error}")))
}

/// Makes a key and a certificate for both addresses that an injector can have: its Service when it runs in a pod, and
/// the loopback address when it runs as a process of a local cluster.
fn self_signed(lifetime: Duration) -> Result<Certificate, Box<dyn std::error::Error>> {
    let mut params = rcgen::CertificateParams::new([SERVICE_HOST.to_owned(), "127.0.0.1".to_owned()])?;
    let now = SystemTime::now();
    params.not_before = (now - BACKDATING).into();
    params.not_after = (now + lifetime).into();
    let key_pair = rcgen::KeyPair::generate()?;
    let certificate = params.self_signed(&key_pair)?;
    let key = CertifiedKey::from_der(
        vec![certificate.der().clone()],
        PrivateKeyDer::try_from(key_pair.serialize_der())?,
        &rustls::crypto::aws_lc_rs::default_provider(),
    )?;
    Ok(Certificate { pem: certificate.pem(), key: key.into() })
}
