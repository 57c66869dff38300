//! The client, which repeats each request until it gets an answer that can be believed.
//!
//! This file holds the client's state and its retry loop. The requests themselves are in `read.rs` and `write.rs`.

mod read;
mod response;
mod write;

use std::{sync::Arc, time::Duration};

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use settle_core::{Result, event::Reporter, mask::Mask};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::response::Response;
pub use self::response::Written;
use crate::{
    backoff::Backoff,
    dial::{Dialer, Pool},
    error::ApiError,
    health::Health,
    kubeconfig::KubeconfigOptions,
    request::ApiRequest,
    retry::{self, RetryClass},
    tls::install_tls_provider,
    transport::Transport,
};

/// The time limit of one attempt, which is just over the API server's own. The heartbeat finds a dead connection sooner.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
/// How long credentials may be refused before they count as wrong. A server that is starting refuses service account
/// tokens for a moment.
const UNAUTHORIZED_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a ready server may answer a request with a 500 of no known cause, before that counts as its final answer.
const INTERNAL_ERROR_TIMEOUT: Duration = Duration::from_secs(10);

/// A callback for each failed attempt that is about to be repeated.
pub(crate) type OnRetry<'a> = &'a (dyn Fn(&ApiError) + Sync);

/// A handle on one API server. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    server: Arc<str>,
    namespace: Arc<str>,
    /// Says which cluster and user this is, until that has been reported.
    introduction: Arc<Mutex<Option<String>>>,
    /// The latest error for which a request was repeated, and when it came.
    last_retry: Arc<Mutex<Option<(ApiError, Instant)>>>,
    /// The former values of the Secrets that the run changes. The pods that it replaces may still print them.
    pub(crate) replaced_secrets: Arc<Mutex<Mask>>,
    /// While a lease is held, this is the time until which it is certain to be. Later writes wait for a renewal.
    pub(crate) may_write_until: watch::Sender<Option<Instant>>,
}

impl Client {
    /// Reads the kubeconfig and loads its credentials. Nothing is sent until the first request.
    pub async fn connect(options: &KubeconfigOptions, reporter: &Reporter) -> Result<Self> {
        install_tls_provider();
        let target = options.target()?;
        let url = target.url()?;
        // Anything before an `@` is a user name and a password.
        let server =
            url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        Ok(Self {
            transport: Transport::new(Dialer::new(&target, reporter).await?.into(), reporter.clone()),
            server: server.into(),
            namespace: target.context.namespace.as_deref().unwrap_or("default").into(),
            introduction: Arc::new(Some(target.describe(server)).into()),
            last_retry: Arc::default(),
            replaced_secrets: Arc::default(),
            may_write_until: watch::Sender::new(None),
        })
    }

    /// Returns a clone whose writes do not wait for the lease that this client may hold.
    pub(crate) fn without_lease(&self) -> Self {
        Self { may_write_until: watch::Sender::new(None), ..self.clone() }
    }

    /// Returns a client with a connection of its own, which a load balancer may send to another API server.
    pub(crate) fn reconnected(&self) -> Self {
        let transport = Transport::new(self.transport.dialer.clone(), Reporter::silent());
        Self { transport, ..self.without_lease() }
    }

    /// Returns a connection of its own that speaks HTTP/1, with credentials that are good now.
    pub(crate) async fn http1_pool(&self) -> Result<Pool, ApiError> {
        self.transport.log_in().await?;
        Ok(self.transport.dialer.http1_pool())
    }

    /// Tells the user which cluster and which user this is. It does so only once.
    pub fn introduce(&self, reporter: &Reporter) {
        if let Some(introduction) = self.introduction.lock().take() {
            reporter.note(introduction);
        }
    }

    /// Returns the name of the credential plugin, if requests are waiting for it.
    pub fn awaited_plugin(&self) -> Option<String> {
        self.transport.dialer.login.awaited_plugin()
    }

    /// Returns the API server's host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Returns the namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Returns the time by the API server's clock, which is the one that timestamps in the cluster agree with.
    pub fn now(&self) -> Timestamp {
        self.transport.now()
    }

    /// Subscribes to the server's health, as the heartbeat finds it.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.transport.health.subscribe()
    }

    /// Asks the server whether it is ready now, without waiting for the next heartbeat.
    pub async fn check_health(&self) -> Health {
        self.transport.check_health().await
    }

    /// Sends heartbeats far less often, which suits a client that will mostly be watching.
    pub fn slow_heartbeat(&self) {
        self.transport.slow_heartbeat();
    }

    /// Says what is wrong with the API server right now, if anything is.
    pub fn outage(&self) -> Option<String> {
        let server = &self.server;
        match &*self.transport.health.borrow() {
            Health::Unreachable(why) => Some(format!("the API server at {server} does not answer: {why}")),
            Health::Unready { why, .. } => Some(format!("the API server at {server} is not ready: {why}")),
            Health::Ready | Health::Unknown => None,
        }
    }

    /// Returns the latest error for which a request was repeated. It may explain why a run missed its deadline.
    pub fn last_retried_error(&self) -> Option<ApiError> {
        self.last_retry.lock().clone().map(|(error, _)| error)
    }

    /// Returns true if any request has had to be repeated since `time`.
    pub(crate) fn has_retried_since(&self, time: Instant) -> bool {
        self.last_retry.lock().as_ref().is_some_and(|(_, at)| *at >= time)
    }

    /// Sends a request once, and reads the whole response.
    async fn send_once(&self, request: &ApiRequest) -> Result<Response, ApiError> {
        // The time limit is for the server, and not for a person who is logging in.
        self.transport.log_in().await?;
        let exchange = async { Response::read(self.transport.send(request).await?).await };
        timeout(REQUEST_TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(ApiError::Unreachable("no answer".into())))
    }

    /// Sends a request until it succeeds, or fails in a way that [`retry::classify`] says is final.
    async fn send(&self, request: &ApiRequest, on_retry: OnRetry<'_>) -> Result<Response, ApiError> {
        let mut backoff = Backoff::default();
        // The class and code of the latest errors, and since when they have counted towards being final. The code matters,
        // because a true 404 must not vouch for a false 403 that follows it.
        let mut streak: Option<((RetryClass, Option<u16>), Instant)> = None;
        loop {
            if request.method != Method::GET {
                self.wait_for_lease().await;
            }
            let error = match self.send_once(request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let class = retry::classify(&error);
            let since =
                streak.filter(|(earlier, _)| *earlier == (class, error.code())).map(|(_, since)| since);
            let has_lasted = |limit: Duration| since.is_some_and(|since| since.elapsed() >= limit);
            let is_final = match class {
                RetryClass::Transient => false,
                RetryClass::PermanentIfReady => has_lasted(Duration::ZERO),
                RetryClass::PermanentIfRepeated => has_lasted(INTERNAL_ERROR_TIMEOUT),
                RetryClass::Unauthenticated => has_lasted(UNAUTHORIZED_TIMEOUT),
                RetryClass::MissingObject | RetryClass::WebhookDown | RetryClass::Permanent => true,
            };
            if is_final {
                return Err(error);
            }

            let needs_ready_server =
                matches!(class, RetryClass::PermanentIfReady | RetryClass::PermanentIfRepeated);
            let counts = !needs_ready_server || self.check_health().await == Health::Ready;
            streak = counts.then(|| ((class, error.code()), since.unwrap_or_else(Instant::now)));
            if counts && class == RetryClass::PermanentIfReady {
                // The server may have become ready only after it answered, so it is asked once more, at once.
                continue;
            }
            let pause = backoff.pause_after(&error);
            tracing::debug!(method = %request.method, path = request.path, %error, ?class, ?pause, "retrying");
            on_retry(&error);
            *self.last_retry.lock() = Some((error, Instant::now()));
            sleep(pause).await;
        }
    }

    /// Returns at once, unless this client holds a lease whose last renewal is too old for it to write.
    async fn wait_for_lease(&self) {
        let may_write = |until: &Option<Instant>| until.is_none_or(|until| Instant::now() < until);
        // This cannot fail, because the client itself holds a sender.
        let _ = self.may_write_until.subscribe().wait_for(may_write).await;
    }
}
