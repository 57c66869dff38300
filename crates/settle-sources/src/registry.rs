//! Reads manifests and blobs from an OCI registry, with the credentials that Docker would use.

use std::{net::IpAddr, time::Duration};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures::TryStreamExt;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::{IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE},
    secrets::RegistryAuth,
};
use settle_core::{Error, Result, text::cause_chain};
use settle_kube::install_tls_provider;

use crate::{archive, store::digest_of, tenant::Credentials};

/// How long a registry may stay silent before the request fails.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The user name with which Azure's registries, which give out identity tokens, take one as a password.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// One repository of a registry that has been logged in to.
pub(crate) struct Repository {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
    /// What to tell a user whom the registry refuses.
    advice: String,
}

impl Repository {
    pub(crate) async fn open(
        reference: &Reference,
        plain_http: bool,
        credentials: Credentials<'_>,
    ) -> Result<Self> {
        install_tls_provider();
        let registry = reference.registry();
        let (auth, advice) = match credentials {
            Credentials::OfUser => docker_login(registry).await,
            Credentials::OfTenant(login) => (
                login.map_or(RegistryAuth::Anonymous, |login| {
                    RegistryAuth::Basic(login.username.clone(), login.password.clone())
                }),
                "name a Secret with a login in `secret`".into(),
            ),
        };
        let over = async |protocol: ClientProtocol| {
            let config = ClientConfig {
                protocol,
                connect_timeout: Some(STALL_TIMEOUT),
                read_timeout: Some(STALL_TIMEOUT),
                user_agent: concat!("settle/", env!("CARGO_PKG_VERSION")),
                ..ClientConfig::default()
            };
            let client = Client::try_from(config)?;
            // The client would panic at a token that cannot be a header.
            match client.auth(reference, &auth, RegistryOperation::Pull).await? {
                Some(token) if token.contains(char::is_control) => {
                    Err(OciDistributionError::RegistryTokenDecodeError(token))
                }
                _ => Ok(client),
            }
        };
        let mut client = over(if plain_http { ClientProtocol::Http } else { ClientProtocol::Https }).await;
        // As with Docker, a registry on this machine may do without TLS.
        let may_fall_back =
            !plain_http && matches!(credentials, Credentials::OfUser) && is_loopback(registry);
        if may_fall_back && matches!(client, Err(OciDistributionError::RequestError(_))) {
            client = over(ClientProtocol::Http).await;
        }
        let client = client.map_err(|error| explain(error, reference, &advice))?;
        Ok(Self { client, reference: reference.clone(), auth, advice })
    }

    /// Returns the manifest with this digest, or else the one that the reference names.
    pub(crate) async fn manifest(&self, digest: Option<&str>) -> Result<Vec<u8>> {
        let reference = digest
            .map_or_else(|| self.reference.clone(), |digest| self.reference.clone_with_digest(digest.into()));
        let types = [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
        let pulled = self.client.pull_manifest_raw(&reference, &self.auth, &types).await;
        let (manifest, _) = pulled.map_err(|error| explain(error, &reference, &self.advice))?;
        digest.map_or(Ok(()), |digest| self.verify(&manifest, digest))?;
        Ok(manifest.into())
    }

    pub(crate) async fn blob(&self, digest: &str) -> Result<Vec<u8>> {
        let stream = self.client.pull_blob_stream(&self.reference, digest).await;
        let mut stream = stream.map_err(|error| explain(error, &self.reference, &self.advice))?;
        let mut blob = Vec::new();
        let failure = |why: String| Error::input(format!("cannot pull {}: {why}", self.reference));
        while let Some(chunk) =
            stream.try_next().await.map_err(|error| failure(without_query(&cause_chain(&error))))?
        {
            blob.extend(chunk);
            if blob.len() as u64 > archive::MAX_SIZE {
                return Err(failure(archive::too_large().to_string()));
            }
        }
        self.verify(&blob, digest).map(|()| blob)
    }

    fn verify(&self, bytes: &[u8], expected: &str) -> Result<()> {
        let received = digest_of(bytes);
        if received == expected {
            return Ok(());
        }
        Err(Error::input(format!(
            "cannot pull {}: the registry has sent something with another digest",
            self.reference
        ))
        .details([format!("expected {expected}"), format!("received {received}")]))
    }
}

/// Returns the login that Docker has for a registry, from its `config.json` or a credential helper, and advice on it.
async fn docker_login(registry: &str) -> (RegistryAuth, String) {
    // Docker keeps the login for its own registry under the URL of its first API.
    let server =
        if registry == "docker.io" { format!("https://index.{registry}/v1/") } else { registry.into() };
    let found = tokio::task::spawn_blocking(move || docker_credential::get_credential(&server)).await;
    let advice = format!("log in with `docker login {registry}`");
    let failure = match found.unwrap_or(Err(CredentialRetrievalError::HelperCommunicationError)) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            return (RegistryAuth::Basic(user, password), advice);
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            return (RegistryAuth::Basic(IDENTITY_TOKEN_USER.into(), token), advice);
        }
        Err(CredentialRetrievalError::ConfigNotFound | CredentialRetrievalError::NoCredentialConfigured) => {
            return (RegistryAuth::Anonymous, advice);
        }
        // Its standard output may hold a password.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => format!("{helper} has given no login"),
        Err(error) => format!("Docker's login cannot be read ({error})"),
    };
    // The artifact may well be public.
    (RegistryAuth::Anonymous, format!("{failure}; {advice}"))
}

fn explain(error: OciDistributionError, reference: &Reference, advice: &str) -> Error {
    let because = |why: &str| Error::input(format!("cannot pull {reference}: {}", without_query(why)));
    match error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => {
            because("the registry refuses this user").hint(advice)
        }
        OciDistributionError::RegistryTokenDecodeError(_) => {
            because("the registry has sent a malformed token")
        }
        OciDistributionError::RegistryError { envelope, .. } => {
            because(&envelope.errors.into_iter().map(|error| error.message).collect::<Vec<_>>().join("; "))
        }
        other => because(&cause_chain(&other)),
    }
}

/// Takes the query out of each URL in a message. That of a blob is often signed, and as good as a password.
fn without_query(message: &str) -> String {
    message.split(' ').map(|word| word.split('?').next().unwrap_or_default()).collect::<Vec<_>>().join(" ")
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Parses `oci://REGISTRY/REPOSITORY`, with the tag or digest that it ends in, or else with `reference`.
pub(crate) fn parse(url: &str, reference: Option<&str>) -> Result<Reference> {
    let suffix =
        reference.map(|reference| format!("{}{reference}", if reference.contains(':') { '@' } else { ':' }));
    let whole = format!("{}{}", url.trim_start_matches("oci://"), suffix.unwrap_or_default());
    let parsed: Reference = whole
        .parse()
        .map_err(|error| Error::input(format!("`{whole}` is not the name of an artifact: {error}")))?;
    // A name without a dot or a port in its first part would be looked for on Docker Hub.
    if !whole.starts_with(parsed.registry()) {
        return Err(Error::input(format!("`{whole}` does not start with a registry")));
    }
    Ok(parsed)
}
