//! The injector's own certificate. Its key never leaves the process.
//!
//! A new one is first added to the CA bundle, and served only once API servers have had time to load that.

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

/// For clocks that disagree.
const BACKDATING: Duration = Duration::from_secs(3600);
pub(super) const LOADING: Duration = Duration::from_secs(1);
const PEM_END: &str = "-----END CERTIFICATE-----\n";
/// Certificates of other injectors that a bundle keeps, for while one pod replaces another.
const OTHERS: usize = 2;

#[derive(Debug, Clone)]
struct Certificate {
    pem: String,
    key: Arc<CertifiedKey>,
}

#[derive(Debug)]
pub(super) struct Certificates {
    lifetime: Duration,
    /// The one that is served, then its successor if there is one.
    held: watch::Sender<Vec<Certificate>>,
    /// How many of those the live bundle was last seen to have.
    published: watch::Sender<usize>,
}

impl Certificates {
    pub(super) fn new(lifetime: Duration) -> Result<Self> {
        Ok(Self {
            lifetime,
            held: watch::Sender::new(vec![issue(lifetime)?]),
            published: watch::Sender::new(0),
        })
    }

    /// `bundle`, in base64, with our certificates in it. `None` if it has them already.
    pub(super) fn added_to(&self, bundle: &str) -> Option<String> {
        let present =
            String::from_utf8(BASE64_STANDARD.decode(bundle).unwrap_or_default()).unwrap_or_default();
        let held = self.held.borrow();
        let ours: Vec<&str> = held.iter().rev().map(|certificate| certificate.pem.as_str()).collect();
        let others = present
            .split_inclusive(PEM_END)
            .filter(|pem| pem.ends_with(PEM_END) && !ours.contains(pem))
            .take(OTHERS);
        let is_complete = ours.iter().all(|pem| present.contains(pem));
        self.published.send_replace(if is_complete { ours.len() } else { 0 });
        (!is_complete).then(|| BASE64_STANDARD.encode(ours.iter().copied().chain(others).collect::<String>()))
    }

    /// Returns when there is a new certificate to publish. Safe to cancel.
    pub(super) fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.held.subscribe()
    }

    /// Replaces the certificate each time that a third of its life has passed.
    pub(super) async fn keep_rotating(&self) -> Error {
        loop {
            // A laptop's timers stand still while it sleeps, and its clock does not.
            let due = SystemTime::now() + self.lifetime / 3;
            while let Ok(rest) = due.duration_since(SystemTime::now()) {
                sleep(rest.min(Duration::from_secs(60))).await;
            }
            match issue(self.lifetime) {
                Ok(next) => self.held.send_modify(|held| held.push(next)),
                Err(error) => return error,
            }
            let _we_hold_the_sender =
                self.published.subscribe().wait_for(|published| *published == 2).await.map(drop);
            sleep(LOADING).await;
            self.published.send_replace(0);
            self.held.send_modify(|held| drop(held.remove(0)));
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.held.borrow().first().map(|certificate| certificate.key.clone())
    }
}

fn issue(lifetime: Duration) -> Result<Certificate> {
    let issue = || -> Result<Certificate, Box<dyn std::error::Error>> {
        let mut params = rcgen::CertificateParams::new([SERVICE_HOST.to_owned(), "127.0.0.1".to_owned()])?;
        (params.not_before, params.not_after) =
            ((SystemTime::now() - BACKDATING).into(), (SystemTime::now() + lifetime).into());
        let key = rcgen::KeyPair::generate()?;
        let certificate = params.self_signed(&key)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let key = CertifiedKey::from_der(
            vec![certificate.der().clone()],
            PrivateKeyDer::try_from(key.serialize_der())?,
            &provider,
        )?;
        Ok(Certificate { pem: certificate.pem(), key: key.into() })
    };
    issue().map_err(|error| Error::failed(format!("cannot make a certificate: {error}")))
}
