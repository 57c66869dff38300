//! An admission webhook for tests. It annotates what it sees with `seen-by-<last part of its path>`, and
//! denies whatever is named `denied`. At the path `vault`, it swaps the `password` of a Secret or a ConfigMap for a new
//! one if that starts with `vault:`, and removes the key `forbidden`.

use std::{convert::Infallible, env, fs, path::Path, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

use crate::{Identity, tls::bind};

/// The test webhook, served on loopback from the test's own process. It refuses connections until
/// [`Webhook::listen`] is called.
pub struct Webhook {
    identity: Identity,
    port: u16,
    socket: Mutex<Option<TcpSocket>>,
    runtime: Runtime,
}

impl Webhook {
    /// Reserves a port for a webhook that does not listen yet.
    pub fn down() -> Self {
        let socket = bind(([127, 0, 0, 1], 0).into());
        let port = socket.local_addr().unwrap().port();
        Self {
            identity: Identity::self_signed("127.0.0.1"),
            port,
            socket: Some(socket).into(),
            runtime: Runtime::new().unwrap(),
        }
    }

    /// Starts to serve. It may be called only once.
    pub fn listen(&self) {
        let _runtime_guard = self.runtime.enter();
        let listener = self.socket.lock().unwrap().take().unwrap().listen(128).unwrap();
        self.runtime.spawn(serve(listener, self.identity.acceptor("http/1.1")));
    }

    /// Returns the `clientConfig` with which a webhook configuration reaches this server at `path`.
    pub fn client_config(&self, path: &str) -> String {
        format!("{{url: 'https://127.0.0.1:{}/{path}', caBundle: {}}}", self.port, self.identity.ca_bundle())
    }
}

/// Runs the webhook as a program in a pod. `serve DIR` listens on port 8443 with the `tls.crt` and `tls.key`
/// in that folder, and `certify HOST DIR` generates them.
pub fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["serve", folder] => Runtime::new().unwrap().block_on(async {
            let identity = Identity::read(&Path::new(folder).join("tls"));
            serve(bind(([0, 0, 0, 0], 8443).into()).listen(128).unwrap(), identity.acceptor("http/1.1"))
                .await;
        }),
        ["certify", host, folder] => {
            let Identity { certificate, key } = Identity::self_signed(host);
            fs::write(Path::new(folder).join("tls.crt"), certificate).unwrap();
            fs::write(Path::new(folder).join("tls.key"), key).unwrap();
        }
        _ => panic!("expected `serve DIR` or `certify HOST DIR`"),
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor) {
    while let Ok((stream, _)) = listener.accept().await {
        let handshake = tls.accept(stream);
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            http1::Builder::new().serve_connection(stream, service_fn(answer)).await.ok()
        });
    }
}

/// Answers an AdmissionReview. At the path `validate` it only allows or denies, and elsewhere it also adds
/// its annotation.
async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let key = format!("seen-by-{}", request.uri().path().rsplit('/').next().unwrap());
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let request = serde_json::from_slice::<Value>(&body).unwrap_or_default()["request"].clone();
    let mut annotations = request["object"]["metadata"]["annotations"].clone();
    annotations[&key] = "yes".into();
    let mut patch = json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}]);
    if key == "seen-by-vault" {
        let mut data = request["object"]["data"].as_object().cloned().unwrap_or_default();
        let password = data.get("password").and_then(Value::as_str).unwrap_or_default();
        if password.starts_with("vault:") || password.starts_with(&BASE64_STANDARD.encode("vault:")) {
            data["password"] = BASE64_STANDARD.encode(request["uid"].to_string()).into();
        }
        data.remove("forbidden");
        patch = json!([{"op": "add", "path": "/data", "value": data}]);
    }
    let mut response = match (request["name"].as_str(), key.as_str()) {
        (Some("denied"), _) => json!({"allowed": false, "status": {"message": "not under that name"}}),
        (_, "seen-by-validate") => json!({"allowed": true}),
        _ => {
            let patch = BASE64_STANDARD.encode(patch.to_string());
            json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
        }
    };
    response["uid"] = request["uid"].clone();
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(review.to_string().into())
        .unwrap())
}
