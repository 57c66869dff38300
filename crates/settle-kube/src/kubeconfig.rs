//! Finding a cluster's address and credentials, as kubectl does.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::json;
use settle_core::{
    Error, Result,
    text::{cause_chain, did_you_mean},
};

/// Which cluster to talk to. The default is the current context of `KUBECONFIG` or `~/.kube/config`,
/// and failing that the cluster that this process runs in.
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
        let is_default = self.kubeconfig.is_none() && self.context.is_none();
        match self.chosen() {
            Ok(chosen) => {
                Config::from_custom_kubeconfig(chosen, &KubeConfigOptions::default()).await.map_err(unusable)
            }
            Err(error) if is_default => Config::incluster().map_err(|_| error),
            Err(error) => Err(error),
        }
    }

    /// A kubeconfig that holds the chosen context and nothing else.
    pub fn extract(&self) -> Result<serde_json::Value> {
        serde_json::to_value(self.chosen()?).map_err(|error| Error::failed(error.to_string()))
    }

    /// A kubeconfig that acts as `user`, on the strength of these credentials.
    pub fn impersonating(&self, user: &str) -> Result<serde_json::Value> {
        const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
        let mut kubeconfig = self.extract().or_else(|error| {
            let cluster = json!({"server": Config::incluster().map_err(|_| error)?.cluster_url.to_string(), "certificate-authority": format!("{ACCOUNT}/ca.crt")});
            Ok::<_, Error>(json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "own", "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
                "clusters": [{"name": "own", "cluster": cluster}], "users": [{"name": "own", "user": {"tokenFile": format!("{ACCOUNT}/token")}}],
            }))
        })?;
        let own = kubeconfig
            .pointer_mut("/users/0/user")
            .filter(|user| user.is_object())
            .ok_or_else(|| Error::input("the kubeconfig has no user"))?;
        (own["as"], own["as-groups"]) = (user.into(), json!([]));
        Ok(kubeconfig)
    }

    /// The namespace that the chosen context names, if there is such a context.
    pub fn namespace(&self) -> Option<String> {
        self.chosen().ok()?.contexts.pop()?.context?.namespace
    }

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

fn unusable(error: KubeconfigError) -> Error {
    // A parse error goes on to quote the file, which holds keys and tokens.
    let cause = cause_chain(&error).lines().next().unwrap_or_default().to_owned();
    Error::input(format!("cannot use the kubeconfig: {cause}"))
        .hint("choose one with --kubeconfig or KUBECONFIG, or start a local cluster with `settle up`")
}
