//! Reads what earlier runs have stored in the cluster: a set's inventory, and the key for the digests of Secrets.

use settle_core::{
    Result, config_digest,
    inventory::{Inventory, Set},
    kinds,
    plan::Plan,
};
use settle_kube::{Client, StoredInventory, digest_key};

use crate::options::RunMode;

/// Returns the key for the digests of Secrets, if any workload of the plan reads a Secret. Without a set, the key is
/// kept in `default_namespace`.
pub(crate) async fn load_digest_key(
    client: &Client,
    plan: &Plan,
    set: Option<&Set>,
    default_namespace: &str,
    may_create: bool,
) -> Option<Vec<u8>> {
    let mut configs = plan
        .objects
        .iter()
        .filter_map(config_digest::references)
        .flat_map(|references| references.into_keys());
    if !configs.any(|config| config.kind.pair() == kinds::SECRET) {
        return None;
    }
    digest_key::load(client, &digest_key::id(set, default_namespace), may_create).await
}

/// Reads a set's inventory, or returns an empty one if there is no set.
pub(crate) async fn read_inventory(client: &Client, set: Option<&Set>) -> Result<Inventory> {
    match set {
        Some(set) => Ok(StoredInventory::load(client, set).await?.get().clone()),
        None => Ok(Inventory::default()),
    }
}

/// Reads a set's inventory at the start of a run. One that writes goes on without the right to, so as to name all the rights
/// that it lacks. It reads the inventory again once it has the lease.
pub(super) async fn first_inventory(client: &Client, set: Option<&Set>, mode: RunMode) -> Result<Inventory> {
    match set {
        Some(set) if mode.writes() => {
            Ok(StoredInventory::load_if_permitted(client, set).await?.get().clone())
        }
        _ => read_inventory(client, set).await,
    }
}
