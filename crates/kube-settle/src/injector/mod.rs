//! `settle injector`, the program that serves the credentials addon. [`settle_core::credentials`] describes the addon.
//!
//! Four loops run side by side. The [`server`] adds the credentials to new pods. The [`controller`] keeps Secrets,
//! service accounts and the webhook's CA bundle up to date. The other two renew the webhook's [`certificate`] and the
//! registry's [`token`].

mod certificate;
mod clock;
mod context;
mod controller;
mod server;
mod tls;
mod token;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use settle_core::{Error, Result, credentials::Settings, event::Reporter};
use settle_engine::Interrupt;
use settle_kube::{Client, KubeconfigOptions};
use tokio::{net::TcpListener, sync::watch, time::sleep};

use self::{certificate::Certificates, context::Injector, controller::Controller};

/// How long the injector goes on serving after it is told to stop, because its Service sends it requests for a little
/// longer.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(3);

/// Runs the injector until it is interrupted, or meets an error that it cannot recover from.
pub(crate) async fn run(
    access: &KubeconfigOptions,
    settings_file: &Path,
    address: SocketAddr,
    certificate_lifetime: Duration,
    interrupt: &Interrupt,
    reporter: &Reporter,
) -> Result<()> {
    let source = settle_sources::read_file(settings_file)?;
    let settings = Settings::from_bytes(&source.bytes)
        .map_err(|why| Error::input(format!("cannot use the settings in {}: {why}", source.name)))?;
    let injector = Arc::new(Injector {
        client: Client::connect(access, reporter).await?,
        settings,
        certificates: Arc::new(Certificates::new(certificate_lifetime)?),
        token: watch::Sender::new(None),
        reporter: reporter.clone(),
    });

    // The injector listens only once it has everything that a pod needs, and API servers trust its certificate.
    let token_lifetime = token::renew(&injector).await?;
    let mut controller = Controller::new(&injector);
    controller.reconcile_at_startup().await;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::failed(format!("cannot listen on {address}: {error}")))?;
    reporter.note(format!("serving on {address}"));

    let _cleanup = interrupt.needs_cleanup();
    let shutdown = async {
        interrupt.raised().await;
        sleep(SHUTDOWN_DELAY).await;
    };
    tokio::select! {
        served = server::serve(listener, injector.clone()) => served,
        never = controller.run() => match never {},
        never = token::keep_renewing(&injector, token_lifetime) => match never {},
        error = injector.certificates.keep_rotating() => Err(error),
        () = shutdown => Ok(()),
    }
}
