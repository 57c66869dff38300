//! A read-only stand-in for the API server, on loopback, that `helm` talks to while it renders a chart.
//!
//! It answers discovery itself, so that a chart can be told of CRDs that the run is yet to apply. It passes each `lookup` on
//! through Settle's own client, which outlasts outages and has the run's credentials.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, Uri},
    routing::get,
};
use serde_json::{Value, json};
use settle_core::{Error, Result};
use settle_kube::random_token;
use tokio::{net::TcpListener, task::JoinSet};

use super::{apis::Apis, lookups::Lookups};
use crate::scratch::Scratch;

/// A running proxy. It stops when it is dropped.
pub(super) struct Proxy {
    shared: Arc<Shared>,
    folder: Scratch,
    kubeconfig: PathBuf,
    _server: JoinSet<std::io::Result<()>>,
}

struct Shared {
    apis: Apis,
    lookups: Lookups,
}

impl Proxy {
    pub(super) async fn start(apis: Apis, lookups: Lookups) -> Result<Self> {
        let cannot_serve = |error| Error::failed(format!("cannot serve the cluster's APIs to helm: {error}"));
        let folder = Scratch::new()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_serve)?;
        let address = listener.local_addr().map_err(cannot_serve)?;

        // Other users of this machine must not read the cluster through the proxy. A client sends no token without TLS, so
        // the secret is the start of the path.
        let prefix = format!("/{}", hex::encode(random_token()?));
        let shared = Arc::new(Shared { apis, lookups });
        let router = Router::new()
            .nest(&prefix, Router::new().route("/{*path}", get(answer)))
            .with_state(shared.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router).into_future());

        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}{prefix}")}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        let kubeconfig = folder.write("kubeconfig", kubeconfig.to_string())?;
        Ok(Self { shared, folder, kubeconfig, _server: server })
    }

    /// Returns the folder in which `helm` may cache what the proxy has told it.
    pub(super) fn cache_folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub(super) fn apis(&self) -> &Apis {
        &self.shared.apis
    }

    pub(super) fn lookups(&self) -> &Lookups {
        &self.shared.lookups
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri) -> (StatusCode, Json<Value>) {
    let answer = match shared.apis.document(uri.path()) {
        Some(document) => Ok(document),
        None if shared.lookups.hides(uri.path()) => return failure(StatusCode::NOT_FOUND, "not found"),
        None => shared.lookups.answer(uri.path()).await,
    };
    match answer {
        Ok(body) => (StatusCode::OK, Json(body)),
        Err(error) => {
            let code = error.code().and_then(|code| StatusCode::from_u16(code).ok());
            failure(code.unwrap_or(StatusCode::BAD_GATEWAY), &error.to_string())
        }
    }
}

fn failure(code: StatusCode, message: &str) -> (StatusCode, Json<Value>) {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason().map(|reason| reason.replace(' ', "")),
        "message": message,
    });
    (code, Json(status))
}
