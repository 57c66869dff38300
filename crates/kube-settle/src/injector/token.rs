//! Gets the token for the image registry from a command or from Google, and renews it before it expires.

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
use tokio::{process::Command, time::timeout};

use super::{clock, context::Injector};

/// Where Google credentials are exchanged for a token, unless they name a `token_uri` of their own.
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
/// The OAuth scope that a token for a Google service account is requested with.
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// How long a Google token is taken to last if the response does not say, and how long a signed request for one lasts.
const GOOGLE_LIFETIME_SECONDS: u32 = 3600;
/// A token is treated as expiring after a day, even if its source says that it lasts longer.
const MAX_LIFETIME_SECONDS: u64 = 24 * 3600;
/// How long the user's token command may run before it is killed.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the system clock is read while the next renewal is awaited.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The longest pause before a renewal that has failed is tried again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A registry token, with the lifetime that its source claims for it.
struct Token {
    value: String,
    lifetime_seconds: u64,
}

/// Gets a new token, stores it in `injector`, and returns how long it lasts. Returns `None` if the settings name no
/// registry.
pub(super) async fn renew(injector: &Injector) -> Result<Option<Duration>> {
    let Some(registry) = &injector.settings.registry else { return Ok(None) };
    let fetched = match &registry.token {
        TokenSource::Command { words, folder, lifetime_seconds } => from_command(words, folder.as_deref())
            .await
            .map(|value| Token { value, lifetime_seconds: *lifetime_seconds }),
        TokenSource::Google(credentials) => from_google(credentials).await,
    };
    let token =
        fetched.map_err(|why| Error::failed(format!("cannot get a token for the registry: {why}")))?;
    injector.token.send_replace(Some(token.value));
    Ok(Some(Duration::from_secs(token.lifetime_seconds.clamp(1, MAX_LIFETIME_SECONDS))))
}

/// Renews each token when half of its lifetime has passed. If that fails, the old token stays in use until a retry
/// succeeds. `first_lifetime` is what the first call of [`renew`] has returned.
pub(super) async fn keep_renewing(injector: &Injector, first_lifetime: Option<Duration>) -> Infallible {
    let mut next_delay = first_lifetime.map(|lifetime| lifetime / 2);
    while let Some(delay) = next_delay {
        clock::sleep_until(SystemTime::now() + delay, CLOCK_CHECK_INTERVAL).await;
        next_delay = match renew(injector).await {
            Ok(lifetime) => lifetime.map(|lifetime| lifetime / 2),
            Err(error) => {
                injector.reporter.warn(error.message);
                Some(delay.min(MAX_RETRY_DELAY))
            }
        };
    }
    // Without a registry there is nothing to renew.
    std::future::pending().await
}

/// Runs the user's token command in `folder`, and returns what it prints.
async fn from_command(words: &[String], folder: Option<&str>) -> Result<String, String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder.unwrap_or(".")).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(COMMAND_TIMEOUT, command.output())
        .await
        .map_err(|_| format!("{program} did not finish"))?
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed ({}): {}", output.status, stderr.trim()));
    }
    let token = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if token.is_empty() {
        return Err(format!("{program} printed nothing"));
    }
    Ok(token)
}

/// Exchanges Google's application default credentials, of a service account or of a user, for an access token.
async fn from_google(credentials: &Value) -> Result<Token, String> {
    let url = credentials["token_uri"].as_str().unwrap_or(GOOGLE_TOKEN_URL);
    if !web::is_private(url) {
        return Err(format!("will not send credentials to {}, which is not https", web::redacted(url)));
    }
    let (status, body) = if credentials["type"] == "service_account" {
        let assertion =
            signed_assertion(credentials, url).ok_or("the service account's private key cannot be used")?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", assertion.as_str()),
        ];
        web::post_form(url, &form).await?
    } else {
        let form = [
            ("client_id", credentials["client_id"].text()),
            ("client_secret", credentials["client_secret"].text()),
            ("refresh_token", credentials["refresh_token"].text()),
            ("grant_type", "refresh_token"),
        ];
        web::post_form(url, &form).await?
    };
    let response: Value = serde_json::from_slice(&body).unwrap_or_default();
    match response["access_token"].as_str() {
        Some(token) if status == 200 => Ok(Token {
            value: token.into(),
            lifetime_seconds: response["expires_in"].as_u64().unwrap_or(GOOGLE_LIFETIME_SECONDS.into()),
        }),
        _ => Err(format!(
            "{} answers {status} {}; `gcloud auth application-default login` gives new credentials",
            web::redacted(url),
            response["error"].text()
        )),
    }
}

/// Returns the signed JWT with which a service account asks for a token, as RFC 7523 defines it. Returns `None` if the
/// account's private key cannot be used.
fn signed_assertion(credentials: &Value, audience: &str) -> Option<String> {
    let now = jiff::Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": credentials["private_key_id"].text()});
    let claims = json!({
        "iss": credentials["client_email"],
        "scope": GOOGLE_SCOPE,
        "aud": audience,
        "iat": now,
        "exp": now + i64::from(GOOGLE_LIFETIME_SECONDS),
    });
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = PrivateKeyDer::from_pem_slice(credentials["private_key"].text().as_bytes()).ok()?;
    let key = rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key).ok()?;
    let signer = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])?;
    let signature = signer.sign(message.as_bytes()).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
