//! The ConfigMaps and Secrets that a Cluster resource names, all in its own namespace.

use std::{collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use settle_core::{Error, Json, ObjectId, Result, cluster_file, kinds, text::is_dns_label};
use settle_io::files;
use settle_kube::{
    Client, Resource,
    cache::{Cache, StoreId},
};
use settle_sources::ManifestFile;

use super::Settings;
use crate::{Converge, request::ClusterResource};

pub(super) struct Inputs {
    cache: Cache,
    feeds: BTreeMap<ObjectId, StoreId>,
}

fn config_maps(resource: &Value) -> impl Iterator<Item = &str> {
    resource["spec"]["addons"]
        .items()
        .iter()
        .filter(|addon| addon["enabled"] != false)
        .filter_map(|addon| addon["configMap"].as_str())
}

impl Inputs {
    /// Returns once each has been seen, or seen to be missing.
    pub(super) async fn watch(client: &Client, resource: &Value) -> Self {
        let provider = &resource["spec"]["provider"];
        let secrets = [&provider["existing"]["kubeconfigSecret"], &provider["aks"]["credentialsSecret"]]
            .into_iter()
            .filter_map(Value::as_str);
        let mut cache = Cache::new(client);
        let watch = |(kind, name): ((&str, &str), &str)| {
            (
                ObjectId::new("", kind.1, resource.namespace(), name),
                cache.watch(Resource::v1(kind).in_namespace(resource.namespace()).named(name)),
            )
        };
        let feeds: BTreeMap<_, _> = secrets
            .map(|name| (kinds::SECRET, name))
            .chain(config_maps(resource).map(|name| (kinds::CONFIG_MAP, name)))
            .map(watch)
            .collect();
        while !feeds.values().all(|store| {
            cache[*store].is_synced() || cache[*store].lasting_refusal(tokio::time::Instant::now()).is_some()
        }) {
            cache.changed().await;
        }
        Self { cache, feeds }
    }

    fn contents(&self) -> Vec<Option<Value>> {
        self.feeds
            .values()
            .map(|store| {
                self.cache[*store]
                    .objects()
                    .next()
                    .map(|object| json!([object["data"], object["binaryData"]]))
            })
            .collect()
    }

    /// Safe to cancel.
    pub(super) async fn changed(&mut self) {
        let earlier = self.contents();
        while self.contents() == earlier {
            self.cache.changed().await;
        }
    }

    fn object(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self
            .feeds
            .iter()
            .find(|(id, _)| id.kind.kind == kind && id.name == name)
            .and_then(|(_, store)| self.cache[*store].objects().next());
        found.ok_or_else(|| {
            Error::input(format!("there is no {kind} {name} in this namespace that the operator can read"))
        })
    }

    fn secret(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let decode = |value: &Value| {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(value.text()).unwrap_or_default())
                .trim()
                .to_owned()
        };
        Ok(self.object("Secret", name)?["data"]
            .fields()
            .map(|(key, value)| (key.clone(), decode(value)))
            .collect())
    }

    /// `folder` is private, and lasts as long as the request.
    pub(super) fn request(&self, resource: &Value, settings: &Settings, folder: &Path) -> Result<Converge> {
        let sources = |name: &str| {
            let object = self.object("ConfigMap", name)?;
            let binary = object["binaryData"]
                .fields()
                .map(|(key, value)| (key, BASE64_STANDARD.decode(value.text()).unwrap_or_default()));
            let keys = object["data"].fields().map(|(key, text)| (key, text.text().into())).chain(binary);
            let sources: Vec<ManifestFile> = keys
                .map(|(key, bytes)| ManifestFile { name: format!("configmap/{name}/{key}"), bytes })
                .collect();
            if sources.is_empty() {
                Err(Error::input(format!("the ConfigMap {name} is empty")))
            } else {
                Ok((name.to_owned(), sources))
            }
        };
        let document = json!({"apiVersion": resource["apiVersion"], "kind": "Cluster", "metadata": {"name": resource.name()}, "spec": resource["spec"]});
        // Taking it down needs no addon, and its ConfigMaps may go first.
        let config_maps = config_maps(resource)
            .filter(|_| !resource.is_terminating())
            .map(sources)
            .collect::<Result<_>>()?;
        let provider = &resource["spec"]["provider"];
        let kubeconfig = match (
            provider["existing"]["serviceAccount"].as_str(),
            provider["existing"]["kubeconfigSecret"].as_str(),
        ) {
            (Some(account), _) if !account.split('.').all(is_dns_label) => {
                return Err(Error::input(format!("`{account}` is not the name of a service account")));
            }
            (Some(account), _) => settings
                .access
                .impersonating(&format!("system:serviceaccount:{}:{account}", resource.namespace()))?,
            (_, Some(name)) => {
                let keys = self.secret(name)?;
                let text = keys.get("kubeconfig").or(keys.get("value")).ok_or_else(|| {
                    Error::input(format!("the Secret {name} has no key `kubeconfig` or `value`"))
                })?;
                cluster_file::self_contained_kubeconfig(text.as_bytes())?
            }
            _ => Value::Null,
        };
        let path = folder.join("kubeconfig");
        files::write_private(&path, kubeconfig.to_string())?;
        Ok(Converge {
            resource: Some(ClusterResource {
                namespace: resource.namespace().into(),
                document: document.to_string(),
                config_maps,
            }),
            kubeconfig: provider.get("existing").map(|_| path),
            variables: provider["aks"]["credentialsSecret"]
                .as_str()
                .map(|name| self.secret(name))
                .transpose()?
                .unwrap_or_default(),
            mirror: settings.mirror.clone(),
            timeout: settings.timeout,
            yes: true,
            ..Converge::new(folder.join("resource"), folder, &settings.cache)
        })
    }
}
