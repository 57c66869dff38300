//! The connections to one API server, and the heartbeats that replace them when they die.
//!
//! A load balancer can hold a dead connection open, so silence alone proves nothing: the server may just be slow. When a
//! connection's heartbeat goes unanswered, the same question is asked over fresh connections. If one of those answers
//! first, it replaces the old one, and every request that was waiting on the old one fails at once and is retried.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderMap, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;
use settle_core::event::Reporter;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    dial::{Dialer, Pool},
    error::ApiError,
    health::{self, Health},
    login::Credential,
    request::{ApiRequest, StreamingResponse, unless_replaced},
};

/// How many requests share a connection. API servers allow 100 streams on one, and a watch holds its stream for minutes.
const STREAMS_PER_CONNECTION: usize = 80;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// The interval for a client that mostly watches, such as the operator's for a cluster that is ready.
const SLOW_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// How long a heartbeat may take before a fresh connection is tried. The limit grows on a slow network.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(600);
const MAX_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the old connection has to answer after a fresh one did.
const FAILOVER_GRACE: Duration = Duration::from_millis(150);
/// How long the server may be silent on every connection before that is reported as an outage.
const MAX_SILENCE: Duration = Duration::from_secs(3);
/// How long the heartbeat leaves a credential plugin alone after that has failed.
const PAUSE_AFTER_FAILED_LOGIN: Duration = Duration::from_secs(30);

/// One connection to the API server, which its heartbeat may replace.
struct Connection {
    /// Each request in flight holds a receiver of this channel, through which it learns of a replacement.
    pool: watch::Sender<Pool>,
    /// How many requests the server has answered. While this rises the connection is alive, however slow its heartbeat.
    answers: AtomicU64,
}

/// Spreads requests over as many connections as they need, and keeps track of the server's health and clock.
pub(crate) struct Transport {
    pub(crate) dialer: Arc<Dialer>,
    connections: Mutex<Vec<Arc<Connection>>>,
    /// The credential whose client certificate the connections have.
    connected_with: Mutex<Arc<Credential>>,
    pub(crate) health: watch::Sender<Health>,
    has_slow_heartbeat: AtomicBool,
    /// The time in a `Date` header from the server, and when that header arrived.
    server_time: Mutex<Option<(Timestamp, Instant)>>,
    reporter: Reporter,
}

impl Transport {
    pub(crate) fn new(dialer: Arc<Dialer>, reporter: Reporter) -> Arc<Self> {
        Arc::new(Self {
            connected_with: dialer.login.latest().into(),
            dialer,
            connections: Mutex::default(),
            health: watch::Sender::new(Health::Unknown),
            has_slow_heartbeat: false.into(),
            server_time: Mutex::default(),
            reporter,
        })
    }

    /// Waits until there is a good credential. If it has a new client certificate, every connection is replaced.
    pub(crate) async fn log_in(&self) -> Result<Arc<Credential>, ApiError> {
        let credential =
            self.dialer.login.current().await.map_err(|error| ApiError::Untrusted(error.message))?;
        let mut connected_with = self.connected_with.lock();
        if !credential.has_certificate_of(&connected_with) {
            tracing::debug!("replacing the connections, for a new client certificate");
            for connection in self.connections.lock().iter() {
                connection.pool.send_replace(self.dialer.pool());
            }
            *connected_with = credential.clone();
        }
        Ok(credential)
    }

    /// Sends a request once.
    pub(crate) async fn send(self: &Arc<Self>, request: &ApiRequest) -> Result<StreamingResponse, ApiError> {
        let credential = self.log_in().await?;
        let (connection, mut current_pool) = self.free_connection();
        let pool = current_pool.borrow_and_update().clone();
        let response = unless_replaced(&mut current_pool, request.send(pool)).await?;
        if !matches!(response, Err(ApiError::Unreachable(_))) {
            connection.answers.fetch_add(1, Relaxed);
        }
        match &response {
            Ok(_) => self.dialer.login.record_success(&credential),
            Err(error) if error.code() == Some(401) => _ = self.dialer.login.record_refusal(&credential),
            Err(_) => {}
        }
        let response = response?.until_replaced(current_pool);
        self.record_server_time(&response.headers);
        Ok(response)
    }

    /// Asks the server whether it is ready now, since the last heartbeat may be out of date.
    pub(crate) async fn check_health(self: &Arc<Self>) -> Health {
        if self.log_in().await.is_err() {
            return Health::Unknown;
        }
        let (_, mut current_pool) = self.free_connection();
        let pool = current_pool.borrow_and_update().clone();
        unless_replaced(&mut current_pool, health::check(pool))
            .await
            .unwrap_or_else(|error| Health::Unreachable(error.to_string()))
    }

    pub(crate) fn slow_heartbeat(&self) {
        self.has_slow_heartbeat.store(true, Relaxed);
    }

    fn heartbeat_interval(&self) -> Duration {
        if self.has_slow_heartbeat.load(Relaxed) { SLOW_HEARTBEAT_INTERVAL } else { HEARTBEAT_INTERVAL }
    }

    /// Returns the time by the server's clock, or by this machine's until the server has answered.
    pub(crate) fn now(&self) -> Timestamp {
        self.server_now().unwrap_or_else(Timestamp::now)
    }

    fn server_now(&self) -> Option<Timestamp> {
        let (date, received) = (*self.server_time.lock())?;
        date.checked_add(received.elapsed()).ok()
    }

    fn record_server_time(&self, headers: &HeaderMap) {
        let date = headers.get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        // Dates are rounded down to the second, so the one that puts the clock furthest ahead is the most accurate.
        if let Some(date) = date
            && self.server_now().is_none_or(|now| now < date)
        {
            *self.server_time.lock() = Some((date, Instant::now()));
        }
    }

    /// Returns a connection with room for another request, and opens one if need be. The receiver holds that room.
    fn free_connection(self: &Arc<Self>) -> (Arc<Connection>, watch::Receiver<Pool>) {
        let mut connections = self.connections.lock();
        let has_room =
            |connection: &&Arc<Connection>| connection.pool.receiver_count() < STREAMS_PER_CONNECTION;
        let connection = connections.iter().find(has_room).cloned().unwrap_or_else(|| {
            let pool = watch::Sender::new(self.dialer.pool());
            let connection = Arc::new(Connection { pool, answers: AtomicU64::new(0) });
            let heartbeat = Heartbeat {
                connection: connection.clone(),
                reports_health: connections.is_empty(),
                timeout: HEARTBEAT_TIMEOUT,
            };
            tokio::spawn(heartbeat.run(Arc::downgrade(self)));
            connections.push(connection.clone());
            connection
        });
        let current_pool = connection.pool.subscribe();
        (connection, current_pool)
    }

    /// Stores the server's health, and reports the start and the end of an outage.
    fn set_health(&self, health: Health) {
        self.health.send_if_modified(|known| {
            if *known == health {
                return false;
            }
            tracing::debug!(?health, "the API server's health changed");
            match (&*known, &health) {
                (Health::Unready { .. } | Health::Unreachable(_), Health::Ready) => {
                    self.reporter.api(true, "")
                }
                (Health::Unready { .. }, Health::Unready { .. })
                | (Health::Unreachable(_), Health::Unreachable(_)) => {}
                (_, Health::Unready { why, .. } | Health::Unreachable(why)) => self.reporter.api(false, why),
                _ => {}
            }
            *known = health;
            true
        });
    }
}

/// The task that checks one connection again and again.
struct Heartbeat {
    connection: Arc<Connection>,
    /// This is the first connection, whose heartbeat also sets the health of the whole transport.
    reports_health: bool,
    /// How long to wait for an answer before fresh connections are tried.
    timeout: Duration,
}

impl Heartbeat {
    /// Runs until the transport is dropped.
    async fn run(mut self, transport: Weak<Transport>) {
        while let Some(transport) = transport.upgrade() {
            let (health, pause) = match transport.log_in().await {
                // Whichever request comes next reports why.
                Err(_) => (Health::Unknown, PAUSE_AFTER_FAILED_LOGIN),
                Ok(credential) => match self.beat(&transport).await {
                    Health::Unknown if transport.dialer.login.record_refusal(&credential) => continue,
                    Health::Ready => {
                        transport.dialer.login.record_success(&credential);
                        (Health::Ready, transport.heartbeat_interval())
                    }
                    health => (health, HEARTBEAT_INTERVAL / 3),
                },
            };
            if self.reports_health {
                transport.set_health(health);
            }
            drop(transport);
            sleep(pause).await;
        }
    }

    /// Checks the server's health once. If a fresh connection answers and this one does not, it replaces this one.
    async fn beat(&mut self, transport: &Transport) -> Health {
        let started = Instant::now();
        let connection = &self.connection;
        let answers_before = connection.answers.load(Relaxed);
        let has_been_silent = || connection.answers.load(Relaxed) == answers_before;
        let pool = connection.pool.borrow().clone();
        let mut own_check = Box::pin(health::check(pool));
        let mut fresh_checks = FuturesUnordered::new();
        let mut next_fresh_check = Box::pin(sleep(self.timeout));
        loop {
            tokio::select! {
                biased;
                health = &mut own_check => {
                    self.timeout = self.timeout.mul_f64(0.8).max(HEARTBEAT_TIMEOUT);
                    return health;
                }
                Some((fresh_pool, health)) = fresh_checks.next() => {
                    if timeout(FAILOVER_GRACE, &mut own_check).await.is_err() && has_been_silent() {
                        tracing::debug!("replacing a connection that went silent");
                        connection.pool.send_replace(fresh_pool);
                        self.timeout = (self.timeout * 2).min(MAX_HEARTBEAT_TIMEOUT);
                    }
                    return health;
                }
                () = &mut next_fresh_check => {
                    let fresh_pool = transport.dialer.pool();
                    fresh_checks.push(async move { (fresh_pool.clone(), health::check(fresh_pool).await) });
                    next_fresh_check.set(sleep(HEARTBEAT_INTERVAL));
                    if self.reports_health && started.elapsed() > MAX_SILENCE && has_been_silent() {
                        transport.set_health(Health::Unreachable("no answer".into()));
                    }
                }
            }
        }
    }
}
