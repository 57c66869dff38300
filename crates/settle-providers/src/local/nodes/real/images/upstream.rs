//! A client for the registries that images originally come from. It runs on the machine's own network, with
//! the user's proxy settings and certificate authorities.

use std::{collections::BTreeMap, time::Duration};

use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE},
};
use parking_lot::Mutex;
use reqwest::{Client, Response, Url};
use serde_json::Value;
use settle_core::{Json, text::cause_chain};

use super::manifest::{OCI_INDEX, OCI_MANIFEST};

/// How long a registry may stay silent before the request fails.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Docker's media types for a manifest and an index, which are accepted besides those of OCI.
const DOCKER_TYPES: &str = "application/vnd.docker.distribution.manifest.v2+json, \
                            application/vnd.docker.distribution.manifest.list.v2+json";

/// The two kinds of things that a repository serves.
#[derive(Debug, Clone, Copy)]
pub(super) enum Collection {
    Manifests,
    Blobs,
}

impl Collection {
    /// Returns the collection that this segment of a URL names.
    pub(super) fn parse(segment: &str) -> Option<Self> {
        [Self::Manifests, Self::Blobs].into_iter().find(|collection| collection.segment() == segment)
    }

    fn segment(self) -> &'static str {
        match self {
            Self::Manifests => "manifests",
            Self::Blobs => "blobs",
        }
    }
}

/// A node's request for one manifest or blob.
#[derive(Debug, Clone)]
pub(super) struct Pull {
    /// The registry as it appears in the image's name, such as `docker.io`.
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) collection: Collection,
    /// A tag or a digest.
    pub(super) reference: String,
    /// The `Basic` authorization header that containerd makes from a pod's `imagePullSecrets`.
    pub(super) credentials: Option<HeaderValue>,
}

/// Why a pull has failed. If both a mirror and the registry fail, the variant that comes later here is
/// reported.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
    Unavailable(String),
    NotFound,
    Denied,
}

/// Fetches manifests and blobs from registries and their mirrors.
pub(super) struct Upstream {
    client: Client,
    /// A client that uses no proxy, since a proxy cannot reach this machine's loopback address.
    loopback_client: Client,
    /// The URL of the mirror for each registry that has one.
    mirrors: BTreeMap<String, String>,
    /// The authorization header last obtained for each pair of a repository's URL and credentials.
    authorizations: Mutex<BTreeMap<(String, Option<HeaderValue>), HeaderValue>>,
}

impl Upstream {
    pub(super) fn new(mirrors: BTreeMap<String, String>) -> reqwest::Result<Self> {
        settle_kube::install_tls_provider();
        let builder = || {
            let agent = concat!("settle/", env!("CARGO_PKG_VERSION"));
            Client::builder().user_agent(agent).connect_timeout(STALL_TIMEOUT / 3).read_timeout(STALL_TIMEOUT)
        };
        let client = builder().build()?;
        let loopback_client = builder().no_proxy().build()?;
        Ok(Self { client, loopback_client, mirrors, authorizations: Mutex::default() })
    }

    /// Returns the first successful response to a pull, asking the registry's mirror before the registry
    /// itself.
    pub(super) async fn fetch(&self, method: Method, pull: &Pull) -> Result<Response, Failure> {
        let mut failures = Vec::new();
        for base in self.mirrors.get(&pull.registry).cloned().into_iter().chain(own_urls(&pull.registry)) {
            match self.fetch_from(&base, &method, pull).await {
                Ok(response) => return Ok(response),
                Err(failure) => failures.push(failure),
            }
        }
        Err(failures.into_iter().max().unwrap_or(Failure::NotFound))
    }

    /// Makes a pull from the server at `base`, and authenticates if that demands it.
    async fn fetch_from(&self, base: &str, method: &Method, pull: &Pull) -> Result<Response, Failure> {
        let repository = repository_url(base, &pull.repository).ok_or(Failure::NotFound)?;
        let url = format!("{repository}/{}/{}", pull.collection.segment(), pull.reference);
        let key = (repository, pull.credentials.clone());
        let known = self.authorizations.lock().get(&key).cloned();
        let mut response = self.send(method, &url, known).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let authorization = self.answer_challenge(&response, pull).await?;
            self.authorizations.lock().insert(key, authorization.clone());
            response = self.send(method, &url, Some(authorization)).await?;
        }
        successful(response)
    }

    /// Returns the authorization header that a 401 response asks for: either the pod's credentials
    /// themselves, or a token that the registry's token service issues for them.
    async fn answer_challenge(&self, refusal: &Response, pull: &Pull) -> Result<HeaderValue, Failure> {
        let challenge = refusal.headers().get(WWW_AUTHENTICATE).and_then(|header| header.to_str().ok());
        let (scheme, parameters) = challenge.and_then(|text| text.split_once(' ')).unwrap_or_default();
        if !scheme.eq_ignore_ascii_case("bearer") {
            return pull.credentials.clone().ok_or(Failure::Denied);
        }
        let realm = parameter(parameters, "realm").and_then(|realm| Url::parse(realm).ok());
        // A password that was meant for an encrypted connection is never sent over a plain one.
        let is_safe = |realm: &Url| realm.scheme() == "https" || refusal.url().scheme() == "http";
        let mut realm = realm.filter(is_safe).ok_or(Failure::Denied)?;
        let own_scope = format!("repository:{}:pull", pull.repository);
        realm
            .query_pairs_mut()
            .extend_pairs(parameter(parameters, "service").map(|service| ("service", service)))
            .append_pair("scope", parameter(parameters, "scope").unwrap_or(&own_scope));
        let answer = successful(self.send(&Method::GET, realm.as_str(), pull.credentials.clone()).await?)?;
        let answer: Value =
            serde_json::from_slice(&answer.bytes().await.map_err(unavailable)?).unwrap_or_default();
        let token = answer["token"].as_str().unwrap_or(answer["access_token"].text());
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| Failure::Denied)
    }

    async fn send(
        &self,
        method: &Method,
        url: &str,
        authorization: Option<HeaderValue>,
    ) -> Result<Response, Failure> {
        let client = if is_loopback(url) { &self.loopback_client } else { &self.client };
        let mut request = client.request(method.clone(), url);
        request = request.header(ACCEPT, format!("{OCI_MANIFEST}, {OCI_INDEX}, {DOCKER_TYPES}, */*"));
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        request.send().await.map_err(unavailable)
    }
}

/// Turns a failed request into a [`Failure`]. The URL is left out, because after a redirect it holds a
/// signature.
pub(super) fn unavailable(error: reqwest::Error) -> Failure {
    Failure::Unavailable(cause_chain(&error.without_url()))
}

/// Returns the response if its status is a success, and otherwise the matching [`Failure`].
fn successful(response: Response) -> Result<Response, Failure> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::NOT_FOUND => Err(Failure::NotFound),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Denied),
        status => Err(Failure::Unavailable(format!("it answers {status}"))),
    }
}

/// Returns the URLs at which to try a registry. As with Docker, only one on loopback may do without TLS.
fn own_urls(registry: &str) -> Vec<String> {
    // Docker Hub's registry has another name than its images do.
    let host = if registry == "docker.io" { format!("registry-1.{registry}") } else { registry.into() };
    let secure = format!("https://{host}");
    let plain = format!("http://{host}");
    if is_loopback(&plain) { vec![plain, secure] } else { vec![secure] }
}

/// Returns the URL of a repository on the server at `base`. A path in a mirror's URL becomes a prefix of the
/// repository, as the projects of a proxy cache need.
fn repository_url(base: &str, repository: &str) -> Option<String> {
    let base = Url::parse(base).ok()?;
    let prefix = base.path().split('/').filter(|part| !part.is_empty()).skip_while(|part| *part == "v2");
    let path: Vec<&str> = prefix.chain([repository]).collect();
    Some(format!("{}/v2/{}", base.origin().ascii_serialization(), path.join("/")))
}

fn is_loopback(url: &str) -> bool {
    let is_local = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    };
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_local))
}

/// Returns the value of `name="value"` among the parameters of a `WWW-Authenticate` header.
fn parameter<'a>(parameters: &'a str, name: &str) -> Option<&'a str> {
    parameters.split_once(&format!("{name}=\""))?.1.split('"').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_s_path_goes_before_the_repository() {
        for (base, expected) in [
            ("https://mirror.test", "https://mirror.test/v2/library/app"),
            ("http://mirror.test:5000/hub/", "http://mirror.test:5000/v2/hub/library/app"),
            ("https://mirror.test/v2/hub", "https://mirror.test/v2/hub/library/app"),
        ] {
            assert_eq!(repository_url(base, "library/app").unwrap(), expected);
        }
    }

    #[test]
    fn only_a_registry_on_loopback_is_asked_without_tls() {
        assert_eq!(own_urls("example.test:5000"), ["https://example.test:5000"]);
        assert_eq!(own_urls("127.0.0.1.example.test"), ["https://127.0.0.1.example.test"]);
        assert_eq!(own_urls("localhost:5000"), ["http://localhost:5000", "https://localhost:5000"]);
    }
}
