//! A client for Azure Resource Manager (ARM). It sends its token only to the configured host, and follows no
//! redirect.

use std::{collections::BTreeMap, time::Duration};

use azure_core::{credentials::AccessToken, time::OffsetDateTime};
use reqwest::{Client, Method, Url};
use serde_json::Value;
use settle_core::{Error, Json, Result, cluster_file::aks::AksSpec, event::Reporter, text::cause_chain};
use tokio::{sync::Mutex, time::sleep};

use super::{credentials, reading};
use crate::provider::Progress;

/// The endpoint to use unless the file names another cloud.
const PUBLIC_CLOUD: &str = "https://management.azure.com";
/// The version of the AKS API to use unless the file names another.
const API_VERSION: &str = "2025-08-01";
/// The version of the API for resource groups.
const GROUPS_API_VERSION: &str = "2022-09-01";
/// The versions of the APIs of Azure Monitor, by the part of a resource id that names their provider.
const MONITOR_API_VERSIONS: [(&str, &str); 2] = [
    ("/providers/microsoft.insights/", "2022-06-01"),
    ("/providers/microsoft.operationalinsights/", "2022-10-01"),
];
/// How long one request may take.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The longest pause before a read is retried.
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The longest `Retry-After` that is obeyed.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How long before its expiry a token is replaced.
const REFRESH_EARLY: Duration = Duration::from_secs(300);

/// A request to ARM.
pub(super) struct Request {
    pub(super) method: Method,
    /// A resource id, optionally followed by an action and a query.
    pub(super) path: String,
    pub(super) body: Option<Value>,
    /// The name and value of an `if-match` or `if-none-match` header.
    pub(super) precondition: Option<(&'static str, String)>,
}

impl Request {
    pub(super) fn new(method: Method, path: &str) -> Self {
        Self { method, path: path.into(), body: None, precondition: None }
    }
}

/// ARM's response to a request.
#[derive(Default)]
pub(super) struct Reply {
    /// The HTTP status code, or zero if there was no response.
    pub(super) code: u16,
    pub(super) body: Value,
    /// The URL to poll, if the request has begun a long-running operation.
    pub(super) operation: Option<String>,
}

impl Reply {
    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// Returns true if the request got no response, timed out, was throttled or met a server error, so that
    /// it may work later.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 408 | 429 | 500..)
    }

    /// Returns Azure's error code and message, or else the status code, as text for the user.
    pub(super) fn describe(&self) -> String {
        reading::describe(self.code, &self.body)
    }

    /// Returns the error "Azure refuses to {doing}", with a hint if a permission is missing.
    pub(super) fn refusal(&self, doing: &str) -> Error {
        let hint = (self.code == 403)
            .then(|| "this identity needs a role such as Contributor on the resource group".into());
        Error::failed(format!("Azure refuses to {doing}: {}", self.describe())).maybe_hint(hint)
    }
}

/// Why a request got no response, with the cause as text.
enum TransportFailure {
    /// The server's certificate was rejected, which no retry can change.
    Untrusted(String),
    NoAnswer(String),
}

impl TransportFailure {
    /// Classifies an error by its text, because reqwest has no type for a rejected certificate.
    fn of(error: reqwest::Error) -> Self {
        let cause = cause_chain(&error.without_url());
        if cause.contains("certificate") { Self::Untrusted(cause) } else { Self::NoAnswer(cause) }
    }
}

/// A connection to ARM, which signs in when it is first used.
pub(super) struct Arm {
    http: Client,
    base: Url,
    spec: AksSpec,
    /// The `AZURE_*` environment variables that are set.
    variables: BTreeMap<String, String>,
    token: Mutex<Option<AccessToken>>,
    reporter: Reporter,
}

impl Arm {
    pub(super) fn new(
        spec: &AksSpec,
        variables: &BTreeMap<String, String>,
        reporter: &Reporter,
    ) -> Result<Self> {
        settle_kube::install_tls_provider();
        let base =
            Url::parse(spec.endpoints.as_ref().map_or(PUBLIC_CLOUD, |endpoints| &endpoints.management));
        let base =
            base.map_err(|error| Error::input(format!("`endpoints.management` is not a URL: {error}")))?;
        let http = Client::builder()
            .user_agent(concat!("settle/", env!("CARGO_PKG_VERSION")))
            .https_only(true)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT)
            .build();
        let http =
            http.map_err(|error| Error::failed(format!("cannot set up TLS: {}", cause_chain(&error))))?;
        Ok(Self {
            http,
            base,
            spec: spec.clone(),
            variables: variables.clone(),
            token: Mutex::default(),
            reporter: reporter.clone(),
        })
    }

    /// Returns the URL for a resource id, with the API version that fits its type.
    fn url(&self, path: &str) -> String {
        let lowercase = path.to_lowercase();
        let version = match MONITOR_API_VERSIONS.iter().find(|(provider, _)| lowercase.contains(provider)) {
            Some((_, version)) => version,
            None if path.contains("/providers/") => self.spec.api_version.as_deref().unwrap_or(API_VERSION),
            None => GROUPS_API_VERSION,
        };
        format!(
            "{}{path}{}api-version={version}",
            self.base.origin().ascii_serialization(),
            if path.contains('?') { '&' } else { '?' }
        )
    }

    /// Returns true if a URL from a response leads to the configured endpoint, and so may be sent the token.
    fn is_trusted(&self, url: &str) -> bool {
        Url::parse(url).is_ok_and(|url| url.origin() == self.base.origin() && url.username().is_empty())
    }

    /// Returns an access token, from the cache unless it is about to expire or `must_be_new` is set.
    ///
    /// Each new token comes from a new credential object, because that has no cache of its own and rereads a
    /// token file that may have been rotated.
    async fn token(&self, must_be_new: bool) -> Result<String> {
        let mut known = self.token.lock().await;
        if !must_be_new
            && let Some(token) = known.as_ref()
            && token.expires_on > OffsetDateTime::now_utc() + REFRESH_EARLY
        {
            return Ok(token.token.secret().into());
        }
        let scope = format!("{}/.default", self.base.origin().ascii_serialization());
        let token = credentials::choose(&self.spec, &self.variables)?
            .get_token(&[&scope], None)
            .await
            .map_err(|error| {
                Error::failed(format!(
                    "cannot sign in to Azure: {}",
                    error.to_string().lines().next().unwrap_or_default()
                ))
                .hint("run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET")
            })?;
        Ok(known.insert(token).token.secret().into())
    }

    /// Sends a request once, and a second time with a new token if the first gets a 401. If the response has
    /// a `Retry-After`, it waits that long before it returns.
    async fn send(&self, url: &str, request: &Request) -> Result<Reply> {
        let mut reply = Reply::default();
        for must_be_new in [false, true] {
            let mut builder =
                self.http.request(request.method.clone(), url).bearer_auth(self.token(must_be_new).await?);
            if request.method != Method::GET {
                let body = request.body.as_ref().map(Value::to_string).unwrap_or_default();
                builder = builder
                    .header("content-type", "application/json")
                    .header("content-length", body.len())
                    .body(body);
            }
            if let Some((name, value)) = &request.precondition {
                builder = builder.header(*name, value);
            }
            reply = match self.execute(builder).await.map_err(TransportFailure::of) {
                Ok(reply) => reply,
                Err(TransportFailure::Untrusted(cause)) => {
                    return Err(Error::failed(format!("cannot trust {}: {cause}", self.base)));
                }
                Err(TransportFailure::NoAnswer(cause)) => Reply {
                    body: serde_json::json!({"code": "no answer", "message": cause}),
                    ..Reply::default()
                },
            };
            if reply.code != 401 {
                break;
            }
        }
        Ok(reply)
    }

    /// Makes the HTTP request, reads the response and obeys its `Retry-After`.
    async fn execute(&self, builder: reqwest::RequestBuilder) -> reqwest::Result<Reply> {
        let response = builder.send().await?;
        let header = |name: &str| {
            response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned)
        };
        let code = response.status().as_u16();
        let operation = header("azure-asyncoperation").or(header("location"));
        let pause = header("retry-after")
            .and_then(|seconds| seconds.parse().ok())
            .map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        let body = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        // If an operation has begun, the caller must store its handle before any time passes, so there is no
        // pause.
        if let Some(pause) = pause.filter(|_| code >= 400 || operation.is_none()) {
            sleep(pause).await;
        }
        Ok(Reply { code, body, operation })
    }

    /// Sends a write without retrying it. A write that got no response may have been made, which only a new
    /// observation can show.
    pub(super) async fn write(&self, request: &Request) -> Result<Reply> {
        self.send(&self.url(&request.path), request).await
    }

    /// Sends a request that changes nothing, and retries it for as long as Azure throttles it or is
    /// unavailable.
    async fn send_until_answered(&self, method: Method, url: &str) -> Result<Reply> {
        let request = Request::new(method, "");
        let mut pause = Duration::from_millis(200);
        let mut last_reported = String::new();
        loop {
            let reply = self.send(url, &request).await?;
            if !reply.is_transient() {
                return Ok(reply);
            }
            let cause = reply.describe();
            if cause != last_reported {
                self.reporter.note(format!("Azure is away or busy ({cause}); carrying on"));
                last_reported = cause;
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Returns the JSON object at `url`, or `None` if Azure says that the resource does not exist.
    async fn fetch(&self, method: Method, url: &str) -> Result<Option<Value>> {
        match self.send_until_answered(method, url).await? {
            reply if reading::is_absence(reply.code, &reply.body) => Ok(None),
            reply if reply.code == 200 && reply.body.is_object() => Ok(Some(reply.body)),
            reply => Err(reply.refusal(&format!(
                "read {}",
                Url::parse(url).map(|url| url.path().to_owned()).unwrap_or_default()
            ))),
        }
    }

    /// Returns Azure's answer to a GET, for a caller to which a refusal is not an error.
    pub(super) async fn read(&self, path: &str) -> Result<Reply> {
        self.send_until_answered(Method::GET, &self.url(path)).await
    }

    /// Returns a resource, or `None` if it does not exist.
    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.fetch(Method::GET, &self.url(path)).await
    }

    /// Invokes an action that only reads, such as the listing of credentials. Returns `None` if the resource
    /// does not exist.
    pub(super) async fn post(&self, path: &str) -> Result<Option<Value>> {
        self.fetch(Method::POST, &self.url(path)).await
    }

    /// Returns the items of all pages of a list, or `None` if its parent resource does not exist.
    pub(super) async fn list(&self, path: &str) -> Result<Option<Vec<Value>>> {
        let mut items = Vec::new();
        let mut url = self.url(path);
        loop {
            let Some(page) = self.fetch(Method::GET, &url).await? else { return Ok(None) };
            items.extend_from_slice(page["value"].items());
            match page["nextLink"].text() {
                "" => return Ok(Some(items)),
                next if self.is_trusted(next) => url = next.into(),
                next => {
                    return Err(Error::failed(format!(
                        "will not follow a list to {}, which is not {}",
                        settle_io::web::redacted(next),
                        self.base
                    )));
                }
            }
        }
    }

    /// Polls a long-running operation. A URL on another host is not followed: the operation then counts as
    /// ended, and the resource's own state has to show its progress.
    pub(super) async fn poll(&self, url: &str) -> Result<Progress> {
        if !self.is_trusted(url) {
            self.reporter.warn(format!(
                "an operation is to be polled elsewhere than at {}; watching the resource instead",
                self.base
            ));
            return Ok(Progress::Ended);
        }
        self.send_until_answered(Method::GET, url)
            .await
            .map(|reply| reading::progress(reply.code, &reply.body))
    }
}
