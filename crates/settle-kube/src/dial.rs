//! The HTTP stack. `kube` supplies TLS settings and credentials; the rest is ours, for HTTP/2,
//! `TCP_NODELAY`, response headers, and no retries but our own.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::{body::Incoming, rt};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{
        AuthError, ConfigExt,
        middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer},
    },
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use settle_core::{Error, Result, text::cause_chain};
use tower::{BoxError, Service, ServiceBuilder, util::BoxCloneSyncService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One pool of connections. Under HTTP/2 that is a single connection.
pub(crate) type Http = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>;

/// The versions of HTTP that a pool offers the server.
#[derive(Clone, Copy)]
enum Versions {
    Any,
    Http1,
}

pub(crate) struct Dialer {
    tls: rustls::ClientConfig,
    server_name: Option<ServerName<'static>>,
    proxy: Option<Uri>,
    base: BaseUriLayer,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
}

impl Dialer {
    /// Runs the credential plugin, if there is one, so it may block.
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        let auth = config.auth_layer().map_err(unusable)?;
        Ok(Self {
            tls: tls(config, auth.is_some())?,
            auth,
            server_name: server_name
                .map_err(|error| Error::input(format!("bad tls-server-name: {error}")))?,
            proxy: config
                .proxy_url
                .clone()
                .filter(|_| !is_loopback(&config.cluster_url) || !from_environment(config)),
            base: config.base_uri_layer(),
            headers: config.extra_headers_layer().map_err(unusable)?,
        })
    }

    /// A pool that shares no connection with any other.
    pub(crate) fn pool(&self) -> Http {
        self.pool_of(Versions::Any)
    }

    pub(crate) fn http1_pool(&self) -> Http {
        self.pool_of(Versions::Http1)
    }

    fn pool_of(&self, versions: Versions) -> Http {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let Some(proxy) = self.proxy.clone() else { return self.over(versions, tcp) };

        let credentials = credentials(&proxy);
        if proxy.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
            let socks = SocksV5::new(proxy, tcp);
            return self.over(
                versions,
                match credentials {
                    Some((user, password)) => socks.with_auth(user, password),
                    None => socks,
                },
            );
        }
        let to_proxy =
            HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http().enable_http1();
        let tunnel = Tunnel::new(proxy, to_proxy.wrap_connector(tcp));
        let basic = credentials.map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")));
        self.over(
            versions,
            match basic.and_then(|basic| HeaderValue::try_from(format!("Basic {basic}")).ok()) {
                Some(header) => tunnel.with_auth(header),
                None => tunnel,
            },
        )
    }

    fn over<C>(&self, versions: Versions, connector: C) -> Http
    where
        C: Service<Uri> + Clone + Send + Sync + 'static,
        C::Response: Connection + rt::Read + rt::Write + Send + Unpin + 'static,
        C::Future: Send + 'static,
        C::Error: Into<BoxError>,
    {
        let mut https = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let https = match versions {
            Versions::Any => https.enable_all_versions().wrap_connector(connector),
            Versions::Http1 => https.enable_http1().wrap_connector(connector),
        };
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https);
        let stack = ServiceBuilder::new()
            .layer(&self.base)
            .layer(&self.headers)
            .option_layer(self.auth.as_ref())
            .map_err(BoxError::from);
        Http::new(stack.service(client))
    }
}

/// A client certificate is only sent, so it is taken as it is. rustls would refuse X.509 v1, which Go takes.
fn tls(config: &Config, has_token: bool) -> Result<rustls::ClientConfig> {
    let mut config = config.clone();
    let user = &mut config.auth_info;
    // A plugin that has given a token would be run again, to see whether it gives a certificate.
    user.exec.take_if(|_| has_token);
    let certificate = pem(
        "client certificate",
        user.client_certificate_data.take().as_deref(),
        user.client_certificate.take(),
    )?;
    let key = pem(
        "client key",
        user.client_key_data.take().as_ref().map(ExposeSecret::expose_secret),
        user.client_key.take(),
    )?;
    let mut tls = config.rustls_client_config().map_err(unusable)?;
    if certificate.is_some() || key.is_some() {
        let bad = |what: &str| Error::input(format!("the kubeconfig's {what}"));
        let chain = CertificateDer::pem_slice_iter(&certificate.unwrap_or_default())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| bad("client certificate is missing, or is not PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(&key.unwrap_or_default())
            .map_err(|_| bad("client key is missing, encrypted, or not PEM"))?;
        let key = rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key);
        let key = key.map_err(|_| bad("client key is not RSA of 2048 bits or more, ECDSA or Ed25519"))?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    }
    Ok(tls)
}

fn pem(what: &str, data: Option<&str>, path: Option<String>) -> Result<Option<Vec<u8>>> {
    let decoded = data.map(|data| {
        BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| "it is not base64".to_owned())
    });
    let read =
        decoded.or_else(|| path.map(|path| std::fs::read(&path).map_err(|error| format!("{path}: {error}"))));
    read.transpose().map_err(|why| Error::input(format!("cannot read the kubeconfig's {what}: {why}")))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// kubectl never sends loopback traffic to the proxy of the environment, only to the kubeconfig's own.
fn from_environment(config: &Config) -> bool {
    let variable = |name: &str| std::env::var(name).ok()?.parse::<Uri>().ok();
    ["HTTPS_PROXY", "https_proxy"].iter().any(|name| variable(name) == config.proxy_url)
}

fn credentials(proxy: &Uri) -> Option<(String, String)> {
    let (user_info, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

fn unusable(error: kube::Error) -> Error {
    Error::failed(match &error {
        kube::Error::Auth(error) => credential_failure(error),
        other => format!("cannot use the kubeconfig's credentials: {}", cause_chain(other)),
    })
}

/// `kube`'s own messages quote a plugin's standard output, which is where the token is.
pub(crate) fn credential_failure(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            format!(
                "the credential plugin failed ({}): {}",
                out.status,
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        AuthError::AuthExecParse(_) => "the credential plugin did not print an ExecCredential".into(),
        other => format!("cannot get credentials: {}", cause_chain(other)),
    }
}
