//! Requests to Azure Resource Manager. A token goes only to the configured host, and no redirect is followed.

use std::{collections::BTreeMap, time::Duration};

use azure_core::{credentials::AccessToken, time::OffsetDateTime};
use reqwest::{Client, Method, Url};
use serde_json::Value;
use settle_core::{Error, Json, Result, cluster_file::aks::AksSpec, event::Reporter, text::cause_chain};
use tokio::{sync::Mutex, time::sleep};

use super::{credentials, reading};
use crate::Progress;

const PUBLIC_CLOUD: &str = "https://management.azure.com";
const API_VERSION: &str = "2025-08-01";
const GROUPS_API_VERSION: &str = "2022-09-01";
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const REFRESH_EARLY: Duration = Duration::from_secs(300);

pub(super) struct Request {
    pub(super) method: Method,
    /// A resource id, perhaps with an action and a query.
    pub(super) path: String,
    pub(super) body: Option<Value>,
    pub(super) precondition: Option<(&'static str, String)>,
}

impl Request {
    pub(super) fn new(method: Method, path: &str) -> Self {
        Self { method, path: path.into(), body: None, precondition: None }
    }
}

#[derive(Default)]
pub(super) struct Reply {
    /// Zero if there was no answer.
    pub(super) code: u16,
    pub(super) body: Value,
    /// The URL to poll.
    pub(super) operation: Option<String>,
}

impl Reply {
    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub(super) fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 408 | 429 | 500..)
    }

    pub(super) fn why(&self) -> String {
        reading::describe(self.code, &self.body)
    }

    pub(super) fn refusal(&self, doing: &str) -> Error {
        let hint = (self.code == 403)
            .then(|| "this identity needs a role such as Contributor on the resource group".into());
        Error::failed(format!("Azure refuses to {doing}: {}", self.why())).maybe_hint(hint)
    }
}

pub(super) struct Arm {
    http: Client,
    base: Url,
    spec: AksSpec,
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

    fn url(&self, path: &str) -> String {
        let version = if path.contains("/providers/") {
            self.spec.api_version.as_deref().unwrap_or(API_VERSION)
        } else {
            GROUPS_API_VERSION
        };
        format!(
            "{}{path}{}api-version={version}",
            self.base.origin().ascii_serialization(),
            if path.contains('?') { '&' } else { '?' }
        )
    }

    fn is_trusted(&self, url: &str) -> bool {
        Url::parse(url).is_ok_and(|url| url.origin() == self.base.origin() && url.username().is_empty())
    }

    /// A new credential has no cache, and reads a rotated token file afresh.
    async fn token(&self, must_be_new: bool) -> Result<String> {
        let mut known = self.token.lock().await;
        if let Some(token) = known
            .as_ref()
            .filter(|token| !must_be_new && token.expires_on > OffsetDateTime::now_utc() + REFRESH_EARLY)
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

    /// One attempt, and another with a new token if that is refused. It returns only after any `Retry-After`.
    async fn exchange(&self, url: &str, request: &Request) -> Result<Reply> {
        let mut reply = Reply::default();
        for must_be_new in [false, true] {
            let mut call =
                self.http.request(request.method.clone(), url).bearer_auth(self.token(must_be_new).await?);
            if request.method != Method::GET {
                let body = request.body.as_ref().map(Value::to_string).unwrap_or_default();
                call = call
                    .header("content-type", "application/json")
                    .header("content-length", body.len())
                    .body(body);
            }
            if let Some((name, value)) = &request.precondition {
                call = call.header(*name, value);
            }
            reply = match self.receive(call).await {
                Ok(reply) => reply,
                Err(error) => {
                    let why = cause_chain(&error.without_url());
                    if why.contains("certificate") {
                        return Err(Error::failed(format!("cannot trust {}: {why}", self.base)));
                    }
                    Reply {
                        body: serde_json::json!({"code": "no answer", "message": why}),
                        ..Reply::default()
                    }
                }
            };
            if reply.code != 401 {
                break;
            }
        }
        Ok(reply)
    }

    async fn receive(&self, call: reqwest::RequestBuilder) -> reqwest::Result<Reply> {
        let response = call.send().await?;
        let header = |name: &str| {
            response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned)
        };
        let (code, operation) =
            (response.status().as_u16(), header("azure-asyncoperation").or(header("location")));
        let pause = header("retry-after")
            .and_then(|seconds| seconds.parse().ok())
            .map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        let body = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        // An operation that has begun is stored first, and waited for afterwards.
        if let Some(pause) = pause.filter(|_| code >= 400 || operation.is_none()) {
            sleep(pause).await;
        }
        Ok(Reply { code, body, operation })
    }

    /// Once only, since the outcome of a write that got no answer has to be observed.
    pub(super) async fn write(&self, request: &Request) -> Result<Reply> {
        self.exchange(&self.url(&request.path), request).await
    }

    /// For what changes nothing. It outlasts throttling and outages.
    async fn persist(&self, method: Method, url: &str) -> Result<Reply> {
        let (request, mut pause, mut said) =
            (Request::new(method, ""), Duration::from_millis(200), String::new());
        loop {
            let reply = self.exchange(url, &request).await?;
            if !reply.is_transient() {
                return Ok(reply);
            }
            if std::mem::replace(&mut said, reply.why()) != said {
                self.reporter.note(format!("Azure is away or busy ({said}); carrying on"));
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn fetch(&self, method: Method, url: &str) -> Result<Option<Value>> {
        match self.persist(method, url).await? {
            reply if reading::is_absence(reply.code, &reply.body) => Ok(None),
            reply if reply.code == 200 && reply.body.is_object() => Ok(Some(reply.body)),
            reply => Err(reply.refusal(&format!(
                "read {}",
                Url::parse(url).map(|url| url.path().to_owned()).unwrap_or_default()
            ))),
        }
    }

    pub(super) async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.fetch(Method::GET, &self.url(path)).await
    }

    /// An action that only reads.
    pub(super) async fn post(&self, path: &str) -> Result<Option<Value>> {
        self.fetch(Method::POST, &self.url(path)).await
    }

    pub(super) async fn list(&self, path: &str) -> Result<Option<Vec<Value>>> {
        let (mut items, mut url) = (Vec::new(), self.url(path));
        loop {
            let Some(page) = self.fetch(Method::GET, &url).await? else { return Ok(None) };
            items.extend_from_slice(page["value"].items());
            match page["nextLink"].text() {
                "" => return Ok(Some(items)),
                next if self.is_trusted(next) => url = next.into(),
                next => {
                    return Err(Error::failed(format!(
                        "will not follow a list to {}, which is not {}",
                        settle_io::web::shown(next),
                        self.base
                    )));
                }
            }
        }
    }

    /// If it cannot be polled, the resource's own state has to tell.
    pub(super) async fn poll(&self, url: &str) -> Result<Progress> {
        if !self.is_trusted(url) {
            self.reporter.warn(format!(
                "an operation is to be polled elsewhere than at {}; watching the resource instead",
                self.base
            ));
            return Ok(Progress::Ended);
        }
        self.persist(Method::GET, url).await.map(|reply| reading::progress(reply.code, &reply.body))
    }
}
