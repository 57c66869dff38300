//! The registry's token, from a command or from Google.

use std::{
    convert::Infallible,
    process::Stdio,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rustls::{
    SignatureScheme,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, credentials::TokenSource};
use settle_io::web;
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::Injector;

const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that it sleeps without looking at the clock, and the pause after a failure.
const NAP: Duration = Duration::from_secs(10);

/// Gets a new token, and returns how long it lasts. `None` if there is no registry.
pub(super) async fn renew(injector: &Injector) -> Result<Option<Duration>> {
    let fetched = match injector.settings.registry.as_ref().map(|registry| &registry.token) {
        None => return Ok(None),
        Some(TokenSource::Command { words, folder, lifetime_seconds }) => {
            from_command(words, folder.as_deref()).await.map(|token| (token, *lifetime_seconds))
        }
        Some(TokenSource::Google(credentials)) => from_google(credentials).await,
    };
    let (token, seconds) =
        fetched.map_err(|why| Error::failed(format!("cannot get a token for the registry: {why}")))?;
    injector.token.send_replace(Some(token));
    Ok(Some(Duration::from_secs(seconds.clamp(1, 24 * 3600))))
}

/// Renews at half of each token's life. Until that works, the old token stays.
pub(super) async fn keep_renewing(injector: &Injector, mut lifetime: Option<Duration>) -> Infallible {
    while let Some(lasts) = lifetime {
        let due = SystemTime::now() + lasts / 2;
        while let Ok(rest) = due.duration_since(SystemTime::now()) {
            sleep(rest.min(NAP)).await;
        }
        lifetime = renew(injector).await.unwrap_or_else(|error| {
            injector.reporter.warn(error.message);
            Some(lasts.min(NAP * 2))
        });
    }
    std::future::pending().await
}

async fn from_command(words: &[String], folder: Option<&str>) -> Result<String, String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder.unwrap_or(".")).stdin(Stdio::null()).kill_on_drop(true);
    let output =
        timeout(COMMAND_TIMEOUT, command.output()).await.map_err(|_| format!("{program} did not finish"))?;
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        _ if !output.status.success() => Err(format!(
            "{program} failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )),
        "" => Err(format!("{program} printed nothing")),
        token => Ok(token.into()),
    }
}

async fn from_google(credentials: &Value) -> Result<(String, u64), String> {
    let url = credentials["token_uri"].as_str().unwrap_or(GOOGLE_TOKEN_URL);
    if !web::is_private(url) {
        return Err(format!("will not send credentials to {}, which is not https", web::redacted(url)));
    }
    let assertion;
    let form = if credentials["type"] == "service_account" {
        assertion =
            signed_assertion(credentials, url).ok_or("the service account's private key cannot be used")?;
        vec![("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", assertion.as_str())]
    } else {
        let own =
            ["client_id", "client_secret", "refresh_token"].map(|field| (field, credentials[field].text()));
        own.into_iter().chain([("grant_type", "refresh_token")]).collect()
    };
    let (status, body) = web::post_form(url, &form).await?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    match answer["access_token"].as_str() {
        Some(token) if status == 200 => Ok((token.into(), answer["expires_in"].as_u64().unwrap_or(3600))),
        _ => Err(format!(
            "{} answers {status} {}; `gcloud auth application-default login` gives new credentials",
            web::redacted(url),
            answer["error"].text()
        )),
    }
}

/// A JWT as RFC 7523 has it.
fn signed_assertion(credentials: &Value, audience: &str) -> Option<String> {
    let now = jiff::Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": credentials["private_key_id"].text()});
    let claims = json!({"iss": credentials["client_email"], "scope": GOOGLE_SCOPE, "aud": audience, "iat": now, "exp": now + 3600});
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = PrivateKeyDer::from_pem_slice(credentials["private_key"].text().as_bytes()).ok()?;
    let key = rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key).ok()?;
    let signature = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])?.sign(message.as_bytes()).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
