//! Reading and writing a set's inventory.

use serde_json::Value;
use settle_core::{
    Result,
    inventory::{Inventory, Set},
};

use crate::{ApiError, Client, Resource};

pub struct StoredInventory {
    client: Client,
    set: Set,
    /// The parent as last seen, if it exists.
    parent: Option<Value>,
    inventory: Inventory,
}

fn config_maps() -> Resource {
    Resource::v1(("", "ConfigMap"))
}

impl StoredInventory {
    pub async fn load(client: &Client, set: &Set) -> Result<Self> {
        let parent = client.get(&config_maps(), &set.parent.namespace, &set.parent.name).await;
        let parent = parent.map_err(|error| error.while_trying_to("read the inventory"))?;
        let inventory = parent.as_ref().map(|parent| Inventory::from_parent(set, parent)).transpose()?;
        Ok(Self {
            client: client.clone(),
            set: set.clone(),
            parent,
            inventory: inventory.unwrap_or_default(),
        })
    }

    pub fn exists(&self) -> bool {
        self.parent.is_some()
    }

    pub fn get(&self) -> &Inventory {
        &self.inventory
    }

    /// Stores what `change` makes of the inventory, unless that is no change. If another run wrote
    /// meanwhile, `change` is made again on top of that.
    pub async fn update(&mut self, change: impl Fn(&mut Inventory)) -> Result<()> {
        loop {
            let mut changed = self.inventory.clone();
            change(&mut changed);
            if changed == self.inventory {
                return Ok(());
            }
            match self.store(&changed).await {
                Ok(parent) => {
                    (self.parent, self.inventory) = (Some(parent), changed);
                    return Ok(());
                }
                Err(error) if error.code() == Some(409) => {
                    *self = Self::load(&self.client, &self.set).await?
                }
                Err(error) => {
                    return Err(error.while_trying_to(&format!("write the inventory, {}", self.set.parent)));
                }
            }
        }
    }

    async fn store(&self, inventory: &Inventory) -> Result<Value, ApiError> {
        let mut body = inventory.to_parent(&self.set);
        let written = match &self.parent {
            None => self.client.create(&config_maps(), &body).await,
            Some(parent) => {
                body["metadata"]["resourceVersion"] = parent["metadata"]["resourceVersion"].clone();
                self.client.apply(&config_maps(), &body).await
            }
        };
        Ok(written?.object)
    }

    pub async fn delete(self) -> Result<()> {
        let Some(parent) = &self.parent else { return Ok(()) };
        let deleted = self.client.delete(&config_maps(), parent, None).await;
        deleted.map_err(|error| error.while_trying_to("delete the inventory"))
    }
}
