//! `settle injector`, which serves the credentials addon. See [`settle_core::credentials`].
//!
//! Four things run side by side: the webhook, the keeper that makes the cluster agree with the settings,
//! and the renewal of the certificate and of the registry's token.

mod certificate;
mod controller;
mod server;
mod token;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use settle_core::{Error, Result, credentials::Settings, event::Reporter};
use settle_engine::Interrupt;
use settle_kube::{Client, KubeconfigOptions};
use tokio::{net::TcpListener, sync::watch, time::sleep};

use self::{certificate::Certificates, controller::Controller};

/// How long it goes on serving once told to stop, while its Service still sends requests.
const DRAIN: Duration = Duration::from_secs(3);

struct Injector {
    client: Client,
    settings: Settings,
    certificates: Arc<Certificates>,
    token: watch::Sender<Option<String>>,
    reporter: Reporter,
}

pub(crate) async fn run(
    access: &KubeconfigOptions,
    settings: &Path,
    address: SocketAddr,
    lifetime: Duration,
    interrupt: &Interrupt,
    reporter: &Reporter,
) -> Result<()> {
    let source = settle_sources::read_file(settings)?;
    let settings = Settings::from_bytes(&source.bytes)
        .map_err(|why| Error::input(format!("cannot use the settings in {}: {why}", source.name)))?;
    let (client, certificates) =
        (Client::connect(access, reporter).await?, Certificates::new(lifetime)?.into());
    let injector = Arc::new(Injector {
        client,
        settings,
        certificates,
        token: watch::Sender::new(None),
        reporter: reporter.clone(),
    });

    // It listens only once it has all that a pod needs, and API servers can trust it.
    let token_lifetime = token::renew(&injector).await?;
    let mut controller = Controller::new(&injector);
    controller.catch_up().await;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::failed(format!("cannot listen on {address}: {error}")))?;
    reporter.note(format!("serving on {address}"));

    let _cleanup = interrupt.needs_cleanup();
    tokio::select! {
        served = server::serve(listener, injector.clone()) => served,
        never = controller.keep() => match never {},
        never = token::keep_renewing(&injector, token_lifetime) => match never {},
        error = injector.certificates.keep_rotating() => Err(error),
        () = async { interrupt.raised().await; sleep(DRAIN).await } => Ok(()),
    }
}
