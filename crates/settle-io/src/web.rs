//! HTTP requests to the outside world, made with the system's certificate authorities and proxy settings.

use std::time::Duration;

use reqwest::{Client, StatusCode, Url};
use settle_core::text::cause_chain;

use crate::pauses::Pauses;

/// How many times a download is tried.
const MAX_ATTEMPTS: usize = 4;
/// The pause before the second attempt at a download.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// How long a server may stay silent before the request fails.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Downloads `url`, retrying after transient errors, and fails if the body exceeds `limit` bytes.
///
/// `progress` is called with the number of bytes received so far. An error holds only the cause, without the
/// URL, for the caller to put into its own message.
pub async fn download(url: &str, limit: u64, progress: impl Fn(u64)) -> Result<Vec<u8>, String> {
    install_tls_provider();
    let client = Client::builder()
        .user_agent(concat!("settle/", env!("CARGO_PKG_VERSION")))
        .https_only(url.starts_with("https:"))
        .connect_timeout(STALL_TIMEOUT)
        .read_timeout(STALL_TIMEOUT);
    let client = client.build().map_err(|error| cause_chain(&error))?;
    let mut pauses = Pauses(FIRST_PAUSE);
    let mut attempts = 1;
    loop {
        match attempt(&client, url, limit, &progress).await {
            Ok(body) if body.len() as u64 > limit => {
                return Err(format!("it is larger than {} MiB", limit >> 20));
            }
            Ok(body) => return Ok(body),
            Err(error) if attempts == MAX_ATTEMPTS || is_permanent(&error) => {
                return Err(cause_chain(&error.without_url()));
            }
            Err(_) => pauses.next().await,
        }
        attempts += 1;
    }
}

/// Makes one attempt at a download. It stops reading as soon as the body is larger than `limit`.
async fn attempt(client: &Client, url: &str, limit: u64, progress: impl Fn(u64)) -> reqwest::Result<Vec<u8>> {
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut body = Vec::new();
    while body.len() as u64 <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
        progress(body.len() as u64);
    }
    Ok(body)
}

/// Posts a form without following redirects, and returns the status code and body of the response. An error
/// holds only the cause, without the URL.
pub async fn post_form(url: &str, fields: &[(&str, &str)]) -> Result<(u16, Vec<u8>), String> {
    install_tls_provider();
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let exchange = async {
        let client =
            Client::builder().timeout(STALL_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
        let response = client
            .post(url)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .send()
            .await?;
        Ok((response.status().as_u16(), response.bytes().await?.into()))
    };
    exchange.await.map_err(|error: reqwest::Error| cause_chain(&error.without_url()))
}

/// Returns true if `url` contains a password. Such a URL must not become an argument of a process, where
/// every user of the machine could see it.
pub fn has_password(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.password().is_some())
}

/// Returns true if what is sent to `url` is safe from eavesdroppers, because it uses https or stays on this
/// machine.
pub fn is_private(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.scheme() == "https" || url.host_str() == Some("127.0.0.1"))
}

/// Makes AWS-LC the process's TLS provider. That fails if the program has chosen one already, which then
/// stays.
fn install_tls_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// Returns true if trying again cannot help: the request is malformed, or it got a 4xx status other than 429.
fn is_permanent(error: &reqwest::Error) -> bool {
    error.is_builder()
        || error.status().is_some_and(|code| code.is_client_error() && code != StatusCode::TOO_MANY_REQUESTS)
}

/// Returns `url` in a form fit for messages, without the user, password and query, any of which can be a
/// secret.
pub fn redacted(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        Err(_) => "a malformed URL".into(),
    }
}
