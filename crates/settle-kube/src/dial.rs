//! Builds the HTTP stack for an API server.
//!
//! `kube` supplies the credentials and the TLS settings. Its own client is not used, because Settle needs HTTP/2,
//! `TCP_NODELAY`, the headers of responses, and no retries but its own.

use std::{env, net::IpAddr, time::Duration};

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
        ConfigExt,
        middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer},
    },
};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use settle_core::{Error, Result};
use tower::{BoxError, Service, ServiceBuilder, util::BoxCloneSyncService};

use crate::{error::unusable_credentials, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A pool of connections that sends authenticated requests to the API server. Under HTTP/2 it is a single connection.
pub(crate) type Pool = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>;

/// The versions of HTTP that a pool offers the server.
#[derive(Clone, Copy)]
enum HttpVersions {
    Any,
    Http1,
}

/// Holds the address, credentials, TLS settings and proxy with which connections to one API server are opened.
pub(crate) struct Dialer {
    tls: rustls::ClientConfig,
    /// The name to expect in the server's certificate, if it is not the host of the server's URL.
    server_name: Option<ServerName<'static>>,
    proxy: Option<Uri>,
    base_uri: BaseUriLayer,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
}

impl Dialer {
    /// Loads the credentials in `config`. This may block, because it runs the credential plugin if there is one.
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let auth = config.auth_layer().map_err(unusable_credentials)?;
        let tls = tls::client_config(config, auth.is_some())?;
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            tls,
            server_name: server_name
                .map_err(|error| Error::input(format!("bad tls-server-name: {error}")))?,
            proxy: proxy_url(config),
            base_uri: config.base_uri_layer(),
            auth,
            headers: config.extra_headers_layer().map_err(unusable_credentials)?,
        })
    }

    /// Returns a new pool, which shares no connection with any other.
    pub(crate) fn pool(&self) -> Pool {
        self.pool_with(HttpVersions::Any)
    }

    /// Returns a new pool that never speaks HTTP/2.
    pub(crate) fn http1_pool(&self) -> Pool {
        self.pool_with(HttpVersions::Http1)
    }

    fn pool_with(&self, versions: HttpVersions) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let Some(proxy) = self.proxy.clone() else { return self.pool_over(tcp, versions) };

        let credentials = proxy_credentials(&proxy);
        if proxy.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
            let mut socks = SocksV5::new(proxy, tcp);
            if let Some((user, password)) = credentials {
                socks = socks.with_auth(user, password);
            }
            return self.pool_over(socks, versions);
        }
        let to_proxy =
            HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http().enable_http1();
        let mut tunnel = Tunnel::new(proxy, to_proxy.wrap_connector(tcp));
        if let Some((user, password)) = credentials {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            if let Ok(header) = HeaderValue::try_from(format!("Basic {encoded}")) {
                tunnel = tunnel.with_auth(header);
            }
        }
        self.pool_over(tunnel, versions)
    }

    /// Puts TLS, HTTP and the credentials on top of the byte streams that `connector` opens.
    fn pool_over<C>(&self, connector: C, versions: HttpVersions) -> Pool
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
            HttpVersions::Any => https.enable_all_versions().wrap_connector(connector),
            HttpVersions::Http1 => https.enable_http1().wrap_connector(connector),
        };
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https);
        let layers = ServiceBuilder::new()
            .layer(&self.base_uri)
            .layer(&self.headers)
            .option_layer(self.auth.as_ref())
            .map_err(BoxError::from);
        Pool::new(layers.service(client))
    }
}

/// Returns the proxy to go through. As in kubectl, `HTTPS_PROXY` does not apply to a server on loopback, whereas the
/// kubeconfig's own `proxy-url` does.
fn proxy_url(config: &Config) -> Option<Uri> {
    let proxy = config.proxy_url.clone()?;
    let is_in_variable =
        |name: &str| env::var(name).is_ok_and(|url| url.parse::<Uri>().is_ok_and(|url| url == proxy));
    let is_from_environment = is_in_variable("HTTPS_PROXY") || is_in_variable("https_proxy");
    if is_from_environment && is_loopback(&config.cluster_url) { None } else { Some(proxy) }
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Returns the user name and the password in a proxy's URL.
fn proxy_credentials(proxy: &Uri) -> Option<(String, String)> {
    let (user_info, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
