//! The registry that nodes pull from: the pull half of the OCI distribution API.
//!
//! containerd treats it as a mirror of every registry, and names the real one in the `ns` parameter. A tag is always
//! looked up there, so that a moved tag or a wrong password shows. Whatever has a digest is fetched only once.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use http::{
    Method, Request, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, ext::ReasonPhrase, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use settle_core::Result;
use settle_io::files;
use tokio::{io::AsyncReadExt, net::TcpStream};

use super::{
    OCI_INDEX, OCI_MANIFEST, Store,
    blobs::Digest,
    is_registry, is_repository, is_tag,
    upstream::{Failure, Pull, Upstream, unavailable},
};
use crate::local::real::cannot;

const DIGEST_HEADER: &str = "docker-content-digest";
const LARGEST_MANIFEST: usize = 4 << 20;
/// Its images exist only in the cluster, so nobody else is asked for them.
const OWN_REGISTRY: &str = "settle.local";

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(in crate::local::real) struct Registry {
    store: Store,
    upstream: Upstream,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("the image cache failed: {error}"))
    }
}

impl Registry {
    pub(in crate::local::real) fn new(store: Store, mirrors: BTreeMap<String, String>) -> Result<Arc<Self>> {
        let upstream = Upstream::new(mirrors).map_err(cannot("make a client for registries"))?;
        Ok(Arc::new(Self { store, upstream }))
    }

    pub(in crate::local::real) async fn serve(self: Arc<Self>, connection: TcpStream) -> io::Result<()> {
        let service = service_fn(|request| {
            let (registry, pull) = (self.clone(), parse(&request));
            async move { Ok::<_, Infallible>(registry.answer(pull).await) }
        });
        http1::Builder::new()
            .serve_connection(TokioIo::new(connection), service)
            .await
            .map_err(io::Error::other)
    }

    async fn answer(&self, pull: Option<Pull>) -> Response<Body> {
        let Some(pull) = pull else { return refusal("", Failure::NotFound) };
        let answer =
            if pull.collection == "blobs" { self.blob(&pull).await } else { self.manifest(&pull).await };
        answer.unwrap_or_else(|failure| refusal(&pull.registry, failure))
    }

    async fn manifest(&self, pull: &Pull) -> Result<Response<Body>, Failure> {
        let digest = match Digest::parse(&pull.reference) {
            Some(digest) if self.store.find(&digest).is_some() => digest,
            Some(_) => self.fetch_manifest(pull).await?,
            None => self.resolve_tag(pull).await?,
        };
        let bytes = fs::read(self.store.find(&digest).ok_or(Failure::NotFound)?)?;
        let document: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let implied_type = if document["manifests"].is_array() { OCI_INDEX } else { OCI_MANIFEST };
        let response = Response::builder()
            .header(CONTENT_TYPE, document["mediaType"].as_str().unwrap_or(implied_type))
            .header(CONTENT_LENGTH, bytes.len())
            .header(DIGEST_HEADER, digest.to_string());
        Ok(response.body(whole(bytes)).map_err(io::Error::other)?)
    }

    /// While the registry cannot be reached, a tag means what it meant last time.
    async fn resolve_tag(&self, pull: &Pull) -> Result<Digest, Failure> {
        let name = format!("{}/{}:{}", pull.registry, pull.repository, pull.reference);
        if let Some(loaded) = self.store.names().map_err(io::Error::other)?.remove(&name) {
            return Ok(loaded.manifest);
        }
        if pull.registry == OWN_REGISTRY {
            return Err(Failure::NotFound);
        }
        let tags = self.store.cache.join("tags");
        let memory: PathBuf = tags.join(Digest::of(&name).hex());
        let digest = match self.upstream.fetch(Method::HEAD, pull).await {
            Ok(head) => {
                let digest =
                    head.headers().get(DIGEST_HEADER).and_then(|value| Digest::parse(value.to_str().ok()?));
                match digest.filter(|digest| self.store.shared_blobs().has(digest)) {
                    Some(digest) => digest,
                    None => self.fetch_manifest(pull).await?,
                }
            }
            Err(failure @ Failure::Unavailable(_)) => {
                return fs::read_to_string(&memory).ok().and_then(|text| Digest::parse(&text)).ok_or(failure);
            }
            Err(failure) => return Err(failure),
        };
        files::create_private_dir(&tags)
            .and_then(|()| files::write_private(&memory, digest.to_string()))
            .map_err(io::Error::other)?;
        Ok(digest)
    }

    async fn fetch_manifest(&self, pull: &Pull) -> Result<Digest, Failure> {
        let mut response = self.upstream.fetch(Method::GET, pull).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unavailable)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGEST_MANIFEST {
                return Err(Failure::Unavailable("its manifest is too large".into()));
            }
        }
        Ok(self.store.shared_blobs().add(bytes.as_slice())?.digest)
    }

    async fn blob(&self, pull: &Pull) -> Result<Response<Body>, Failure> {
        let digest = Digest::parse(&pull.reference).ok_or(Failure::NotFound)?;
        if let Some(path) = self.store.find(&digest) {
            let file = tokio::fs::File::open(path).await?;
            let response = Response::builder().header(CONTENT_LENGTH, file.metadata().await?.len());
            return Ok(response.body(streamed(chunks_of(file))).map_err(io::Error::other)?);
        }
        // The node gets each chunk as it arrives. The cache names the blob by what it really holds, and containerd
        // checks the digest for itself.
        let response = self.upstream.fetch(Method::GET, pull).await?;
        let (mut writer, mut response) = (self.store.shared_blobs().writer()?, response);
        let (sender, mut receiver) = tokio::sync::mpsc::channel(8);
        // containerd hangs up once it has the last byte, so the copy is finished by a task of its own.
        tokio::spawn(async move {
            let copy = async {
                while let Some(chunk) = response.chunk().await.map_err(io::Error::other)? {
                    writer.write_all(&chunk)?;
                    sender.send(Ok(chunk)).await.map_err(io::Error::other)?;
                }
                tokio::task::spawn_blocking(|| writer.finish()).await?
            };
            if let Err(error) = copy.await {
                let _the_node_may_have_gone = sender.send(Err(error)).await;
            }
        });
        Ok(Response::new(streamed(stream::poll_fn(move |context| receiver.poll_recv(context)))))
    }
}

/// Reads `GET /v2/REPOSITORY/manifests/REFERENCE?ns=REGISTRY`, and the same for `blobs` and `HEAD`.
fn parse<B>(request: &Request<B>) -> Option<Pull> {
    let (rest, reference) = request.uri().path().strip_prefix("/v2/")?.rsplit_once('/')?;
    let (repository, collection) = rest.rsplit_once('/')?;
    let (_, registry) =
        form_urlencoded::parse(request.uri().query()?.as_bytes()).find(|(key, _)| key == "ns")?;
    let is_valid = [Method::GET, Method::HEAD].contains(request.method())
        && is_registry(&registry)
        && is_repository(repository)
        && (is_tag(reference) || Digest::parse(reference).is_some());
    let pull = Pull {
        registry: registry.into(),
        repository: repository.into(),
        collection: ["manifests", "blobs"].into_iter().find(|known| *known == collection)?,
        reference: reference.into(),
        credentials: request.headers().get(AUTHORIZATION).cloned(),
    };
    is_valid.then_some(pull)
}

fn refusal(registry: &str, failure: Failure) -> Response<Body> {
    let mut response = Response::new(whole(Vec::new()));
    match failure {
        Failure::NotFound => *response.status_mut() = StatusCode::NOT_FOUND,
        // containerd then asks again with the pod's credentials, if it has any.
        Failure::Denied => {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, http::HeaderValue::from_static("Basic realm=\"settle\""));
        }
        // The status line is all that containerd puts into the pod's events.
        Failure::Unavailable(cause) => {
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            if let Ok(reason) = ReasonPhrase::try_from(format!("cannot pull from {registry}: {cause}")) {
                response.extensions_mut().insert(reason);
            }
        }
    }
    response
}

fn chunks_of(file: tokio::fs::File) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(file, |mut file| async move {
        let mut chunk = Vec::with_capacity(1 << 20);
        let read = file.read_buf(&mut chunk).await?;
        Ok((read > 0).then(|| (chunk.into(), file)))
    })
}

fn whole(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(io::Error::other).boxed_unsync()
}

fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}
