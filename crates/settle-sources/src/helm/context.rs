//! The cluster that charts are rendered for.

use serde_json::{Value, json};
use settle_core::{
    Json, Object, ObjectId, Result,
    inventory::{Inventory, Set},
};
use settle_kube::{Client, Discovery, Lookup, Resource, StoredInventory};

use super::apis::Apis;

/// What rendering needs to know of a cluster. The default stands for one that does not exist yet.
#[derive(Default)]
pub struct RenderContext {
    pub(super) apis: Apis,
    pub(super) cluster: Option<Cluster>,
}

/// Says what is to be done with the rendered objects.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// They are to be applied, or an apply is to be planned.
    Apply,
    /// Like `Apply`, in a run that may take over what Helm or another set has installed.
    Adopt,
    /// They are only compared with the cluster.
    Observe,
}

impl Purpose {
    pub fn to_apply(adopt: bool) -> Self {
        if adopt { Self::Adopt } else { Self::Apply }
    }
}

pub(super) struct Cluster {
    pub(super) client: Client,
    pub(super) discovery: Discovery,
    pub(super) set: Set,
    pub(super) inventory: Inventory,
    pub(super) purpose: Purpose,
}

impl RenderContext {
    /// Returns the context for a cluster that is yet to be created with this Kubernetes version.
    pub fn without_cluster(version: Option<String>) -> Self {
        Self { apis: Apis::new(json!({"gitVersion": version}), &Discovery::default()), cluster: None }
    }

    /// Reads the version, the APIs and the inventory of `set` from a cluster.
    pub async fn of(client: &Client, set: &Set, purpose: Purpose) -> Result<Self> {
        let version = async {
            client
                .get_path("/version")
                .await
                .map_err(|error| error.while_trying_to("read the cluster's version"))
        };
        // Whoever uses the rendered objects reads the inventory again, and says so if that is forbidden.
        let stored = StoredInventory::load_if_permitted(client, set);
        let (version, discovery, stored) = futures::try_join!(version, Discovery::fetch(client), stored)?;
        let apis = Apis::new(version, &discovery);
        let inventory = stored.get().clone();
        Ok(Self {
            apis,
            cluster: Some(Cluster {
                client: client.clone(),
                discovery,
                set: set.clone(),
                inventory,
                purpose,
            }),
        })
    }

    /// Returns the inventory that charts are rendered against, if there is a cluster.
    pub fn into_inventory(self) -> Option<Inventory> {
        Some(self.cluster?.inventory)
    }
}

impl Cluster {
    /// Returns the resource of an object, if the cluster serves it.
    pub(super) fn resource_of(&self, object: &Object) -> Option<&Resource> {
        match self.discovery.find(&object.id.kind, Some(object.version())) {
            Lookup::Served(resource) => Some(resource),
            Lookup::Missing | Lookup::Unavailable => None,
        }
    }

    /// Returns the URL path of an object, if the cluster serves its kind.
    pub(super) fn path_of(&self, object: &Object, default_namespace: &str) -> Option<String> {
        Some(self.resource_of(object)?.path(namespace_of(&object.id, default_namespace), &object.id.name))
    }

    /// Returns the live object, or `None` if it does not exist or is being deleted. A failure to read it is an error, since
    /// taking it for missing would replace a generated password.
    pub(super) async fn live(&self, object: &Object, default_namespace: &str) -> Result<Option<Value>> {
        let Some(resource) = self.resource_of(object) else { return Ok(None) };
        let id = &object.id;
        let live = self.client.get(resource, namespace_of(id, default_namespace), &id.name).await;
        let live = live.map_err(|error| error.while_trying_to(&format!("read {id}")))?;
        Ok(live.filter(|live| !live.is_terminating()))
    }
}

fn namespace_of<'a>(id: &'a ObjectId, default: &'a str) -> &'a str {
    if id.namespace.is_empty() { default } else { &id.namespace }
}
