//! Reads and writes a set's inventory, which is stored in the ConfigMap or Secret that ApplySets call the set's parent.

use serde_json::Value;
use settle_core::{
    Result,
    inventory::{Inventory, Set},
};

use crate::{ApiError, Client, Resource, retry};

/// A set's inventory, as it was last read from the cluster or written to it.
pub struct StoredInventory {
    client: Client,
    set: Set,
    /// The parent as it was last seen, if it exists.
    parent: Option<Value>,
    inventory: Inventory,
}

fn resource_of(set: &Set) -> Resource {
    Resource::v1(set.parent.kind.pair())
}

async fn read_parent(client: &Client, set: &Set) -> Result<Option<Value>, ApiError> {
    client.get(&resource_of(set), &set.parent.namespace, &set.parent.name).await
}

impl StoredInventory {
    /// Reads the inventory of `set`. A set that has never been applied has an empty one.
    pub async fn load(client: &Client, set: &Set) -> Result<Self> {
        Self::from_answer(client, set, read_parent(client, set).await)
    }

    /// Does the same, but takes an inventory that this user may not read for one that does not exist. That serves until a
    /// run has worked out all the rights that it lacks. Nothing may be written on the strength of it.
    pub async fn load_if_permitted(client: &Client, set: &Set) -> Result<Self> {
        match read_parent(client, set).await {
            Err(error) if error.code() == Some(403) => Self::from_answer(client, set, Ok(None)),
            answer => Self::from_answer(client, set, answer),
        }
    }

    /// Returns false if the server would refuse to create the inventory of `set`, for lack of rights or by a policy.
    pub async fn could_be_created(client: &Client, set: &Set) -> bool {
        let created = client.dry_run_create(&resource_of(set), &Inventory::default().to_parent(set)).await;
        created.err().and_then(|error| retry::objector(&error)).is_none()
    }

    fn from_answer(client: &Client, set: &Set, parent: Result<Option<Value>, ApiError>) -> Result<Self> {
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

    /// Applies `change` to the inventory and stores the result, if it differs. If another run has written meanwhile, the
    /// inventory is read again and `change` is applied to that.
    pub async fn update(&mut self, change: impl Fn(&mut Inventory)) -> Result<()> {
        loop {
            let mut changed = self.inventory.clone();
            change(&mut changed);
            if changed == self.inventory {
                return Ok(());
            }
            match self.store(&changed).await {
                Ok(parent) => {
                    self.parent = Some(parent);
                    self.inventory = changed;
                    return Ok(());
                }
                Err(error) if error.code() == Some(409) => {
                    *self = Self::load(&self.client, &self.set).await?;
                }
                Err(error) => {
                    let hint = retry::objector(&error).and(self.set.how_to_move());
                    let doing = format!("write the inventory, {}", self.set.parent);
                    return Err(error.while_trying_to(&doing).maybe_hint(hint.map(Into::into)));
                }
            }
        }
    }

    async fn store(&self, inventory: &Inventory) -> Result<Value, ApiError> {
        let mut body = inventory.to_parent(&self.set);
        let written = match &self.parent {
            None => self.client.create(&resource_of(&self.set), &body).await,
            Some(parent) => {
                body["metadata"]["resourceVersion"] = parent["metadata"]["resourceVersion"].clone();
                // Helm needs the right to update Secrets, but not to patch them.
                if self.set.is_of_release() {
                    self.client.replace(&resource_of(&self.set), &body).await
                } else {
                    self.client.apply(&resource_of(&self.set), &body).await
                }
            }
        };
        Ok(written?.object)
    }

    pub async fn delete(self) -> Result<()> {
        let Some(parent) = &self.parent else { return Ok(()) };
        let deleted = self.client.delete(&resource_of(&self.set), parent, None).await;
        deleted.map_err(|error| error.while_trying_to("delete the inventory"))
    }
}
