//! What a Cluster resource may not ask of the operator. Whoever writes one must get nothing from the operator's
//! files, environment or credentials.

use serde_json::{Value, json};

use super::{ClusterFile, ProviderSpec, aks::Credentials};
use crate::{Error, Json, Result};

fn refuse(field: &str, instead: &str) -> Error {
    Error::input(format!("a Cluster resource cannot have {field}")).hint(instead)
}

impl ClusterFile {
    /// Checks a Cluster resource.
    pub fn check_confined(&self) -> Result<()> {
        match &self.spec.provider {
            ProviderSpec::Existing(existing)
                if existing.kubeconfig.is_some() || existing.context.is_some() =>
            {
                return Err(refuse(
                    "`kubeconfig` or `context`",
                    "put the kubeconfig in a Secret, and name that in `kubeconfigSecret`",
                ));
            }
            ProviderSpec::Existing(existing)
                if existing.kubeconfig_secret.is_some() == existing.service_account.is_some() =>
            {
                return Err(Error::input("`existing` needs one of `serviceAccount` and `kubeconfigSecret`"));
            }
            ProviderSpec::Aks(aks)
                if aks.credentials_secret.is_none()
                    || aks.credentials.is_some_and(|kind| kind != Credentials::ClientSecret) =>
            {
                return Err(refuse(
                    "the operator's own Azure identity",
                    "name a Secret with a client secret in `credentialsSecret`",
                ));
            }
            ProviderSpec::Existing(_) | ProviderSpec::Aks(_) => {}
            ProviderSpec::Local(_) | ProviderSpec::Hosts(_) => {
                return Err(refuse("this provider", "choose `existing` or `aks`"));
            }
        }
        if !self.spec.provision.is_empty() {
            return Err(refuse("`provision`", "steps run only from the command line"));
        }
        let is_https = |url: &str| url.starts_with("https://");
        for addon in &self.spec.addons {
            let is_remote = |helm: &super::Helm| {
                helm.repo
                    .as_deref()
                    .map_or(is_https(&helm.chart) || helm.chart.starts_with("oci://"), is_https)
                    && !helm.plain_http
            };
            let forbidden = [
                (
                    addon.manifests.iter().any(|manifest| !is_https(&manifest.0.place)),
                    "`manifests` other than https URLs",
                ),
                (addon.helm.iter().any(|helm| !is_remote(helm)), "a chart that is not reached by https"),
                (addon.helm.iter().any(|helm| !helm.values_files.is_empty()), "`valuesFiles`"),
                (addon.kustomize.is_some(), "`kustomize`"),
                (addon.credentials.is_some(), "`credentials`"),
                (addon.substitute, "`substitute`"),
            ];
            if let Some((_, field)) = forbidden.iter().find(|(is_there, _)| *is_there) {
                return Err(refuse(
                    &format!("{field}, as addon `{}` has", addon.name),
                    "use `inline`, `configMap`, https URLs or a chart repository",
                ));
            }
        }
        Ok(())
    }

    /// Checks a file that is not one.
    pub fn check_unconfined(&self) -> Result<()> {
        let fields = ["existing/serviceAccount", "existing/kubeconfigSecret", "aks/credentialsSecret"]
            .map(|field| format!("/spec/provider/{field}"));
        let mut pointers = fields
            .into_iter()
            .chain((0..self.spec.addons.len()).map(|index| format!("/spec/addons/{index}/configMap")));
        match pointers.find(|pointer| self.document.pointer(pointer).is_some_and(|value| !value.is_null())) {
            Some(pointer) => Err(Error::input(format!(
                "`{}` is only for the operator",
                pointer.rsplit('/').next().unwrap_or_default()
            ))
            .at(&self.locate(&pointer))),
            None => Ok(()),
        }
    }
}

/// The current context of someone else's kubeconfig, if it names no file and runs no program.
pub fn self_contained_kubeconfig(bytes: &[u8]) -> Result<Value> {
    const ALLOWED: [(&str, &[&str]); 2] = [
        (
            "cluster",
            &[
                "server",
                "certificate-authority-data",
                "tls-server-name",
                "insecure-skip-tls-verify",
                "proxy-url",
            ],
        ),
        ("user", &["token", "client-certificate-data", "client-key-data", "as", "as-groups"]),
    ];
    let all = crate::yaml::parse("", bytes, 0)
        .ok()
        .and_then(|mut documents| documents.pop())
        .map(|document| document.value)
        .unwrap_or_default();
    let entry = |kind: &str, name: &Value| {
        all[format!("{kind}s")]
            .items()
            .iter()
            .find(|entry| entry["name"] == *name)
            .map_or(&Value::Null, |entry| &entry[kind])
    };
    let context = entry("context", &all["current-context"]);
    let mut kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]});
    for (kind, allowed) in ALLOWED {
        let fields = entry(kind, &context[kind]).fields().filter(|(key, value)| {
            !value.is_null() && !["extensions", "disable-compression"].contains(&key.as_str())
        });
        let fields: Value = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
        if let Some((key, _)) = fields.fields().find(|(key, _)| !allowed.contains(&key.as_str())) {
            return Err(refuse(
                &format!("a kubeconfig with `{key}`"),
                "embed its certificates, and give it a token or a client certificate",
            ));
        }
        kubeconfig[format!("{kind}s")] = json!([{"name": "c", kind: fields}]);
    }
    if !kubeconfig["clusters"][0]["cluster"]["server"].text().starts_with("https://") {
        return Err(Error::input("the kubeconfig has no current context with an https server"));
    }
    Ok(kubeconfig)
}
