//! A proxy in front of a local cluster's API server, which misbehaves when told to.

use std::{
    convert::Infallible,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Runtime,
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Cluster, eventually,
    tls::{Identity, bind, provider},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// Nothing listens, and open connections close.
    Refuse,
    /// Every connection, open or new, is reset.
    Reset,
    /// Connections stay open and never say another word, even once the fault has ended.
    Hang,
    /// Every request gets this status, as from a balancer or a server that is starting. Watches end.
    Status(u16),
    /// Watches, open or new, are told that their version has expired.
    Expire,
    /// Every new connection is closed after this long, as by a load balancer with a short timeout.
    CutAfter(Duration),
    /// Every request is held for this long before it is passed on, as on a network with that round-trip time.
    Delay(Duration),
    /// This many writes reach the server. The last of them, and all later ones, get no answer.
    WritesLeft(usize),
    /// New lists of the resource with this plural name get no answer until the fault ends.
    StallLists(&'static str),
    /// `/readyz` says that the check with this name fails. All other requests pass.
    FailCheck(&'static str),
    /// Requests with this method for the resource with this plural name get this error. All others pass, so the server
    /// stays ready.
    Reject { method: &'static str, plural: &'static str, code: u16, message: &'static str },
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Refuse,
        Self::Reset,
        Self::Hang,
        Self::Status(429),
        Self::Status(500),
        Self::Status(503),
        Self::Expire,
        Self::Status(403),
        Self::Status(404),
    ];
}

type Body = UnsyncBoxBody<Bytes, hyper::Error>;
type Faults = watch::Receiver<Option<Fault>>;

pub struct Proxy {
    fault: watch::Sender<Option<Fault>>,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    upstream: Client<HttpsConnector<HttpConnector>, Incoming>,
    server: String,
    tls: TlsAcceptor,
    /// How many connections and requests the present fault has met.
    victims: AtomicUsize,
    writes: AtomicUsize,
}

impl Proxy {
    /// Writes the kubeconfig `name` into the sandbox of a [`Cluster::fresh`]. `protocol` is `h2` or
    /// `http/1.1`.
    pub fn start(cluster: &Cluster, name: &str, protocol: &str) -> Self {
        let pki = cluster.state_dir(Cluster::NAME).join("pki");
        let server = format!("https://127.0.0.1:{}", cluster.state(Cluster::NAME)["ports"]["apiServer"]);
        let (runtime, fault) = (Runtime::new().unwrap(), watch::Sender::new(None));
        let _inside = runtime.enter();

        let holder = bind(([127, 0, 0, 1], 0).into());
        let address = holder.local_addr().unwrap();
        let kubeconfig = fs::read_to_string(cluster.kubeconfig()).unwrap();
        cluster.write(name, kubeconfig.replace(&server, &format!("https://{address}")));

        let shared = Arc::new(Shared {
            upstream: upstream(&pki),
            server,
            tls: Identity::read(&pki.join("server")).acceptor(protocol),
            victims: 0.into(),
            writes: 0.into(),
        });
        runtime.spawn(listen(holder, bind(address).listen(128).unwrap(), shared.clone(), fault.subscribe()));
        Self { fault, shared, _runtime: runtime }
    }

    pub fn inject(&self, fault: Fault) {
        self.shared.victims.store(0, SeqCst);
        self.shared.writes.store(0, SeqCst);
        self.fault.send_replace(Some(fault));
    }

    pub fn heal(&self) {
        self.fault.send_replace(None);
    }

    /// Waits until the fault has met this many connections or requests.
    pub fn until_it_has_hit(&self, victims: usize) {
        eventually("the fault has struck", || (self.victims() >= victims).then_some(()));
    }

    pub fn victims(&self) -> usize {
        self.shared.victims.load(SeqCst)
    }
}

fn upstream(pki: &Path) -> Client<HttpsConnector<HttpConnector>, Incoming> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pki.join("ca.crt")).unwrap()).unwrap();
    let (certificates, key) = Identity::read(&pki.join("admin")).der();
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates, key)
        .unwrap();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Otherwise the body of a request would wait some 40 ms for its headers to be acknowledged.
    tcp.set_nodelay(true);
    let tls = HttpsConnectorBuilder::new().with_tls_config(config).https_only().enable_http2();
    Client::builder(TokioExecutor::new()).build(tls.wrap_connector(tcp))
}

async fn until(faults: &mut Faults, holds: impl Fn(Option<Fault>) -> bool) -> Option<Fault> {
    let found = faults.wait_for(|fault| holds(*fault)).await.map(|fault| *fault);
    match found {
        Ok(fault) => fault,
        Err(_) => std::future::pending().await,
    }
}

async fn listen(holder: TcpSocket, mut listener: TcpListener, shared: Arc<Shared>, mut faults: Faults) {
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => drop(tokio::spawn(connection(stream, shared.clone(), faults.clone()))),
            _ = until(&mut faults, |fault| fault == Some(Fault::Refuse)) => {
                drop(listener);
                until(&mut faults, |fault| fault != Some(Fault::Refuse)).await;
                listener = bind(holder.local_addr().unwrap()).listen(128).unwrap();
            }
        }
    }
}

async fn connection(stream: TcpStream, shared: Arc<Shared>, mut faults: Faults) {
    stream.set_nodelay(true).unwrap();
    let stream = stream.into_std().unwrap();
    let handle = TcpStream::from_std(stream.try_clone().unwrap()).unwrap();
    let for_requests = faults.clone();
    let mut serve = Box::pin(async {
        let Ok(stream) = shared.tls.accept(TcpStream::from_std(stream).unwrap()).await else { return };
        let service = service_fn(|request| answer(request, shared.clone(), for_requests.clone()));
        let _the_client_may_hang_up =
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
    });
    let lifetime = match *faults.borrow() {
        Some(Fault::CutAfter(lifetime)) => lifetime,
        _ => Duration::MAX,
    };
    let fault = tokio::select! {
        biased;
        fault = until(&mut faults, |fault| matches!(fault, Some(Fault::Refuse | Fault::Reset | Fault::Hang))) => fault,
        () = &mut serve => return,
        () = tokio::time::sleep(lifetime) => None,
    };
    shared.victims.fetch_add(1, SeqCst);
    match fault {
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Reset) => handle.set_zero_linger().unwrap(),
        _ => {}
    }
}

async fn answer(
    mut request: Request<Incoming>,
    shared: Arc<Shared>,
    mut faults: Faults,
) -> Result<Response<Body>, Infallible> {
    let path = request.uri().path_and_query().unwrap().to_string();
    let is_watch = path.contains("watch=true");
    let fault = *faults.borrow();
    if let Some(Fault::Delay(delay)) = fault {
        tokio::time::sleep(delay).await;
    }
    if let Some(Fault::Status(code)) = fault {
        shared.victims.fetch_add(1, SeqCst);
        return Ok(refusal(code));
    }
    if let Some(Fault::Reject { method, plural, code, message }) = fault
        && request.method() == method
        && request.uri().path().split('/').any(|segment| segment == plural)
    {
        shared.victims.fetch_add(1, SeqCst);
        return Ok(error_response(code, message));
    }
    if let Some(Fault::FailCheck(check)) = fault
        && path == "/readyz"
    {
        let text = format!("[+]ping ok\n[-]{check} failed: reason withheld\nreadyz check failed\n");
        return Ok(Response::builder().status(500).body(whole_body(text)).unwrap());
    }
    if let Some(Fault::StallLists(plural)) = fault
        && request.method() == "GET"
        && request.uri().path().ends_with(plural)
        && !is_watch
    {
        shared.victims.fetch_add(1, SeqCst);
        until(&mut faults, |now| now != fault).await;
    }
    *request.uri_mut() = format!("{}{path}", shared.server).parse().unwrap();
    if let Some(Fault::WritesLeft(last)) = fault.filter(|_| request.method() != "GET") {
        let number = shared.writes.fetch_add(1, SeqCst) + 1;
        if number == last {
            let _never_passed_on = shared.upstream.request(request).await;
            shared.victims.fetch_add(1, SeqCst);
            return std::future::pending().await;
        } else if number > last {
            return std::future::pending().await;
        }
    }
    let Ok(response) = shared.upstream.request(request).await else { return Ok(refusal(502)) };
    if !is_watch {
        return Ok(response.map(BodyExt::boxed_unsync));
    }
    let mut afterwards = faults.clone();
    let cut = async move {
        until(&mut faults, |fault| matches!(fault, Some(Fault::Status(_) | Fault::Expire))).await
    };
    let last_words = stream::once(async move {
        let has_expired = *afterwards.borrow_and_update() == Some(Fault::Expire);
        shared.victims.fetch_add(has_expired.into(), SeqCst);
        let expiry = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}});
        Ok(if has_expired { format!("{expiry}\n").into() } else { Bytes::new() })
    });
    Ok(response.map(|body| {
        let chunks = body.into_data_stream().take_until(cut).chain(last_words);
        BodyExt::boxed_unsync(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))))
    }))
}

fn refusal(code: u16) -> Response<Body> {
    error_response(code, &format!("injected {code}"))
}

fn error_response(code: u16, message: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "code": code, "message": message});
    let response = Response::builder().status(code).header("content-type", "application/json");
    let response = if code == 429 { response.header("retry-after", "1") } else { response };
    response.body(whole_body(status.to_string())).unwrap()
}

fn whole_body(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}
