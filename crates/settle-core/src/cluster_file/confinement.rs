//! Limits what a Cluster resource may ask of the operator. Whoever writes one must gain nothing from the
//! operator's own files, environment or credentials.

use super::{addon::Helm, aks::Credentials, file::ClusterFile, provider::ProviderSpec};
use crate::{Error, Result};

/// Returns the error for something that a Cluster resource may not have, with what to do `instead` as its hint.
pub(super) fn forbidden(field: &str, instead: &str) -> Error {
    Error::input(format!("a Cluster resource cannot have {field}")).hint(instead)
}

impl ClusterFile {
    /// Checks that a Cluster resource uses nothing of the operator's own: no local path, no program, no
    /// variable and no identity.
    pub fn check_confined(&self) -> Result<()> {
        match &self.spec.provider {
            ProviderSpec::Existing(existing)
                if existing.kubeconfig.is_some() || existing.context.is_some() =>
            {
                return Err(forbidden(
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
                return Err(forbidden(
                    "the operator's own Azure identity",
                    "name a Secret with a client secret in `credentialsSecret`",
                ));
            }
            ProviderSpec::Existing(_) | ProviderSpec::Aks(_) => {}
            ProviderSpec::Local(_) | ProviderSpec::Hosts(_) => {
                return Err(forbidden("this provider", "choose `existing` or `aks`"));
            }
        }
        if !self.spec.provision.is_empty() {
            return Err(forbidden("`provision`", "steps run only from the command line"));
        }
        let is_https = |url: &str| url.starts_with("https://");
        for addon in &self.spec.addons {
            let is_remote = |helm: &Helm| {
                helm.repo
                    .as_deref()
                    .map_or(is_https(&helm.chart) || helm.chart.starts_with("oci://"), is_https)
                    && !helm.plain_http
            };
            let not_allowed = [
                (
                    addon.git.iter().any(|git| !is_https(&git.0.url)),
                    "a repository that is not reached by https",
                ),
                (addon.oci.iter().any(|oci| oci.0.plain_http), "an artifact that is not reached by https"),
                (
                    !addon.is_fetched()
                        && addon.manifests.iter().any(|manifest| !is_https(&manifest.0.place)),
                    "`manifests` other than https URLs",
                ),
                (
                    !addon.is_fetched() && addon.helm.iter().any(|helm| !is_remote(helm)),
                    "a chart that is not reached by https",
                ),
                (addon.helm.iter().any(|helm| !helm.values_files.is_empty()), "`valuesFiles`"),
                (addon.kustomize.is_some(), "`kustomize`"),
                (addon.credentials.is_some(), "`credentials`"),
                (addon.substitute, "`substitute`"),
            ];
            if let Some((_, field)) = not_allowed.iter().find(|(is_there, _)| *is_there) {
                return Err(forbidden(
                    &format!("{field}, as addon `{}` has", addon.name),
                    "use `inline`, `configMap`, or https URLs of manifests, charts, `git` and `oci`",
                ));
            }
        }
        Ok(())
    }

    /// Checks that a file which is run from the command line sets none of the fields that only the operator
    /// understands.
    pub fn check_unconfined(&self) -> Result<()> {
        let mut fields = vec![
            ("/spec/provider/existing".to_owned(), "serviceAccount"),
            ("/spec/provider/existing".to_owned(), "kubeconfigSecret"),
            ("/spec/provider/aks".to_owned(), "credentialsSecret"),
        ];
        for addon in (0..self.spec.addons.len()).map(|index| format!("/spec/addons/{index}")) {
            fields.extend([
                (format!("{addon}/git"), "secret"),
                (format!("{addon}/oci"), "secret"),
                (addon, "configMap"),
            ]);
        }
        for (parent, field) in fields {
            let pointer = format!("{parent}/{field}");
            if self.document.pointer(&pointer).is_some_and(|value| !value.is_null()) {
                return Err(
                    Error::input(format!("`{field}` is only for the operator")).at(&self.locate(&pointer))
                );
            }
        }
        Ok(())
    }
}
