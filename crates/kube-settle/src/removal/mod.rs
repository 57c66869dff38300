//! Deletes members of a set, in order, as far as the guards in [`settle_core::prune`] allow.

mod hooks;

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Class, Error, Json, ObjectId, Problem, Result,
    chart::DeleteHooks,
    credentials::configuration_id,
    event::{Action, Reporter},
    prune::{self, InventoryAction, Keep, PruneOptions},
    text::count,
    verdict::State,
};
use settle_kube::{
    Client, Discovery, Lookup, Resource, StoredInventory,
    cache::{Cache, StoreId},
    retry::{self, Backoff, RetryClass},
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{credentials, deadline::Deadline, engine::IN_FLIGHT};

/// What takes longer than this to go is shown, with what holds it.
const SLOW: Duration = Duration::from_secs(2);

pub(crate) struct Pruner<'a> {
    pub(crate) client: &'a Client,
    pub(crate) discovery: &'a Discovery,
    pub(crate) terms: PruneOptions,
    pub(crate) deadline: Deadline,
    pub(crate) reporter: &'a Reporter,
}

pub(crate) enum PruneDecision<'a> {
    /// It is not there, or it stays under another id.
    Forget,
    Keep(Keep),
    Delete(&'a Resource, Value),
}

type PendingDeletion<'a> = (&'a ObjectId, &'a Resource, Value);

impl<'a> Pruner<'a> {
    /// Reads each member, and changes nothing.
    pub(crate) async fn decide_all(
        &self,
        members: &'a [ObjectId],
    ) -> Result<Vec<(&'a ObjectId, PruneDecision<'a>)>> {
        let unreachable =
            members.iter().filter(|id| matches!(self.discovery.find(&id.kind, None), Lookup::Unavailable));
        let unreachable: Vec<Problem> = unreachable
            .map(|id| Problem::new(id.clone(), None, "its APIService does not answer".into()))
            .collect();
        Error::failed(format!("cannot reach {}", count(unreachable.len(), "object")))
            .hint("nothing was removed; mend or delete the APIService, then run again")
            .unless_empty(unreachable)?;
        let reads: Vec<_> = members.iter().map(|id| self.decide(id)).collect();
        let mut fates: Vec<_> = self
            .deadline
            .bound_requests(self.client, stream::iter(reads).buffered(IN_FLIGHT).try_collect())
            .await?;
        // What is kept must not go with its namespace or its CRD.
        let mut terms = self.terms.clone();
        terms.staying.extend(
            fates
                .iter()
                .filter(|(_, fate)| matches!(fate, PruneDecision::Keep(_)))
                .map(|(id, _)| (*id).clone()),
        );
        for (_, fate) in &mut fates {
            if let PruneDecision::Delete(_, live) = fate
                && let Some(keep) = prune::keep(live, &terms)
            {
                *fate = PruneDecision::Keep(keep);
            }
        }
        Ok(fates)
    }

    async fn decide(&self, id: &'a ObjectId) -> Result<(&'a ObjectId, PruneDecision<'a>)> {
        let Lookup::Served(resource) = self.discovery.find(&id.kind, None) else {
            return Ok((id, PruneDecision::Forget));
        };
        let live = self
            .client
            .get(resource, &id.namespace, &id.name)
            .await
            .map_err(|error| error.while_trying_to(&format!("read {id}")))?;
        Ok((
            id,
            match live.filter(|live| !self.terms.staying.contains(&ObjectId::of(live))) {
                None => PruneDecision::Forget,
                Some(live) => prune::keep(&live, &self.terms)
                    .map_or(PruneDecision::Delete(resource, live), PruneDecision::Keep),
            },
        ))
    }

    /// For a run that only looks: what a run that writes would prune is a change still to make.
    pub(crate) async fn refuse_leftovers(&self, members: &'a [ObjectId]) -> Result<()> {
        let doomed = self
            .decide_all(members)
            .await?
            .into_iter()
            .filter(|(_, fate)| matches!(fate, PruneDecision::Delete(..)));
        let problems: Vec<Problem> =
            doomed.map(|(id, _)| Problem::new(id.clone(), None, "has left the file".into())).collect();
        Error::new(
            Class::NotReady,
            format!("not ready: {} yet to be pruned", count(problems.len(), "object")),
        )
        .unless_empty(problems)
    }

    /// The inventory forgets a member only once it is gone, so a run that stops halfway can be run again.
    pub(crate) async fn run(&self, inventory: &mut StoredInventory, members: &'a [ObjectId]) -> Result<()> {
        let all = &inventory.get().members;
        let is_whole_addon = |id: &ObjectId| {
            let addon = all.get(id).map(|member| &member.addon);
            all.iter().all(|(other, member)| {
                Some(&member.addon) != addon || member.spared || members.contains(other)
            })
        };
        let (mut fates, mut farewells) = (Vec::new(), Vec::new());
        for (id, fate) in self.decide_all(members).await? {
            match &fate {
                PruneDecision::Delete(_, live)
                    if let Some(hooks) = DeleteHooks::of(live)?
                        && is_whole_addon(id) =>
                {
                    farewells.push((hooks, live.clone(), (id, fate)))
                }
                _ => fates.push((id, fate)),
            }
        }
        for (hooks, record, _) in &farewells {
            self.before_deletion(hooks, record).await?;
        }
        if !farewells.is_empty() {
            // A hook may have replaced a member.
            fates = self.decide_all(members).await?;
            fates.retain(|(id, _)| farewells.iter().all(|(_, _, (record, _))| record != id));
        }
        let kept = self.execute(fates).await?;
        for (hooks, record, itself) in farewells {
            self.after_deletion(&hooks, &record).await?;
            self.execute(vec![itself]).await?;
        }
        if members.contains(&configuration_id()) {
            self.deadline
                .bound_requests(self.client, credentials::remove_traces(self.client, self.reporter))
                .await?;
        }
        self.deadline
            .bound_requests(self.client, inventory.update(|inventory| inventory.forget(members, &kept)))
            .await
    }

    /// Returns those that were kept.
    async fn execute(
        &self,
        fates: Vec<(&'a ObjectId, PruneDecision<'a>)>,
    ) -> Result<BTreeMap<ObjectId, InventoryAction>> {
        let (mut ranks, mut kept) = (BTreeMap::<u8, Vec<PendingDeletion<'a>>>::new(), BTreeMap::new());
        for (id, fate) in fates {
            match fate {
                PruneDecision::Forget => {}
                PruneDecision::Delete(resource, live) => {
                    ranks.entry(prune::rank(&live)).or_default().push((id, resource, live))
                }
                PruneDecision::Keep(Keep { reason, afterwards }) => {
                    self.reporter.object(id, Action::Kept, &reason);
                    kept.insert(id.clone(), afterwards);
                }
            }
        }
        for doomed in ranks.into_values() {
            let deletions: Vec<_> = doomed.iter().map(|doomed| self.delete(doomed)).collect();
            let deletions = stream::iter(deletions).buffer_unordered(IN_FLIGHT).try_collect::<()>();
            self.deadline.bound_requests(self.client, deletions).await?;
            self.await_gone(doomed).await?;
        }
        Ok(kept)
    }

    async fn delete(&self, (id, resource, live): &PendingDeletion<'a>) -> Result<()> {
        let (mut backoff, started) = (Backoff::default(), Instant::now());
        loop {
            match self.client.delete(resource, live, None).await {
                // API servers go on calling a webhook for a moment after its configuration has gone.
                Err(error)
                    if retry::classify(&error) == RetryClass::WebhookDown && started.elapsed() < SLOW * 5 =>
                {
                    sleep(backoff.pause()).await
                }
                deleted => return deleted.map_err(|error| error.while_trying_to(&format!("delete {id}"))),
            }
        }
    }

    async fn await_gone(&self, doomed: Vec<PendingDeletion<'a>>) -> Result<()> {
        let mut cache = Cache::new(self.client);
        let mut watch = |resource: &Resource, object: &Value| {
            cache.watch(
                resource.in_namespace(object.namespace()).with_labels(self.terms.owner_label.selector()),
            )
        };
        let mut going: Vec<(StoreId, Value)> =
            doomed.into_iter().map(|(_, resource, object)| (watch(resource, &object), object)).collect();
        let mut show_at = Some(Instant::now() + SLOW);
        while !going.is_empty() {
            if timeout_at(show_at.map_or(self.deadline.at, |at| at.min(self.deadline.at)), cache.changed())
                .await
                .is_err()
            {
                let problems: Vec<Problem> = going.iter().map(|(_, object)| stuck(object)).collect();
                if show_at.take().is_none() {
                    let error = Error::new(
                        Class::NotReady,
                        format!("{} still there at the deadline", count(going.len(), "object")),
                    );
                    return error
                        .hint("a finalizer is removed by its controller; is that running?")
                        .unless_empty(problems);
                }
                problems.iter().for_each(|problem| {
                    self.reporter.verdict(&problem.object, State::Pending, &problem.reason, false)
                });
            }
            going.retain_mut(|(feed, object)| {
                let now = cache[*feed]
                    .get(object.namespace(), object.name())
                    .filter(|now| now.uid() == object.uid());
                let is_gone = now.is_none() && cache[*feed].is_synced();
                now.into_iter().for_each(|now| object.clone_from(now));
                if is_gone {
                    self.reporter.object(&ObjectId::of(object), Action::Deleted, "");
                }
                !is_gone
            });
        }
        Ok(())
    }
}

fn stuck(object: &Value) -> Problem {
    let reason = match object["metadata"]["finalizers"].texts().collect::<Vec<_>>()[..] {
        [] => "is being deleted".into(),
        ref finalizers => format!("held by the finalizer {}", finalizers.join(", ")),
    };
    Problem::new(ObjectId::of(object), None, reason)
}
