//! Connections to one API server, and the heartbeat that keeps them honest.
//!
//! A balancer can hold a dead connection open, so silence proves nothing: the server may be slow, or
//! the connection dead. When a lane's heartbeat goes unanswered, fresh connections are asked the same
//! question. If one of those answers first, it takes the lane over, and whatever was waiting on the
//! old connection fails at once and is retried.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderMap, Method, Request, Version, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;
use settle_core::event::Reporter;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tower::ServiceExt;

use crate::{
    ApiError,
    dial::{Dialer, Http},
};

/// API servers allow 100 streams on a connection, and a watch holds one for good.
const STREAMS_PER_CONNECTION: usize = 80;
const BEAT: Duration = Duration::from_millis(500);
const RESTING_BEAT: Duration = Duration::from_secs(30);
/// How long a heartbeat may take before a fresh connection is tried. It grows on a slow network.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(600);
const MAX_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the old connection has to answer after a fresh one did.
const FAILOVER_GRACE: Duration = Duration::from_millis(150);
/// How much silence is reported as an outage.
const SILENCE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// What `/readyz` last said.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Unknown,
    Ready,
    /// It answers, but not that it is ready.
    Unready(String),
    /// It does not answer.
    Unreachable(String),
}

#[derive(Debug, Clone)]
pub(crate) struct ApiRequest {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) accept: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: Bytes,
}

impl ApiRequest {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        const JSON: &str = "application/json";
        Self { method: Method::GET, path: path.into(), accept: JSON, content_type: JSON, body: Bytes::new() }
    }
}

/// A successful answer, whose body is still to be read.
pub(crate) struct StreamingResponse {
    pub(crate) code: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) is_multiplexed: bool,
    body: Incoming,
    connection: Option<watch::Receiver<Http>>,
}

impl StreamingResponse {
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let frame = unless_replaced(self.connection.as_mut(), self.body.frame()).await?;
        let frame = frame.transpose().map_err(ApiError::from_transport)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub(crate) async fn bytes(&mut self) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

struct Connection {
    /// Each request in flight holds a receiver, and hears through it when the pool is replaced.
    pool: watch::Sender<Http>,
    answers: AtomicU64,
}

pub(crate) struct Transport {
    pub(crate) dialer: Arc<Dialer>,
    connections: Mutex<Vec<Arc<Connection>>>,
    pub(crate) health: watch::Sender<Health>,
    pub(crate) is_resting: AtomicBool,
    /// The latest `Date` header, and when it came.
    date: Mutex<Option<(Timestamp, Instant)>>,
    reporter: Reporter,
}

impl Transport {
    pub(crate) fn new(dialer: Arc<Dialer>, reporter: Reporter) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            connections: Mutex::default(),
            health: watch::Sender::new(Health::Unknown),
            is_resting: false.into(),
            date: Mutex::default(),
            reporter,
        })
    }

    /// One attempt.
    pub(crate) async fn send(self: &Arc<Self>, request: &ApiRequest) -> Result<StreamingResponse, ApiError> {
        let (connection, mut pool) = self.connection();
        let http = pool.borrow_and_update().clone();
        let answer = unless_replaced(Some(&mut pool), exchange(http, request)).await?;
        if !matches!(answer, Err(ApiError::Unreachable(_))) {
            connection.answers.fetch_add(1, Relaxed);
        }
        let answer = StreamingResponse { connection: Some(pool), ..answer? };
        if let Some(date) =
            answer.headers.get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok())
        {
            // Dates are cut to the second, so the one that puts the clock furthest ahead is the best.
            let mut known = self.date.lock();
            if known.is_none_or(|(earlier, at)| earlier.checked_add(at.elapsed()).is_ok_and(|now| now < date))
            {
                *known = Some((date, Instant::now()));
            }
        }
        Ok(answer)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.date
            .lock()
            .and_then(|(date, at)| date.checked_add(at.elapsed()).ok())
            .unwrap_or_else(Timestamp::now)
    }

    /// Asks now, rather than trust the last heartbeat.
    pub(crate) async fn probe(self: &Arc<Self>) -> Health {
        let (_, mut pool) = self.connection();
        let http = pool.borrow_and_update().clone();
        unless_replaced(Some(&mut pool), probe(http))
            .await
            .unwrap_or_else(|error| Health::Unreachable(error.to_string()))
    }

    fn connection(self: &Arc<Self>) -> (Arc<Connection>, watch::Receiver<Http>) {
        let mut connections = self.connections.lock();
        let free = connections
            .iter()
            .find(|connection| connection.pool.receiver_count() < STREAMS_PER_CONNECTION)
            .cloned();
        let connection = free.unwrap_or_else(|| {
            let connection = Arc::new(Connection {
                pool: watch::Sender::new(self.dialer.pool()),
                answers: AtomicU64::new(0),
            });
            tokio::spawn(heartbeat(Arc::downgrade(self), connection.clone(), connections.is_empty()));
            connections.push(connection.clone());
            connection
        });
        let pool = connection.pool.subscribe();
        (connection, pool)
    }

    fn publish(&self, health: Health) {
        self.health.send_if_modified(|known| {
            match (&*known, &health) {
                (Health::Unready(_) | Health::Unreachable(_), Health::Ready) => self.reporter.api(true, ""),
                (Health::Unready(_), Health::Unready(_))
                | (Health::Unreachable(_), Health::Unreachable(_)) => {}
                (_, Health::Unready(why) | Health::Unreachable(why)) => self.reporter.api(false, why),
                _ => {}
            }
            std::mem::replace(known, health.clone()) != health
        });
    }
}

async fn unless_replaced<T>(
    pool: Option<&mut watch::Receiver<Http>>,
    work: impl Future<Output = T>,
) -> Result<T, ApiError> {
    let Some(pool) = pool else { return Ok(work.await) };
    tokio::select! {
        biased;
        done = work => Ok(done),
        _ = pool.changed() => Err(ApiError::Unreachable("the connection went silent".into())),
    }
}

async fn exchange(http: Http, request: &ApiRequest) -> Result<StreamingResponse, ApiError> {
    let http_request = Request::builder()
        .method(&request.method)
        .uri(&request.path)
        .header(header::ACCEPT, request.accept)
        .header(header::CONTENT_TYPE, request.content_type)
        .header(header::USER_AGENT, concat!("settle/", env!("CARGO_PKG_VERSION")))
        .body(Full::new(request.body.clone()))
        .map_err(|error| ApiError::Status { code: 400, message: error.to_string(), retry_after: None })?;
    let (head, body) = http.oneshot(http_request).await.map_err(ApiError::from_transport)?.into_parts();
    tracing::debug!("{} {} {}", request.method, request.path, head.status.as_u16());
    let is_multiplexed = head.version == Version::HTTP_2;
    let mut answer = StreamingResponse {
        code: head.status.as_u16(),
        headers: head.headers,
        is_multiplexed,
        body,
        connection: None,
    };
    if head.status.is_success() {
        return Ok(answer);
    }
    let body = answer.bytes().await?;
    Err(ApiError::from_response(head.status, &answer.headers, &body))
}

async fn probe(http: Http) -> Health {
    let ask = async |path: &str| exchange(http.clone(), &ApiRequest::get(path)).await?.bytes().await;
    let answer = timeout(PROBE_TIMEOUT, async {
        match ask("/readyz").await {
            // Some gateways hide `/readyz`. A server that is merely starting refuses discovery too.
            Err(error) if matches!(error.code(), Some(403 | 404)) => ask("/api").await,
            answer => answer,
        }
    });
    match answer.await {
        Ok(Ok(_)) => Health::Ready,
        // That says nothing of the server, and each request reports it.
        Ok(Err(error)) if error.code() == Some(401) => Health::Unknown,
        Ok(Err(error @ ApiError::Status { .. })) => Health::Unready(error.to_string()),
        Ok(Err(error)) => Health::Unreachable(error.to_string()),
        Err(_) => Health::Unreachable("no answer".into()),
    }
}

/// Runs until the link is dropped. The first lane's heartbeat speaks for the server.
async fn heartbeat(transport: Weak<Transport>, connection: Arc<Connection>, speaks: bool) {
    let mut patience = HEARTBEAT_TIMEOUT;
    while let Some(transport) = transport.upgrade() {
        let started = Instant::now();
        let answers = connection.answers.load(Relaxed);
        let current = connection.pool.borrow().clone();
        let mut own = Box::pin(probe(current));
        let mut rivals = FuturesUnordered::new();
        let mut next_rival = Box::pin(sleep(patience));
        let health = loop {
            tokio::select! {
                biased;
                health = &mut own => {
                    patience = patience.mul_f64(0.8).max(HEARTBEAT_TIMEOUT);
                    break health;
                }
                Some((pool, health)) = rivals.next() => {
                    let is_dead = timeout(FAILOVER_GRACE, &mut own).await.is_err() && connection.answers.load(Relaxed) == answers;
                    if is_dead {
                        connection.pool.send_replace(pool);
                        patience = (patience * 2).min(MAX_HEARTBEAT_TIMEOUT);
                    }
                    break health;
                }
                () = &mut next_rival => {
                    let pool = transport.dialer.pool();
                    rivals.push(async move { (pool.clone(), probe(pool).await) });
                    next_rival.set(sleep(BEAT));
                    if speaks && started.elapsed() > SILENCE && connection.answers.load(Relaxed) == answers {
                        transport.publish(Health::Unreachable("no answer".into()));
                    }
                }
            }
        };
        let pause = match health {
            Health::Ready if transport.is_resting.load(Relaxed) => RESTING_BEAT,
            Health::Ready => BEAT,
            _ => BEAT / 3,
        };
        if speaks {
            transport.publish(health);
        }
        drop((transport, own, rivals));
        sleep(pause).await;
    }
}
