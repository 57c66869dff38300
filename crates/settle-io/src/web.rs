//! Downloads, with the system's roots and proxy settings.

use std::time::Duration;

use reqwest::{Client, StatusCode, Url};
use settle_core::text::cause_chain;

use crate::pauses::Pauses;

const ATTEMPTS: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const STALL: Duration = Duration::from_secs(30);

/// The body at `url`. `progress` hears how many bytes have arrived. The error is the bare cause.
pub async fn download(url: &str, limit: u64, progress: impl Fn(u64)) -> Result<Vec<u8>, String> {
    install_tls_provider();
    let client = Client::builder()
        .user_agent(concat!("settle/", env!("CARGO_PKG_VERSION")))
        .https_only(url.starts_with("https:"))
        .connect_timeout(STALL)
        .read_timeout(STALL);
    let client = client.build().map_err(|error| cause_chain(&error))?;
    let mut pauses = Pauses(FIRST_PAUSE);
    let mut attempts = 1;
    loop {
        match attempt(&client, url, limit, &progress).await {
            Ok(body) if body.len() as u64 > limit => {
                return Err(format!("it is larger than {} MiB", limit >> 20));
            }
            Ok(body) => return Ok(body),
            Err(error) if attempts == ATTEMPTS || is_final(&error) => {
                return Err(cause_chain(&error.without_url()));
            }
            Err(_) => pauses.next().await,
        }
        attempts += 1;
    }
}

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

/// The status and the body of the answer to a form. The error is the bare cause.
pub async fn post_form(url: &str, fields: &[(&str, &str)]) -> Result<(u16, Vec<u8>), String> {
    install_tls_provider();
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let exchange = async {
        let client = Client::builder().timeout(STALL).redirect(reqwest::redirect::Policy::none()).build()?;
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

/// Such a URL must not become an argument of a process, where every user can see it.
pub fn has_password(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.password().is_some())
}

/// Whether what is sent to `url` is safe from eavesdroppers: it is https, or on this machine.
pub fn is_private(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.scheme() == "https" || url.host_str() == Some("127.0.0.1"))
}

/// Makes AWS-LC the process's TLS provider. That fails if the program has chosen one already, which then stays.
fn install_tls_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

fn is_final(error: &reqwest::Error) -> bool {
    error.is_builder()
        || error.status().is_some_and(|code| code.is_client_error() && code != StatusCode::TOO_MANY_REQUESTS)
}

/// `url` without the user, password and query, any of which can be a secret.
pub fn shown(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        Err(_) => "a malformed URL".into(),
    }
}
