//! Builds the HTTP stack for an API server.
//!
//! `kube` supplies the check of the server's certificate, and a few layers. Its own client is not used, because Settle needs HTTP/2,
//! `TCP_NODELAY`, the headers of responses, and no retries but its own.

use std::{env, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION};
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
use rustls::{ClientConfig, pki_types::ServerName};
use settle_core::{Error, Result, event::Reporter};
use tower::{BoxError, Service, ServiceBuilder, util::BoxCloneSyncService};

use crate::{
    error::unusable_credentials,
    kubeconfig::{Target, User},
    login::Login,
    proxy, tls,
};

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
    pub(crate) login: Arc<Login>,
    /// The TLS settings, apart from the client certificate.
    tls: ClientConfig,
    /// The name to expect in the server's certificate, if it is not the host of the server's URL.
    server_name: Option<ServerName<'static>>,
    proxy: Option<Uri>,
    base_uri: BaseUriLayer,
    /// The `auth-provider` of an old kubeconfig, such as `oidc`, which `kube` renews by itself.
    auth_provider: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
}

impl Dialer {
    /// Loads the credentials of `target`, which runs its credential plugin if it has one.
    pub(crate) async fn new(target: &Target, reporter: &Reporter) -> Result<Self> {
        let Target { cluster, user, .. } = target;
        let url = target.url()?;
        let server_name = cluster.tls_server_name.clone().map(ServerName::try_from).transpose();
        let server_name =
            server_name.map_err(|error| Error::input(format!("bad tls-server-name: {error}")))?;
        let proxy = proxy::choose(&url, cluster.proxy_url.as_deref(), |name| env::var(name).ok())?;
        let tls = tls::client_config(cluster)?;

        // As in kubectl, credentials are never sent without TLS.
        let credentials = if url.scheme_str() == Some("https") { user } else { &User::default() };
        let mut config = Config::new(url);
        config.auth_info.auth_provider.clone_from(&credentials.auth_provider);
        config.auth_info.impersonate.clone_from(&user.impersonation.user);
        config.auth_info.impersonate_uid.clone_from(&user.impersonation.uid);
        config.auth_info.impersonate_groups.clone_from(&user.impersonation.groups);
        config.auth_info.impersonate_user_extra.clone_from(&user.impersonation.extra);
        Ok(Self {
            tls,
            server_name,
            proxy,
            base_uri: config.base_uri_layer(),
            auth_provider: config.auth_layer().map_err(unusable_credentials)?,
            headers: config.extra_headers_layer().map_err(unusable_credentials)?,
            login: Login::new(credentials, cluster, reporter).await?.into(),
        })
    }

    /// Returns a new pool, which shares no connection with any other. It keeps the client certificate of this moment, and
    /// gives each request the latest token.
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
        let tls = tls::with_certificate(&self.tls, self.login.latest().certificate.clone());
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &self.server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        let https = match versions {
            HttpVersions::Any => https.enable_all_versions().wrap_connector(connector),
            HttpVersions::Http1 => https.enable_http1().wrap_connector(connector),
        };
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https);
        let login = self.login.clone();
        let authorize = move |mut request: Request<Full<Bytes>>| {
            request
                .headers_mut()
                .extend(login.latest().authorization.clone().map(|value| (AUTHORIZATION, value)));
            request
        };
        let layers = ServiceBuilder::new()
            .map_request(authorize)
            .layer(&self.base_uri)
            .layer(&self.headers)
            .option_layer(self.auth_provider.as_ref())
            .map_err(BoxError::from);
        Pool::new(layers.service(client))
    }
}

/// Returns the user name and the password in a proxy's URL.
fn proxy_credentials(proxy: &Uri) -> Option<(String, String)> {
    let (user_info, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
