//! Refuses a run whose user lacks rights that it needs, and names them all as the Roles that would grant them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use settle_core::{
    Error, ObjectId, Result,
    chart::RecordUpdate,
    inventory::Set,
    kinds,
    plan::{Plan, StepId},
    prune::PruneDecision,
    role::{self, Right},
    text::count,
};
use settle_kube::{Client, Discovery, Lookup, Resource};

use crate::{apply::WatchQueries, deletion::Decider, pacing::MAX_IN_FLIGHT};

/// Returns true if there is no need to ask about any single right.
pub(crate) async fn may_do_anything(client: &Client) -> bool {
    client.may(&Right::new("*", ("*", "*"), ""), "").await
}

/// The rights that a run needs.
#[derive(Default)]
pub(crate) struct Needs {
    /// Without any of these the run fails. Each has the names of the objects that it is needed for, since a Role may be
    /// limited to some. An empty name stands for a request that names none.
    required: BTreeMap<Right, BTreeSet<String>>,
    /// These make the run quicker or are needed only at times, so they are named only beside a required one.
    helpful: BTreeSet<Right>,
}

impl Needs {
    /// Adds what it takes to compare the object at `step` with the cluster, and for the `write` that it needs.
    pub(crate) fn add_object(
        &mut self,
        (plan, step): (&Plan, StepId),
        discovery: &Discovery,
        queries: &WatchQueries,
        write: Option<Write>,
    ) {
        let object = &plan.objects[step];
        let ObjectId { kind, namespace, name } = &object.id;
        // The rights on a kind often come with its CRD.
        let Lookup::Served(resource) = discovery.find(kind, Some(object.version())) else { return };
        let query = queries.for_object(&object.id, resource);
        self.require(
            resource.right("list", &query.namespace),
            if query.fields.is_empty() { "" } else { name },
        );
        self.helpful.extend([resource.right("watch", &query.namespace), resource.right("get", namespace)]);
        if write.is_some() {
            self.require(resource.right("patch", namespace), name);
        }
        if write == Some(Write::Create) {
            self.require(resource.right("create", namespace), name);
        }
        if object.hook.is_some() {
            self.helpful.insert(resource.right("delete", namespace));
        }
    }

    /// Adds what it takes to read a set's inventory and to store it, and to store Helm's records of the plan's charts.
    pub(crate) fn add_records(&mut self, set: &Set, plan: &Plan, write: Option<Write>) {
        let ObjectId { kind, namespace, name } = &set.parent;
        let parents = Resource::v1(kind.pair());
        let update = parents.right(if set.is_of_release() { "update" } else { "patch" }, namespace);
        self.require(parents.right("get", namespace), name);
        match write {
            Some(Write::Create) => self.require(parents.right("create", namespace), ""),
            Some(Write::Update) => self.require(update.clone(), name),
            None => {}
        }
        self.helpful.insert(update);
        self.helpful.extend(["get", "create", "patch", "delete"].map(|verb| leases().right(verb, namespace)));

        let secrets = Resource::v1(kinds::SECRET);
        for release in
            plan.releases.values().filter(|release| matches!(release.update, RecordUpdate::Deploy(_)))
        {
            self.require(secrets.right("create", &release.id.namespace), "");
            self.require(secrets.right("update", &release.id.namespace), "");
        }
        if set.is_of_release() {
            self.helpful.insert(secrets.right("list", namespace));
        }
    }

    pub(crate) fn add_namespace(&mut self) {
        self.require(Resource::v1(kinds::NAMESPACE).right("create", ""), "");
    }

    /// Adds what it takes to delete these objects.
    pub(crate) fn add_deletions<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a ObjectId>,
        discovery: &Discovery,
    ) {
        for id in ids {
            if let Lookup::Served(resource) = discovery.find(&id.kind, None) {
                self.require(resource.right("get", &id.namespace), &id.name);
                self.require(resource.right("delete", &id.namespace), &id.name);
            }
        }
    }

    fn require(&mut self, right: Right, name: &str) {
        self.required.entry(right).or_default().insert(name.into());
    }

    /// Returns true if the user has every right that is required.
    pub(crate) async fn are_met(&self, client: &Client) -> bool {
        self.missing_required(client).await.is_empty()
    }

    /// Fails if the user lacks a right that is required.
    pub(crate) async fn check(&self, client: &Client, set: Option<&Set>) -> Result<()> {
        let mut missing = self.missing_required(client).await;
        if missing.is_empty() {
            return Ok(());
        }
        let is_for_records = |set: &&Set| {
            missing
                .iter()
                .any(|right| right.resource == "configmaps" && right.namespace == set.parent.namespace)
        };
        let other_way =
            set.filter(is_for_records).and_then(Set::how_to_move).map(|advice| format!("; {advice}"));
        let unnamed = BTreeSet::new();
        missing.extend(missing_among(client, self.helpful.iter().map(|right| (right, &unnamed))).await);
        let user = client.user().await.map_or_else(|| "this user".into(), |user| user.name);
        Err(Error::failed(format!(
            "{user} lacks {} for this run; nothing was changed",
            count(missing.len(), "right")
        ))
        .details(role::manifests(missing))
        .hint(format!(
            "ask an administrator to create this and bind it to the user{}",
            other_way.unwrap_or_default()
        )))
    }

    async fn missing_required(&self, client: &Client) -> BTreeSet<&Right> {
        missing_among(client, self.required.iter()).await
    }
}

/// What a run does to an object that needs a write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Write {
    Create,
    Update,
}

/// Returns those of `members` that a prune would delete, or all of them if they cannot be read.
pub(crate) async fn to_be_deleted(decider: &mut Decider<'_>, members: &[ObjectId]) -> Vec<ObjectId> {
    let Ok(candidates) = decider.decide(members).await else { return members.into() };
    let deleted = candidates.into_iter().filter(|candidate| candidate.decision == PruneDecision::Delete);
    deleted.map(|candidate| candidate.id).collect()
}

/// Fails if the user may not delete those of a set's `members` that the guard would let go.
pub(crate) async fn check_rights_to_delete(decider: &mut Decider<'_>, members: &[ObjectId]) -> Result<()> {
    let (client, discovery) = (decider.context.client, decider.discovery.clone());
    let needs_for = |ids: &[ObjectId]| {
        let mut needs = Needs::default();
        needs.add_deletions(ids, &discovery);
        needs
    };
    if may_do_anything(client).await || needs_for(members).are_met(client).await {
        return Ok(());
    }
    needs_for(&to_be_deleted(decider, members).await).check(client, None).await
}

async fn missing_among<'a, 'n>(
    client: &Client,
    rights: impl Iterator<Item = (&'a Right, &'n BTreeSet<String>)>,
) -> BTreeSet<&'a Right> {
    let mut questions = Vec::new();
    for (right, names) in rights {
        questions.push(async move { (!has_right(client, right, names).await).then_some(right) });
    }
    let answers: Vec<Option<&Right>> =
        stream::iter(questions).buffer_unordered(MAX_IN_FLIGHT).collect().await;
    answers.into_iter().flatten().collect()
}

/// Returns true if the user has `right` on all objects, or else on each of those with these `names`.
async fn has_right(client: &Client, right: &Right, names: &BTreeSet<String>) -> bool {
    if client.may(right, "").await {
        return true;
    }
    for name in names {
        if name.is_empty() || !client.may(right, name).await {
            return false;
        }
    }
    !names.is_empty()
}

fn leases() -> Resource {
    Resource::v1(("coordination.k8s.io", "Lease"))
}
