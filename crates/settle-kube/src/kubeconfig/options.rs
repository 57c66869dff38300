//! Chooses the cluster and the user: from the kubeconfig, from the command line, or from the pod that Settle runs in.

use std::{env, path::PathBuf};

use kube::Config;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use settle_core::{Error, Result};

use super::{
    entries::{Cluster, Context, Impersonation, Target, User},
    files::{Kubeconfigs, without_blanks},
};

/// Says which cluster to talk to. The default is the current context of `KUBECONFIG` or `~/.kube/config`, or else the
/// cluster that this process runs in.
#[derive(Debug, Clone, Default)]
pub struct KubeconfigOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub overrides: Overrides,
}

/// The flags that take the place of a kubeconfig's settings. Each is named as in kubectl.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub server: Option<String>,
    pub certificate_authority: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub token: Option<SecretString>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

impl KubeconfigOptions {
    pub fn file(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), ..Self::default() }
    }

    pub(crate) fn target(&self) -> Result<Target> {
        let all = Kubeconfigs::read(self.kubeconfig.as_deref())?;
        let mut target =
            match self.context.as_deref().filter(|name| !name.is_empty()).or(all.current_context()) {
                Some(name) => all.target(name)?,
                None if self.overrides.server.is_some() => Target::default(),
                None if all.is_blank() && !self.names_a_kubeconfig() => {
                    in_cluster().ok_or_else(|| all.no_context())?
                }
                None => return Err(all.no_context()),
            };
        self.overrides.apply_to(&mut target)?;
        if target.cluster.server.is_empty() {
            let Target { name, context, .. } = &target;
            return Err(Error::input(format!(
                "the kubeconfig has no server for the cluster `{}` of the context `{name}`",
                context.cluster
            )));
        }
        Ok(target)
    }

    /// Returns a kubeconfig that holds the chosen context and nothing else.
    pub fn extract(&self) -> Result<Value> {
        let Target { name, mut context, cluster, user } = self.target()?;
        let name = if name.is_empty() { "default".into() } else { name };
        for own_name in [&mut context.cluster, &mut context.user] {
            if own_name.is_empty() {
                own_name.clone_from(&name);
            }
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": without_blanks(&json!(context))}],
            "clusters": [{"name": context.cluster, "cluster": without_blanks(&json!(cluster))}],
            "users": [{"name": context.user, "user": without_blanks(&json!(user))}],
        }))
    }

    /// Returns a kubeconfig that uses these credentials to impersonate `user`.
    pub fn impersonating(&self, user: &str) -> Result<Value> {
        let overrides =
            Overrides { as_user: Some(user.into()), as_groups: Vec::new(), ..self.overrides.clone() };
        Self { overrides, ..self.clone() }.extract()
    }

    /// Returns the namespace of the chosen context, if there is such a context and it names one.
    pub fn namespace(&self) -> Option<String> {
        self.target().ok()?.context.namespace
    }

    /// Returns true if someone has asked for a kubeconfig. The cluster that this process runs in may then not stand in,
    /// because a kubeconfig that is named and missing was meant for another.
    fn names_a_kubeconfig(&self) -> bool {
        self.kubeconfig.is_some() || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
    }
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        self.server.is_none()
            && self.certificate_authority.is_none()
            && !self.insecure_skip_tls_verify
            && self.token.is_none()
            && self.as_user.is_none()
    }

    fn apply_to(&self, Target { context, cluster, user, .. }: &mut Target) -> Result<()> {
        if let Some(server) = &self.server {
            cluster.server.clone_from(server);
            context.cluster.clear();
        }
        if self.certificate_authority.is_some() || self.insecure_skip_tls_verify {
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.then_some(true);
        }
        // kubectl would send the kubeconfig's client certificate too, and the server would then ignore the token.
        if let Some(token) = &self.token {
            let token = token.expose_secret().trim();
            if token.is_empty() {
                return Err(Error::input("--token is empty"));
            }
            *user = User {
                token: Some(token.into()),
                impersonation: user.impersonation.clone(),
                ..User::default()
            };
            context.user.clear();
        }
        if let Some(as_user) = &self.as_user {
            if as_user.is_empty() {
                return Err(Error::input("--as is empty"));
            }
            let groups = Some(self.as_groups.clone());
            user.impersonation =
                Impersonation { user: Some(as_user.clone()), groups, ..Impersonation::default() };
        }
        Ok(())
    }
}

/// Returns the service account of the pod that this process runs in, or `None` outside a pod.
fn in_cluster() -> Option<Target> {
    let config = Config::incluster().ok()?;
    Some(Target {
        name: String::new(),
        context: Context {
            user: "serviceaccount".into(),
            namespace: Some(config.default_namespace),
            ..Context::default()
        },
        cluster: Cluster {
            server: config.cluster_url.to_string(),
            certificate_authority: config.root_cert_file,
            ..Cluster::default()
        },
        user: User { token_file: config.auth_info.token_file.map(PathBuf::from), ..User::default() },
    })
}
