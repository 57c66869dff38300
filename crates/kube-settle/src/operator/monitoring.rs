//! The operator's HTTP server, which serves `/metrics`, `/healthz` and `/readyz`.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{
        StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::any,
};
use settle_kube::{Client, Health};
use tokio::net::TcpListener;

use super::{metrics::Metrics, time_limit::TimeLimitedListener};

/// A connection is closed when it reaches this age, so that slow or idle clients cannot use up the file descriptors.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(10);
/// The content type by which Prometheus recognises the format of the metrics.
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves the three endpoints until the future is dropped. `client` is asked whether the API server is reachable.
pub(super) async fn serve(listener: TcpListener, metrics: Arc<Metrics>, client: Client) -> io::Result<()> {
    let router = Router::new()
        .route("/metrics", any(scrape).with_state(metrics))
        .route("/healthz", any(StatusCode::OK))
        .route("/readyz", any(readiness).with_state(client))
        .layer(map_response(add_headers));
    axum::serve(TimeLimitedListener::new(listener, MAX_CONNECTION_AGE), router).await
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<String, StatusCode> {
    metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// Reports ready whenever the API server is. A replica that is not the leader is ready too, because a rolling update
/// would otherwise wait for ever for the new pod.
async fn readiness(State(client): State<Client>) -> StatusCode {
    if *client.health().borrow() == Health::Ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

/// Sets the content type, and turns keep-alive off so that no client reuses a connection that is about to expire.
async fn add_headers(response: Response) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPENMETRICS), (CONNECTION, "close")], response)
}
