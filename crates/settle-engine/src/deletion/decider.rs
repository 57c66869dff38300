//! Reads members and their neighbours, and asks the guard about them. Nothing here changes the cluster.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Error, GroupKind, ObjectId, Problem, Result,
    prune::{self, Neighbour, PruneDecision, PruneOptions},
    text::count,
};
use settle_kube::{Discovery, Lookup, Resource};

use super::survey;
use crate::{options::RunContext, pacing::MAX_IN_FLIGHT};

/// A member that has left the input and still exists, with the guard's decision about it.
pub(crate) struct Candidate {
    /// Its id in the inventory.
    pub(crate) id: ObjectId,
    pub(crate) resource: Resource,
    /// The object as it was when the decision was made.
    pub(crate) live: Value,
    pub(crate) decision: PruneDecision,
    /// The UIDs of all that is gone once it is.
    pub(super) casualties: Vec<String>,
}

/// Gets the guard's decisions for one run, and remembers what that run has deleted.
pub(crate) struct Decider<'a> {
    pub(crate) context: RunContext<'a>,
    pub(crate) options: PruneOptions,
    pub(crate) discovery: Discovery,
    pub(super) gone: HashSet<String>,
    unlistable: HashSet<GroupKind>,
}

impl<'a> Decider<'a> {
    pub(crate) fn new(context: RunContext<'a>, discovery: Discovery, options: PruneOptions) -> Self {
        Self { context, options, discovery, gone: HashSet::new(), unlistable: HashSet::new() }
    }

    /// Returns a decider for the same cluster that has other options.
    pub(crate) fn with_options(&self, options: PruneOptions) -> Self {
        Self::new(self.context, self.discovery.clone(), options)
    }

    /// Decides about `members` as they are now. It leaves out those that do not exist, and those that stay in the set
    /// under another id.
    pub(crate) async fn decide(&mut self, members: &[ObjectId]) -> Result<Vec<Candidate>> {
        let (found, objects): (Vec<_>, Vec<Value>) =
            self.read(members).await?.into_iter().map(|(id, resource, live)| ((id, resource), live)).unzip();
        let may_go: Vec<&Value> =
            objects.iter().filter(|live| prune::objection(live, &self.options).is_none()).collect();
        let neighbours = self.survey(&may_go).await?;
        let ruling = prune::decide(&objects, &neighbours, &self.gone, &self.options);
        let outcomes = ruling.decisions.into_iter().zip(ruling.casualties);
        let candidates = found.into_iter().zip(objects).zip(outcomes);
        Ok(candidates
            .map(|(((id, resource), live), (decision, casualties))| Candidate {
                id,
                resource,
                live,
                decision,
                casualties,
            })
            .collect())
    }

    /// Returns, for each of these objects, what must not be lost and would be if it were deleted and made anew.
    pub(crate) async fn losses_from_recreating(&mut self, objects: &[&Value]) -> Result<Vec<Option<String>>> {
        let neighbours = self.survey(objects).await?;
        Ok(objects.iter().map(|live| prune::loss_from_recreating(live, &neighbours, &self.options)).collect())
    }

    async fn read(&self, members: &[ObjectId]) -> Result<Vec<(ObjectId, Resource, Value)>> {
        let mut served = Vec::new();
        let mut unreachable = Vec::new();
        for id in members {
            match self.discovery.find(&id.kind, None) {
                Lookup::Served(resource) => served.push((id, resource)),
                Lookup::Unavailable => {
                    unreachable.push(Problem::new(id.clone(), None, "its APIService does not answer".into()));
                }
                Lookup::Missing => {}
            }
        }
        Error::failed(format!("cannot reach {}", count(unreachable.len(), "object")))
            .hint("nothing was removed; mend or delete the APIService, then run again")
            .unless_empty(unreachable)?;

        let read = async |id: &ObjectId, resource: &Resource| {
            let live = self.context.client.get(resource, &id.namespace, &id.name).await;
            let live = live.map_err(|error| error.while_trying_to(&format!("read {id}")))?;
            let live = live.filter(|live| !self.options.wanted.contains(&ObjectId::of(live)));
            Ok(live.map(|live| (id.clone(), resource.clone(), live)))
        };
        let reads: Vec<_> = served.into_iter().map(|(id, resource)| read(id, resource)).collect();
        let found: Vec<_> =
            self.context.bound_requests(stream::iter(reads).buffered(MAX_IN_FLIGHT).try_collect()).await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn survey(&mut self, subjects: &[&Value]) -> Result<Vec<Neighbour>> {
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        let context = self.context;
        let survey = async {
            // An operator may have added kinds since the run began.
            let (discovery, user) = futures::join!(Discovery::fetch(context.client), context.client.user());
            self.options.user = user;
            Ok(survey::neighbours(context, &discovery?, subjects, &self.options, &mut self.unlistable).await)
        };
        context.bound_requests(survey).await
    }
}
