//! The registry that nodes pull from, which implements the pull half of the OCI distribution API.
//!
//! containerd treats it as a mirror of every registry, and names the real one in the `ns` parameter. A tag is
//! always looked up at the real registry, so that a moved tag or a wrong password is noticed. Anything that
//! is named by its digest is fetched only once.

use std::{collections::BTreeMap, convert::Infallible, fs, io, io::Write, path::PathBuf, sync::Arc};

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
    blobs::Digest,
    manifest::{OCI_INDEX, OCI_MANIFEST},
    name::{is_registry, is_repository, is_tag},
    store::ImageStore,
    upstream::{Collection, Failure, Pull, Upstream, unavailable},
};
use crate::local::nodes::real::error::cannot;

/// The header in which a registry gives a manifest's digest.
const DIGEST_HEADER: &str = "docker-content-digest";
/// The size of the largest manifest that is accepted from another registry.
const MAX_MANIFEST_SIZE: usize = 4 << 20;
/// The registry in the names of built-in images. They exist only in the cluster, so no other server is asked
/// for them.
const OWN_REGISTRY: &str = "settle.local";

/// The body of a response, which is either held in memory or streamed.
type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Serves images from the cluster's store, and fetches those that it lacks.
pub(crate) struct Registry {
    store: ImageStore,
    upstream: Upstream,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("the image cache failed: {error}"))
    }
}

impl Registry {
    pub(crate) fn new(store: ImageStore, mirrors: BTreeMap<String, String>) -> Result<Arc<Self>> {
        let upstream = Upstream::new(mirrors).map_err(cannot("make a client for registries"))?;
        Ok(Arc::new(Self { store, upstream }))
    }

    /// Answers the requests on one connection from a node.
    pub(crate) async fn serve(self: Arc<Self>, connection: TcpStream) -> io::Result<()> {
        let service = service_fn(|request| {
            let registry = self.clone();
            let pull = parse(&request);
            async move { Ok::<_, Infallible>(registry.answer(pull).await) }
        });
        http1::Builder::new()
            .serve_connection(TokioIo::new(connection), service)
            .await
            .map_err(io::Error::other)
    }

    /// Returns the response to a request, which is a 404 if it could not be parsed as a pull.
    async fn answer(&self, pull: Option<Pull>) -> Response<Body> {
        let Some(pull) = pull else { return error_response("", Failure::NotFound) };
        let answer = match pull.collection {
            Collection::Manifests => self.manifest(&pull).await,
            Collection::Blobs => self.blob(&pull).await,
        };
        answer.unwrap_or_else(|failure| error_response(&pull.registry, failure))
    }

    /// Serves a manifest, which the request names by a tag or a digest.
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

    /// Returns the digest that a tag stands for. A loaded image comes first, and then the real registry is
    /// asked. While that cannot be reached, the tag keeps the digest that it had last time.
    async fn resolve_tag(&self, pull: &Pull) -> Result<Digest, Failure> {
        let name = format!("{}/{}:{}", pull.registry, pull.repository, pull.reference);
        if let Some(loaded) = self.store.names().map_err(io::Error::other)?.remove(&name) {
            return Ok(loaded.manifest);
        }
        if pull.registry == OWN_REGISTRY {
            return Err(Failure::NotFound);
        }
        let tags = self.store.cache.join("tags");
        let tag_file: PathBuf = tags.join(Digest::of(&name).hex());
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
                return fs::read_to_string(&tag_file)
                    .ok()
                    .and_then(|text| Digest::parse(&text))
                    .ok_or(failure);
            }
            Err(failure) => return Err(failure),
        };
        files::create_private_dir(&tags)
            .and_then(|()| files::write_private(&tag_file, digest.to_string()))
            .map_err(io::Error::other)?;
        Ok(digest)
    }

    /// Downloads a manifest into the shared cache, and returns its digest.
    async fn fetch_manifest(&self, pull: &Pull) -> Result<Digest, Failure> {
        let mut response = self.upstream.fetch(Method::GET, pull).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unavailable)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_MANIFEST_SIZE {
                return Err(Failure::Unavailable("its manifest is too large".into()));
            }
        }
        Ok(self.store.shared_blobs().add(bytes.as_slice())?.digest)
    }

    /// Serves a layer or a configuration from the store, or else streams it from the real registry while
    /// caching it.
    async fn blob(&self, pull: &Pull) -> Result<Response<Body>, Failure> {
        let digest = Digest::parse(&pull.reference).ok_or(Failure::NotFound)?;
        if let Some(path) = self.store.find(&digest) {
            let file = tokio::fs::File::open(path).await?;
            let response = Response::builder().header(CONTENT_LENGTH, file.metadata().await?.len());
            return Ok(response.body(streamed(chunks_of(file))).map_err(io::Error::other)?);
        }
        // The node gets each chunk as it arrives, before any check. That is safe because the cache names the
        // blob by its actual contents, and containerd checks the digest itself.
        let mut response = self.upstream.fetch(Method::GET, pull).await?;
        let mut writer = self.store.shared_blobs().writer()?;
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
                // The node may have hung up already.
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Response::new(streamed(stream::poll_fn(move |context| receiver.poll_recv(context)))))
    }
}

/// Parses `GET /v2/REPOSITORY/manifests/REFERENCE?ns=REGISTRY`, and the same with `blobs` or `HEAD`. Any
/// other request gives `None`.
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
        collection: Collection::parse(collection)?,
        reference: reference.into(),
        credentials: request.headers().get(AUTHORIZATION).cloned(),
    };
    is_valid.then_some(pull)
}

/// Returns the response that tells containerd why a pull from `registry` has failed.
fn error_response(registry: &str, failure: Failure) -> Response<Body> {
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

/// Reads a file as a stream of chunks.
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
