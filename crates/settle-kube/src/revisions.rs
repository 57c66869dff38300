//! Reads and writes a set's history, in the Secrets that [`settle_core::revision::secrets`] describes.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    inventory::Set,
    kinds,
    revision::{Content, Revision, Revisions, secrets},
};

use crate::{ApiError, Client, ListQuery, Resource};

/// How many parts of a revision are transferred at once. Each is up to a megabyte.
const MAX_PARTS_IN_FLIGHT: usize = 4;

/// A set's history, as it was last read from the cluster or written to it.
pub struct StoredHistory {
    client: Client,
    set: Set,
    /// The metadata of every Secret of the history, including the parts that a killed run has left without a head.
    secrets: Vec<Value>,
    revisions: Revisions,
}

fn resource() -> Resource {
    Resource::v1(kinds::SECRET)
}

impl StoredHistory {
    /// Reads the summaries of the revisions of `set`, and none of their content.
    pub async fn load(client: &Client, set: &Set) -> Result<Self> {
        Self::from_secrets(client, set, &list(client, &query(set)).await?)
    }

    /// Returns the metadata of the Secrets of every history in `namespace`, or in all namespaces if that is empty.
    pub async fn list_all(client: &Client, namespace: &str) -> Result<Vec<Value>> {
        list(client, &resource().in_namespace(namespace).with_labels(secrets::SET_LABEL)).await
    }

    /// Returns the history that the Secrets of `set` among these make up.
    pub fn from_secrets(client: &Client, set: &Set, secrets: &[Value]) -> Result<Self> {
        let id = set.id();
        let is_own = |secret: &&Value| {
            secret.label(secrets::SET_LABEL) == Some(&id) && secret.namespace() == set.parent.namespace
        };
        let secrets: Vec<Value> = secrets.iter().filter(is_own).cloned().collect();
        let mut revisions = Revisions::default();
        for secret in &secrets {
            if let Some(revision) = secrets::summary(secret)? {
                revisions.insert(revision);
            }
        }
        Ok(Self { client: client.clone(), set: set.clone(), secrets, revisions })
    }

    pub fn revisions(&self) -> &Revisions {
        &self.revisions
    }

    /// Returns the names of the heads whose summaries cannot be read.
    pub fn damaged_heads(&self) -> impl Iterator<Item = &str> {
        let is_damaged =
            |secret: &&Value| secrets::is_head(secret) && matches!(secrets::summary(secret), Ok(None));
        self.secrets.iter().filter(is_damaged).map(Json::name)
    }

    /// Returns a number that no Secret of the history has.
    pub fn next_number(&self) -> u64 {
        self.secrets.iter().filter_map(secrets::number).max().unwrap_or(0) + 1
    }

    pub async fn content(&self, revision: &Revision) -> Result<Content<'static>> {
        let number = revision.number;
        let read = async |part: usize| {
            let name = secrets::name(&self.set, number, part);
            let secret = self.client.get(&resource(), &self.set.parent.namespace, &name).await;
            let secret = secret.map_err(|error| error.while_trying_to(&format!("read revision {number}")))?;
            secret.ok_or_else(|| {
                Error::failed(format!("revision {number} is damaged: secret/{name} is missing"))
            })
        };
        let reads: Vec<_> = (0..revision.parts).map(read).collect();
        let parts: Vec<Value> = stream::iter(reads).buffered(MAX_PARTS_IN_FLIGHT).try_collect().await?;
        secrets::unpack(number, &parts)
    }

    /// Stores a new revision, and notes in it how many parts it has.
    pub async fn add(&mut self, revision: &mut Revision, content: &Content<'_>) -> Result<()> {
        let packed = secrets::pack(&self.set, revision, content)?;
        let (head, parts) = packed.split_at(1);
        for batch in [parts, head] {
            let writes: Vec<_> = batch.iter().map(|secret| create(&self.client, secret)).collect();
            let results: Vec<Result<Value>> =
                stream::iter(writes).buffer_unordered(MAX_PARTS_IN_FLIGHT).collect().await;
            // The parts that were created are noted even if another was not, so that `trim` deletes them.
            self.secrets.extend(results.iter().flatten().cloned());
            results.into_iter().try_for_each(|result| result.map(drop))?;
        }
        self.revisions.insert(revision.clone());
        Ok(())
    }

    /// Returns the ResourceQuotas of the history's namespace, as far as this user may list them.
    pub async fn quotas(&self) -> Vec<Value> {
        let query = Resource::v1(kinds::RESOURCE_QUOTA).in_namespace(&self.set.parent.namespace);
        self.client.list(&query).await.unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        &self.set.parent.namespace
    }

    /// Deletes the oldest revisions until there is room for one more Secret, of which there is `room` for so many now. If
    /// that cannot be done, it deletes nothing.
    pub async fn make_room(&mut self, mut room: i64) -> Result<()> {
        let mut kept: BTreeSet<u64> = self.revisions.all().iter().map(|revision| revision.number).collect();
        for revision in self.revisions.expendable() {
            if room < 1 {
                kept.remove(&revision.number);
                room += revision.parts as i64;
            }
        }
        if room < 1 {
            return Err(Error::failed(format!(
                "the quota of Secrets in {} is nearly used up",
                self.namespace()
            )));
        }
        self.delete_all_but(&kept).await
    }

    /// Replaces the summary of a stored revision.
    pub async fn update(&mut self, revision: &Revision) -> Result<()> {
        let name = secrets::name(&self.set, revision.number, 0);
        let Some(head) = self.secrets.iter().find(|secret| secret.name() == name) else { return Ok(()) };
        let write = async {
            // Helm needs the right to update Secrets, but not to patch them.
            if !self.set.is_of_release() {
                let mut patch = json!({});
                secrets::set_summary(&mut patch, revision);
                self.client.patch(&resource(), head, patch).await?;
            } else if let Some(mut head) = self.client.get(&resource(), head.namespace(), &name).await? {
                secrets::set_summary(&mut head, revision);
                head["metadata"]["resourceVersion"].take();
                self.client.replace(&resource(), &head).await?;
            }
            Ok(())
        };
        write.await.map_err(|error: ApiError| error.while_trying_to(&format!("write secret/{name}")))?;
        self.revisions.insert(revision.clone());
        Ok(())
    }

    /// Takes a revision out of the history. Its Secrets go with the next [`Self::trim`].
    pub fn withdraw(&mut self, number: u64) {
        self.revisions.remove(number);
    }

    /// Deletes the revisions that need not be kept, and any Secret that is part of none.
    pub async fn trim(&mut self) -> Result<()> {
        let kept = self.revisions.to_keep();
        self.delete_all_but(&kept).await
    }

    /// Deletes the history of `set`. A user who may not list Secrets has not recorded one.
    pub async fn delete(client: &Client, set: &Set) -> Result<()> {
        let secrets = match client.list(&query(set).metadata_only()).await {
            Err(error) if error.code() == Some(403) => return Ok(()),
            listed => listed.map_err(|error| error.while_trying_to("read the history"))?,
        };
        let mut history =
            Self { client: client.clone(), set: set.clone(), secrets, revisions: Revisions::default() };
        history.delete_all_but(&BTreeSet::new()).await
    }

    async fn delete_all_but(&mut self, kept: &BTreeSet<u64>) -> Result<()> {
        let is_surplus =
            |secret: &mut Value| secrets::number(secret).is_some_and(|number| !kept.contains(&number));
        let mut surplus: Vec<Value> = self.secrets.extract_if(.., is_surplus).collect();
        surplus.sort_by_key(|secret| !secrets::is_head(secret));
        for secret in &surplus {
            self.revisions.remove(secrets::number(secret).unwrap_or_default());
            let deleted = self.client.delete(&resource(), secret, None).await;
            deleted.map_err(|error| error.while_trying_to(&format!("delete secret/{}", secret.name())))?;
        }
        Ok(())
    }
}

fn query(set: &Set) -> ListQuery {
    resource().in_namespace(&set.parent.namespace).with_labels(format!("{}={}", secrets::SET_LABEL, set.id()))
}

async fn list(client: &Client, query: &ListQuery) -> Result<Vec<Value>> {
    let secrets = client.list(&query.clone().metadata_only()).await;
    secrets.map_err(|error| error.while_trying_to("read the history"))
}

/// Creates a Secret, and returns it without its data.
async fn create(client: &Client, secret: &Value) -> Result<Value> {
    let created = client.store_secret(secret).await;
    let created =
        created.map_err(|error| error.while_trying_to(&format!("write secret/{}", secret.name())))?;
    Ok(json!({"metadata": created["metadata"]}))
}
