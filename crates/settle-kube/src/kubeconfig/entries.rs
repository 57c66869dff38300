//! The entries of a kubeconfig, with the fields that a client needs.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use kube::config::AuthProviderConfig;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settle_core::{Error, Result};

/// The one cluster and the one user that a run has chosen.
#[derive(Default)]
pub(crate) struct Target {
    /// The name of the context. It is empty if the command line or a pod's service account gives everything.
    pub(crate) name: String,
    pub(crate) context: Context,
    pub(crate) cluster: Cluster,
    pub(crate) user: User,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Context {
    pub(crate) cluster: String,
    pub(crate) user: String,
    pub(crate) namespace: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Cluster {
    pub(crate) server: String,
    pub(crate) tls_server_name: Option<String>,
    pub(crate) insecure_skip_tls_verify: Option<bool>,
    pub(crate) certificate_authority: Option<PathBuf>,
    pub(crate) certificate_authority_data: Option<String>,
    pub(crate) proxy_url: Option<String>,
    pub(crate) extensions: Option<Vec<Value>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct User {
    pub(crate) token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) client_certificate: Option<PathBuf>,
    pub(crate) client_certificate_data: Option<String>,
    pub(crate) client_key: Option<PathBuf>,
    pub(crate) client_key_data: Option<String>,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) auth_provider: Option<AuthProviderConfig>,
    pub(crate) exec: Option<Exec>,
    #[serde(flatten)]
    pub(crate) impersonation: Impersonation,
}

/// Says as whom a user acts.
#[derive(Default, Clone, Deserialize, Serialize)]
pub(crate) struct Impersonation {
    #[serde(rename = "as")]
    pub(crate) user: Option<String>,
    #[serde(rename = "as-uid")]
    pub(crate) uid: Option<String>,
    #[serde(rename = "as-groups")]
    pub(crate) groups: Option<Vec<String>>,
    #[serde(rename = "as-user-extra")]
    pub(crate) extra: Option<HashMap<String, Vec<String>>>,
}

/// A credential plugin.
#[derive(Default, Clone, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Exec {
    pub(crate) api_version: String,
    pub(crate) command: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<BTreeMap<String, String>>,
    pub(crate) install_hint: Option<String>,
    pub(crate) provide_cluster_info: bool,
    pub(crate) interactive_mode: InteractiveMode,
}

/// Says whether a plugin may, or must, have the terminal.
#[derive(Default, Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(crate) enum InteractiveMode {
    Never,
    #[default]
    IfAvailable,
    Always,
}

impl Target {
    /// Says which cluster and user this is, by their names in the kubeconfig. `server` is the host and port.
    pub(crate) fn describe(&self, server: &str) -> String {
        let cluster = match self.context.cluster.as_str() {
            "" => format!("the cluster at {server}"),
            name => format!("the cluster {name} at {server}"),
        };
        let own = match self.context.user.as_str() {
            "" if self.user.token.is_some() => "the user of --token",
            "" => "an anonymous user",
            name => name,
        };
        match &self.user.impersonation.user {
            Some(other) => format!("using {cluster} as {other}, impersonated by {own}"),
            None => format!("using {cluster} as {own}"),
        }
    }

    /// Returns the server's URL. As in kubectl, an address without a scheme means plain HTTP.
    pub(crate) fn url(&self) -> Result<Uri> {
        let server = &self.cluster.server;
        let scheme = if server.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{server}").parse::<Uri>().ok();
        // The error does not quote the address, which may hold a password.
        url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
            .ok_or_else(|| Error::input("the cluster's `server` is not an https or http URL"))
    }
}

impl Cluster {
    /// Returns the certificate authorities to trust, as PEM, or `None` for the system's.
    pub(crate) fn authority_pem(&self) -> Result<Option<Vec<u8>>> {
        read_pem("certificate authority", &self.certificate_authority_data, &self.certificate_authority)
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        resolve(folder, &mut self.certificate_authority);
    }
}

impl User {
    pub(crate) fn certificate_pem(&self) -> Result<Option<Vec<u8>>> {
        read_pem("client certificate", &self.client_certificate_data, &self.client_certificate)
    }

    pub(crate) fn key_pem(&self) -> Result<Option<Vec<u8>>> {
        read_pem("client key", &self.client_key_data, &self.client_key)
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.token_file, &mut self.client_certificate, &mut self.client_key] {
            resolve(folder, path);
        }
        // A bare name is looked up in `PATH`.
        if let Some(exec) = self.exec.as_mut().filter(|exec| exec.command.components().count() > 1) {
            exec.command = folder.join(&exec.command);
        }
    }
}

fn resolve(folder: &Path, path: &mut Option<PathBuf>) {
    *path = path.take().map(|path| folder.join(path));
}

/// Returns PEM text that a kubeconfig holds as base64 `data`, or else names by its `path`.
fn read_pem(what: &str, data: &Option<String>, path: &Option<PathBuf>) -> Result<Option<Vec<u8>>> {
    let pem = match (data, path) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| "it is not base64".to_owned())
        }
        (None, Some(path)) => fs::read(path).map_err(|error| format!("{}: {error}", path.display())),
        (None, None) => return Ok(None),
    };
    pem.map(Some).map_err(|why| Error::input(format!("cannot read the kubeconfig's {what}: {why}")))
}
