//! The random key with which the digests of Secrets are made, so that nobody can guess a value from its digest.
//!
//! The key is itself kept in a Secret, where only those who may read Secrets anyway can find it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use settle_core::{Json, ObjectId, Result, inventory::Set, kinds};

use crate::{client::Client, error::ApiError, resource::Resource, tls::random_token};

/// The type of the Secret that holds a key. A Secret with the same name and another type is not Settle's.
const SECRET_TYPE: &str = "kubesettle.dev/digest-key";

/// Returns the ID of the key's Secret. A set keeps it beside its inventory, and runs without a set share one in their
/// namespace.
pub fn id(set: Option<&Set>, namespace: &str) -> ObjectId {
    match set {
        Some(set) if set.is_of_release() => {
            ObjectId::new("", "Secret", &set.parent.namespace, &format!("digest-key.{}", set.parent.name))
        }
        Some(set) => ObjectId::new("", "Secret", &set.parent.namespace, &set.parent.name),
        None => ObjectId::new("", "Secret", namespace, "settle-digest-key"),
    }
}

/// Returns the key, and first makes one if there is none and `may_create` is set. It returns `None` if there is still no
/// key, or if this user may not read it.
pub async fn load(client: &Client, id: &ObjectId, may_create: bool) -> Option<Vec<u8>> {
    let mut secret = read(client, id).await.ok()?;
    if secret.is_none() && may_create {
        let key = random_token().ok()?;
        let new = json!({
            "metadata": {"name": id.name, "namespace": id.namespace},
            "type": SECRET_TYPE,
            "data": {"key": BASE64_STANDARD.encode(key)},
        });
        // Another run may have been first, so the key to use is the one that is stored now.
        let _ = client.create(&Resource::v1(kinds::SECRET), &new).await;
        secret = read(client, id).await.ok()?;
    }
    BASE64_STANDARD.decode(secret?["data"]["key"].text()).ok()
}

/// Deletes the key's Secret, if there is one.
pub async fn delete(client: &Client, id: &ObjectId) -> Result<()> {
    // A user who may not read the key has not made one either.
    let Ok(Some(secret)) = read(client, id).await else { return Ok(()) };
    client
        .delete(&Resource::v1(kinds::SECRET), &secret, None)
        .await
        .map_err(|error| error.while_trying_to(&format!("delete {id}")))
}

async fn read(client: &Client, id: &ObjectId) -> Result<Option<Value>, ApiError> {
    let secret = client.get(&Resource::v1(kinds::SECRET), &id.namespace, &id.name).await?;
    Ok(secret.filter(|secret| secret["type"] == SECRET_TYPE))
}
