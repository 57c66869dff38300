//! The key for the digests of Secrets, kept where only those who may read Secrets find it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use settle_core::{Json, ObjectId, Result, inventory::Set, kinds};

use crate::{ApiError, Client, Resource};

/// A set keeps its key beside its inventory. Runs without a set share one in their namespace.
pub fn id(set: Option<&Set>, namespace: &str) -> ObjectId {
    let (namespace, name) =
        set.map_or((namespace, "settle-digest-key"), |set| (&set.parent.namespace, &set.parent.name));
    ObjectId::new("", "Secret", namespace, name)
}

async fn read(client: &Client, id: &ObjectId) -> Result<Option<Value>, ApiError> {
    let secret = client.get(&Resource::v1(kinds::SECRET), &id.namespace, &id.name).await?;
    Ok(secret.filter(|secret| secret["type"] == TYPE))
}

const TYPE: &str = "kubesettle.dev/digest-key";

/// `None` if there is none, and this user may not or is not to make one.
pub async fn load(client: &Client, id: &ObjectId, may_create: bool) -> Option<Vec<u8>> {
    let mut secret = read(client, id).await.ok()?;
    if secret.is_none() && may_create {
        let mut key = [0; 32];
        rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut key).ok()?;
        let new = json!({"metadata": {"name": id.name, "namespace": id.namespace}, "type": TYPE, "data": {"key": BASE64_STANDARD.encode(key)}});
        let _another_run_may_have_been_first = client.create(&Resource::v1(kinds::SECRET), &new).await;
        secret = read(client, id).await.ok()?;
    }
    BASE64_STANDARD.decode(secret?["data"]["key"].text()).ok()
}

pub async fn delete(client: &Client, id: &ObjectId) -> Result<()> {
    // A user who may not read it has not made it.
    let Ok(Some(secret)) = read(client, id).await else { return Ok(()) };
    client
        .delete(&Resource::v1(kinds::SECRET), &secret, None)
        .await
        .map_err(|error| error.while_trying_to(&format!("delete {id}")))
}
