//! A client for the registries that images really come from. It runs on the machine's own network, with the user's
//! proxy settings and certificate authorities.

use std::{collections::BTreeMap, time::Duration};

use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE},
};
use parking_lot::Mutex;
use reqwest::{Client, Response, Url};
use serde_json::Value;
use settle_core::{Json, text::cause_chain};

use super::{OCI_INDEX, OCI_MANIFEST};

const STALL: Duration = Duration::from_secs(30);
const DOCKER_TYPES: &str = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

/// What a node asks for.
#[derive(Debug, Clone)]
pub(super) struct Pull {
    /// As in the image's name, such as `docker.io`.
    pub(super) registry: String,
    pub(super) repository: String,
    /// `manifests` or `blobs`.
    pub(super) collection: &'static str,
    /// A tag or a digest.
    pub(super) reference: String,
    /// The `Basic` header that containerd makes of a pod's `imagePullSecrets`.
    pub(super) credentials: Option<HeaderValue>,
}

/// Where several places fail, the later variant is the one to report.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
    Unavailable(String),
    NotFound,
    Denied,
}

pub(super) struct Upstream {
    client: Client,
    /// A proxy cannot reach this machine's loopback address.
    loopback_client: Client,
    mirrors: BTreeMap<String, String>,
    /// The header that last worked, by the repository's URL and the credentials that it was got with.
    authorizations: Mutex<BTreeMap<(String, Option<HeaderValue>), HeaderValue>>,
}

impl Upstream {
    pub(super) fn new(mirrors: BTreeMap<String, String>) -> reqwest::Result<Self> {
        settle_kube::install_tls_provider();
        let builder = || {
            let agent = concat!("settle/", env!("CARGO_PKG_VERSION"));
            Client::builder().user_agent(agent).connect_timeout(STALL / 3).read_timeout(STALL)
        };
        let (client, loopback_client) = (builder().build()?, builder().no_proxy().build()?);
        Ok(Self { client, loopback_client, mirrors, authorizations: Mutex::default() })
    }

    /// Asks the registry's mirror, if it has one, and then the registry.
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

    async fn fetch_from(&self, base: &str, method: &Method, pull: &Pull) -> Result<Response, Failure> {
        let repository = repository_url(base, &pull.repository).ok_or(Failure::NotFound)?;
        let url = format!("{repository}/{}/{}", pull.collection, pull.reference);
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

    /// The registry wants the credentials themselves, or a token that its token service gives for them.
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

/// The error is stripped of its URL, which after a redirect holds a signature.
pub(super) fn unavailable(error: reqwest::Error) -> Failure {
    Failure::Unavailable(cause_chain(&error.without_url()))
}

fn successful(response: Response) -> Result<Response, Failure> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::NOT_FOUND => Err(Failure::NotFound),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Denied),
        status => Err(Failure::Unavailable(format!("it answers {status}"))),
    }
}

/// As with Docker, only a registry on loopback may do without TLS.
fn own_urls(registry: &str) -> Vec<String> {
    // Docker Hub's registry has another name than its images do.
    let host = if registry == "docker.io" { format!("registry-1.{registry}") } else { registry.into() };
    let (secure, plain) = (format!("https://{host}"), format!("http://{host}"));
    if is_loopback(&plain) { vec![plain, secure] } else { vec![secure] }
}

/// A path in a mirror's URL is a prefix of its repositories, as with the projects of a proxy cache.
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

/// The value of `name="value"` in a challenge.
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
