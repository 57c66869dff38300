//! `settle down`: destroys a cluster that is ours, or takes the addons off one that is not.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Class, Error, Json, ObjectId, Problem, Result,
    event::{Action, Reporter},
    inventory::Set,
    removal,
    text::count,
};
use settle_kube::{
    Client, Discovery, Lookup, Resource, StoredInventory,
    cache::{Cache, FeedId},
};
use settle_providers::Provider;

use crate::{deadline::Deadline, engine::IN_FLIGHT};

pub(crate) async fn down(
    name: &str,
    provider: &mut dyn Provider,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<()> {
    if let Some(client) = deadline.bound("connecting to the cluster", provider.survivor()).await? {
        Removal { client: &client, set: &Set::of_cluster(name), deadline, reporter }.run().await?;
    }
    deadline.bound("stopping the cluster", provider.down()).await
}

struct Removal<'a> {
    client: &'a Client,
    set: &'a Set,
    deadline: Deadline,
    reporter: &'a Reporter,
}

impl Removal<'_> {
    /// The inventory goes last, so that a run that stops halfway can be run again.
    async fn run(&self) -> Result<()> {
        let load = async {
            futures::try_join!(StoredInventory::load(self.client, self.set), Discovery::fetch(self.client))
        };
        let (inventory, discovery) = self.deadline.bound_requests(self.client, load).await?;

        let mut ranks: BTreeMap<u8, Vec<(&ObjectId, &Resource)>> = BTreeMap::new();
        let mut unreachable = Vec::new();
        for id in inventory.get().members.keys() {
            match discovery.find(&id.kind, None) {
                Lookup::Served(resource) => {
                    ranks.entry(removal::rank(&id.kind)).or_default().push((id, resource))
                }
                Lookup::Unavailable => {
                    unreachable.push(Problem::new(id.clone(), None, "its APIService does not answer".into()));
                }
                Lookup::Missing => {}
            }
        }
        if !unreachable.is_empty() {
            let mut error = Error::failed(format!("cannot reach {}", count(unreachable.len(), "object")));
            error.problems = unreachable;
            return Err(error.hint("nothing was removed; mend or delete the APIService, then run again"));
        }
        for members in ranks.values() {
            let deletions: Vec<_> = members.iter().map(|(id, resource)| self.delete(id, resource)).collect();
            let deletions = stream::iter(deletions).buffer_unordered(IN_FLIGHT).try_collect::<Vec<_>>();
            let going = self.deadline.bound_requests(self.client, deletions).await?;
            self.await_gone(going.into_iter().flatten().collect()).await?;
        }
        self.deadline.bound_requests(self.client, inventory.delete()).await
    }

    /// Returns the object if its deletion has begun.
    async fn delete<'r>(
        &self,
        id: &ObjectId,
        resource: &'r Resource,
    ) -> Result<Option<(&'r Resource, Value)>> {
        let live = self.client.get(resource, &id.namespace, &id.name).await;
        let Some(live) = live.map_err(|error| error.while_trying_to(&format!("read {id}")))? else {
            return Ok(None);
        };
        if let Some(reason) = removal::reason_to_keep(&live, &self.set.mark()) {
            self.reporter.object(id, Action::Kept, &reason);
            return Ok(None);
        }
        self.client
            .delete(resource, &live, None)
            .await
            .map_err(|error| error.while_trying_to(&format!("delete {id}")))?;
        Ok(Some((resource, live)))
    }

    async fn await_gone(&self, going: Vec<(&Resource, Value)>) -> Result<()> {
        let mut cache = Cache::new(self.client);
        let mut watch = |resource: &Resource, object: &Value| {
            cache.watch(resource.within(object.namespace()).labelled(self.set.mark().selector()))
        };
        let mut going: Vec<(FeedId, Value)> =
            going.into_iter().map(|(r, object)| (watch(r, &object), object)).collect();
        while !going.is_empty() {
            if tokio::time::timeout_at(self.deadline.at, cache.changed()).await.is_err() {
                let message = format!("{} still there at the deadline", count(going.len(), "object"));
                let mut error = Error::new(Class::NotReady, message);
                error.problems = going.iter().map(|(_, object)| stuck(object)).collect();
                return Err(error.hint("a finalizer is removed by its controller; is that running?"));
            }
            going.retain_mut(|(feed, object)| {
                let now = cache[*feed].get(object.namespace(), object.name());
                match now.filter(|now| now["metadata"]["uid"] == object["metadata"]["uid"]) {
                    Some(now) => object.clone_from(now),
                    None if cache[*feed].is_current() => {
                        self.reporter.object(&ObjectId::of(object), Action::Deleted, "");
                        return false;
                    }
                    None => {}
                }
                true
            });
        }
        Ok(())
    }
}

fn stuck(object: &Value) -> Problem {
    let reason = match object["metadata"]["finalizers"].items().iter().map(Json::text).collect::<Vec<_>>()[..]
    {
        [] => "was not seen to go".into(),
        ref finalizers => format!("held by the finalizer {}", finalizers.join(", ")),
    };
    Problem::new(ObjectId::of(object), None, reason)
}
