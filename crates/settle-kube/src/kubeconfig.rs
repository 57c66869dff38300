//! Finds a cluster's address and credentials in the same places as kubectl does.

use std::{env, path::PathBuf};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::{Value, json};
use settle_core::{
    Error, Result,
    cluster_file::single_context_kubeconfig,
    text::{cause_chain, did_you_mean},
};

/// The folder in which a pod finds its service account's token and the cluster's certificate authority.
const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Says which cluster to talk to. The default is the current context of `KUBECONFIG` or `~/.kube/config`, or else the
/// cluster that this process runs in.
#[derive(Debug, Clone, Default)]
pub struct KubeconfigOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl KubeconfigOptions {
    pub fn file(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None }
    }

    pub(crate) async fn config(&self) -> Result<Config> {
        match self.chosen() {
            Ok(chosen) => {
                Config::from_custom_kubeconfig(chosen, &KubeConfigOptions::default()).await.map_err(unusable)
            }
            Err(error) if self.names_no_cluster() => Config::incluster().map_err(|_| error),
            Err(error) => Err(error),
        }
    }

    /// Returns a kubeconfig that holds the chosen context and nothing else.
    pub fn extract(&self) -> Result<Value> {
        serde_json::to_value(self.chosen()?).map_err(|error| Error::failed(error.to_string()))
    }

    /// Returns a kubeconfig that uses these credentials to impersonate `user`.
    pub fn impersonating(&self, user: &str) -> Result<Value> {
        let mut kubeconfig = match self.extract() {
            Err(error) if self.names_no_cluster() => in_cluster_kubeconfig().ok_or(error)?,
            extracted => extracted?,
        };
        let credentials = kubeconfig
            .pointer_mut("/users/0/user")
            .filter(|credentials| credentials.is_object())
            .ok_or_else(|| Error::input("the kubeconfig has no user"))?;
        credentials["as"] = user.into();
        credentials["as-groups"] = json!([]);
        Ok(kubeconfig)
    }

    /// Returns the namespace of the chosen context, if there is such a context and it names one.
    pub fn namespace(&self) -> Option<String> {
        self.chosen().ok()?.contexts.pop()?.context?.namespace
    }

    /// Returns true if nobody has asked for a kubeconfig or a context, and the default kubeconfig is missing or blank.
    /// Only then may the cluster that this process runs in stand in. One that is named and broken was meant for another.
    fn names_no_cluster(&self) -> bool {
        let has_variable = env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        if self.kubeconfig.is_some() || self.context.is_some() || has_variable {
            return false;
        }
        match Kubeconfig::read() {
            Ok(found) => found.contexts.is_empty() && found.current_context.unwrap_or_default().is_empty(),
            Err(KubeconfigError::ReadConfig(error, _)) => error.kind() == std::io::ErrorKind::NotFound,
            Err(error) => matches!(error, KubeconfigError::FindPath),
        }
    }

    /// Reads the kubeconfig, and drops all but the chosen context with its cluster and user.
    fn chosen(&self) -> Result<Kubeconfig> {
        let mut all = self
            .kubeconfig
            .as_ref()
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
            .map_err(unusable)?;
        let name = self.context.clone().or(all.current_context.take()).filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| Error::input("the kubeconfig has no current context").hint("pass --context"))?;
        let Some(context) = all.contexts.iter().find(|c| c.name == name).and_then(|c| c.context.clone())
        else {
            return Err(Error::input(format!("the kubeconfig has no context `{name}`"))
                .maybe_hint(did_you_mean(&name, all.contexts.iter().map(|context| context.name.as_str()))));
        };
        all.contexts.retain(|entry| entry.name == name);
        all.clusters.retain(|entry| entry.name == context.cluster);
        all.auth_infos.retain(|entry| Some(&entry.name) == context.user.as_ref());
        all.current_context = Some(name);
        Ok(all)
    }
}

/// Returns a kubeconfig for the service account of the pod that this process runs in, or `None` outside a pod.
fn in_cluster_kubeconfig() -> Option<Value> {
    let server = Config::incluster().ok()?.cluster_url.to_string();
    let cluster = json!({"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT_DIR}/ca.crt")});
    let user = json!({"tokenFile": format!("{SERVICE_ACCOUNT_DIR}/token")});
    Some(single_context_kubeconfig("own", &cluster, &user))
}

fn unusable(error: KubeconfigError) -> Error {
    // A parse error goes on to quote the file, which holds keys and tokens.
    let cause = cause_chain(&error).lines().next().unwrap_or_default().to_owned();
    Error::input(format!("cannot use the kubeconfig: {cause}"))
        .hint("choose one with --kubeconfig or KUBECONFIG, or start a local cluster with `settle up`")
}
