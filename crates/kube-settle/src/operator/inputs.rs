//! Watches the ConfigMaps and Secrets that a Cluster resource names, and builds the request for a reconcile from them.
//!
//! They are looked up only in the resource's own namespace, so that its author cannot read those of another.

use std::{collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use settle_core::{Error, Json, ObjectId, Result, cluster_file, kinds, text::is_dns_label};
use settle_io::files;
use settle_kube::{
    Client, Resource,
    cache::{Cache, StoreId},
};
use settle_sources::{Login, ManifestFile, Tenant};
use tokio::time::Instant;

use super::settings::Settings;
use crate::request::{ClusterResource, Converge};

/// A live view of the ConfigMaps and Secrets that one generation of a Cluster resource names.
pub(super) struct Inputs {
    cache: Cache,
    /// Each input has a store of its own, which holds that one object if it exists.
    stores: BTreeMap<ObjectId, StoreId>,
}

impl Inputs {
    /// Starts a watch on each input, and returns once each is known to exist, to be missing or to be forbidden.
    pub(super) async fn watch(client: &Client, resource: &Value) -> Self {
        let namespace = resource.namespace();
        let secrets = secret_names(resource).chain(login_names(resource)).map(|name| (kinds::SECRET, name));
        let config_maps = config_map_names(resource).map(|name| (kinds::CONFIG_MAP, name));
        let mut cache = Cache::new(client);
        let mut stores = BTreeMap::new();
        for ((group, kind), name) in secrets.chain(config_maps) {
            let store = cache.watch(Resource::v1((group, kind)).in_namespace(namespace).named(name));
            stores.insert(ObjectId::new(group, kind, namespace, name), store);
        }
        let mut inputs = Self { cache, stores };
        while !inputs.are_all_known() {
            inputs.cache.changed().await;
        }
        inputs
    }

    /// Returns true once the API server has either listed each input or kept refusing to.
    fn are_all_known(&self) -> bool {
        self.stores.values().all(|id| {
            let store = &self.cache[*id];
            store.is_synced() || store.lasting_refusal(Instant::now()).is_some()
        })
    }

    /// Waits until an input appears, disappears or gets other data. Changes to metadata are ignored. The wait is safe
    /// to cancel.
    pub(super) async fn changed(&mut self) {
        let earlier = self.contents();
        while self.contents() == earlier {
            self.cache.changed().await;
        }
    }

    /// Returns the data of each input for comparison, or `None` for one that is missing.
    fn contents(&self) -> Vec<Option<Value>> {
        let objects = self.stores.values().map(|store| self.cache[*store].objects().next());
        objects.map(|object| object.map(|object| json!([object["data"], object["binaryData"]]))).collect()
    }

    /// Builds the request that reconciles `resource`. Its kubeconfig is written into `folder`, which must be private and
    /// must last as long as the request.
    pub(super) fn request(&self, resource: &Value, settings: &Settings, folder: &Path) -> Result<Converge> {
        let document = json!({
            "apiVersion": resource["apiVersion"],
            "kind": "Cluster",
            "metadata": {"name": resource.name()},
            "spec": resource["spec"],
        });
        // Taking a cluster down needs no manifests, and the ConfigMaps may have been deleted before the resource.
        let mut tenant = Tenant::default();
        if !resource.is_terminating() {
            for name in config_map_names(resource) {
                tenant.config_maps.insert(name.to_owned(), self.manifest_files(name)?);
            }
            for name in login_names(resource) {
                tenant.logins.insert(name.to_owned(), self.login(name)?);
            }
        }
        let kubeconfig_path = folder.join("kubeconfig");
        files::write_private(&kubeconfig_path, self.kubeconfig(resource, settings)?.to_string())?;

        let provider = &resource["spec"]["provider"];
        let variables = match provider["aks"]["credentialsSecret"].as_str() {
            Some(name) => self.secret_values(name)?,
            None => BTreeMap::new(),
        };
        Ok(Converge {
            resource: Some(ClusterResource {
                namespace: resource.namespace().into(),
                document: document.to_string(),
                tenant,
            }),
            kubeconfig: provider.get("existing").is_some().then_some(kubeconfig_path),
            variables,
            mirror: settings.mirror.clone(),
            timeout: settings.timeout,
            yes: true,
            ..Converge::new(folder.join("resource"), folder, &settings.cache)
        })
    }

    /// Returns the kubeconfig for an `existing` provider, which either impersonates the resource's service account or
    /// comes from its Secret. It is null if the resource names neither.
    fn kubeconfig(&self, resource: &Value, settings: &Settings) -> Result<Value> {
        let existing = &resource["spec"]["provider"]["existing"];
        if let Some(account) = existing["serviceAccount"].as_str() {
            if !account.split('.').all(is_dns_label) {
                return Err(Error::input(format!("`{account}` is not the name of a service account")));
            }
            let user = format!("system:serviceaccount:{}:{account}", resource.namespace());
            return settings.access.impersonating(&user);
        }
        if let Some(name) = existing["kubeconfigSecret"].as_str() {
            let values = self.secret_values(name)?;
            let text = values.get("kubeconfig").or(values.get("value")).ok_or_else(|| {
                Error::input(format!("the Secret {name} has no key `kubeconfig` or `value`"))
            })?;
            return cluster_file::self_contained_kubeconfig(text.as_bytes());
        }
        Ok(Value::Null)
    }

    /// Returns each key of the named ConfigMap as a file of manifests.
    fn manifest_files(&self, name: &str) -> Result<Vec<ManifestFile>> {
        let config_map = self.object("ConfigMap", name)?;
        let file = |key: &str, bytes: Vec<u8>| ManifestFile::new(format!("configmap/{name}/{key}"), bytes);
        let mut files = Vec::new();
        for (key, value) in config_map["data"].fields() {
            files.push(file(key, value.text().into()));
        }
        for (key, value) in config_map["binaryData"].fields() {
            files.push(file(key, decode_base64(value)));
        }
        if files.is_empty() {
            return Err(Error::input(format!("the ConfigMap {name} is empty")));
        }
        Ok(files)
    }

    fn login(&self, name: &str) -> Result<Login> {
        let mut values = self.secret_values(name)?;
        match (values.remove("username"), values.remove("password")) {
            (Some(username), Some(password)) => Ok(Login { username, password }),
            _ => Err(Error::input(format!("the Secret {name} needs the keys `username` and `password`"))),
        }
    }

    /// Returns the decoded values of the named Secret by their keys, without surrounding white space.
    fn secret_values(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let mut values = BTreeMap::new();
        for (key, value) in self.object("Secret", name)?["data"].fields() {
            values.insert(key.clone(), String::from_utf8_lossy(&decode_base64(value)).trim().to_owned());
        }
        Ok(values)
    }

    fn object(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self
            .stores
            .iter()
            .find(|(id, _)| id.kind.kind == kind && id.name == name)
            .and_then(|(_, store)| self.cache[*store].objects().next());
        found.ok_or_else(|| {
            Error::input(format!("there is no {kind} {name} in this namespace that the operator can read"))
        })
    }
}

/// Returns the names of the Secrets that hold the credentials of the resource's provider.
fn secret_names(resource: &Value) -> impl Iterator<Item = &str> {
    let provider = &resource["spec"]["provider"];
    let names = [&provider["existing"]["kubeconfigSecret"], &provider["aks"]["credentialsSecret"]];
    names.into_iter().filter_map(Value::as_str)
}

/// Returns the names of the ConfigMaps that the resource's enabled addons take their manifests from.
fn config_map_names(resource: &Value) -> impl Iterator<Item = &str> {
    enabled_addons(resource).filter_map(|addon| addon["configMap"].as_str())
}

/// Returns the names of the Secrets with which those addons log in to their repositories and registries.
fn login_names(resource: &Value) -> impl Iterator<Item = &str> {
    enabled_addons(resource)
        .flat_map(|addon| [&addon["git"]["secret"], &addon["oci"]["secret"]])
        .filter_map(Value::as_str)
}

fn enabled_addons(resource: &Value) -> impl Iterator<Item = &Value> {
    resource["spec"]["addons"].items().iter().filter(|addon| addon["enabled"] != false)
}

fn decode_base64(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.text()).unwrap_or_default()
}
