//! What an apply would do, found by the same decisions and by dry runs.

mod diff;

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Error, ObjectId, Problem, Result,
    change::WritePolicy,
    config_digest::{self, ConfigDigests, ObservedConfig},
    desired::{Desired, OwnerLabel},
    event::{Action, Reporter},
    inventory::{Inventory, Set},
    kinds,
    plan::{Addon, Plan, StepId},
    prune::{PruneOptions, required_config},
    text::count,
};
use settle_kube::{
    Baselines, Client, Discovery, Lookup, Resource, StoredInventory,
    retry::{self, RetryClass},
    write::{Outcome, Write, WriteError, WriteMode},
};

use crate::{
    deadline::Deadline,
    engine::{self, IN_FLIGHT, preflight},
    removal::{PruneDecision, Pruner},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DiffKind {
    Create,
    Update,
    Recreate,
    Restart,
    Prune,
    Keep,
    Unchanged,
}

pub(crate) struct ObjectDiff {
    pub(crate) id: ObjectId,
    /// `None` for what has left the input.
    pub(crate) step: Option<StepId>,
    pub(crate) verb: DiffKind,
    pub(crate) reason: String,
    /// Unified, without Secret values.
    pub(crate) diff: String,
}

pub(crate) struct Preview<'a> {
    pub(crate) set: Option<Set>,
    pub(crate) home: String,
    pub(crate) adopt: bool,
    pub(crate) deletes_data: bool,
    pub(crate) skipped_webhooks: &'a [String],
    pub(crate) deadline: Deadline,
    pub(crate) reporter: &'a Reporter,
}

/// A plan, and the cluster to hold it against.
struct Comparison<'a> {
    preview: &'a Preview<'a>,
    client: &'a Client,
    discovery: &'a Discovery,
    plan: &'a Plan,
    inventory: &'a Inventory,
    owner_label: OwnerLabel,
}

type Outcomes = HashMap<StepId, Result<Outcome, String>>;

impl Preview<'_> {
    /// Without a `client` there is no cluster yet, and everything would be created.
    pub(crate) async fn run(
        &self,
        client: Option<&Client>,
        addons: Vec<Addon>,
    ) -> Result<(Plan, Vec<ObjectDiff>)> {
        let Some(client) = client else {
            let plan = Plan::new(addons, |_| None, self.skipped_webhooks, self.reporter)?;
            let steps = plan.order.iter().filter_map(|&step| Some((step, plan.objects.get(step)?)));
            let changes =
                steps.map(|(step, object)| change(&plan, step, &creation(object.body.clone()))).collect();
            return Ok((plan, changes));
        };
        self.deadline.bound_requests(client, self.compare(client, addons)).await
    }

    async fn compare(&self, client: &Client, addons: Vec<Addon>) -> Result<(Plan, Vec<ObjectDiff>)> {
        let discovery = Discovery::fetch(client).await?;
        let mut inventory = match &self.set {
            Some(set) => StoredInventory::load(client, set).await?.get().clone(),
            None => Inventory::default(),
        };
        inventory.rescope(|kind| discovery.is_namespaced(kind));
        let plan =
            Plan::new(addons, |kind| discovery.is_namespaced(kind), self.skipped_webhooks, self.reporter)?;
        preflight::kinds(&plan, &discovery)?;
        let owner_label = self.set.as_ref().map_or_else(OwnerLabel::unnamed, Set::owner_label);
        let comparison = Comparison {
            preview: self,
            client,
            discovery: &discovery,
            plan: &plan,
            inventory: &inventory,
            owner_label,
        };
        let changes =
            [comparison.writes().await?, comparison.prunes().await?].into_iter().flatten().collect();
        Ok((plan, changes))
    }
}

impl Comparison<'_> {
    async fn writes(&self) -> Result<Vec<ObjectDiff>> {
        let objects = &self.plan.objects;
        let key =
            engine::key_for(self.client, self.plan, self.preview.set.as_ref(), &self.preview.home, false)
                .await;
        // Workloads come second, since they depend on what becomes of their config.
        let (workloads, others): (Vec<StepId>, Vec<StepId>) =
            (0..objects.len()).partition(|step| config_digest::references(&objects[*step]).is_some());
        let first: Vec<_> = others.into_iter().map(|step| self.outcome(step, None)).collect();
        let mut outcomes: Outcomes = stream::iter(first).buffer_unordered(IN_FLIGHT).try_collect().await?;
        let steps: HashMap<&ObjectId, StepId> =
            objects.iter().enumerate().map(|(step, object)| (&object.id, step)).collect();
        let workload = async |step: StepId| {
            self.outcome(step, Some(self.readings(step, &steps, &outcomes, key.as_deref()).await)).await
        };
        let second: Vec<_> = workloads.into_iter().map(workload).collect();
        let second: Outcomes = stream::iter(second).buffer_unordered(IN_FLIGHT).try_collect().await?;
        outcomes.extend(second);

        let (mut changes, mut problems) = (Vec::new(), Vec::new());
        for (step, outcome) in self.plan.order.iter().filter_map(|step| outcomes.get_key_value(step)) {
            match outcome {
                Ok(outcome) => changes.push(change(self.plan, *step, outcome)),
                Err(reason) => problems.push(Problem::new(
                    objects[*step].id.clone(),
                    Some(objects[*step].location.clone()),
                    reason.clone(),
                )),
            }
        }
        Error::failed(format!("an apply would be refused for {}", count(problems.len(), "object")))
            .unless_empty(problems)?;
        Ok(changes)
    }

    async fn readings(
        &self,
        step: StepId,
        steps: &HashMap<&ObjectId, StepId>,
        outcomes: &Outcomes,
        key: Option<&[u8]>,
    ) -> ConfigDigests {
        let mut readings = ConfigDigests::default();
        for (id, uses) in config_digest::references(&self.plan.objects[step]).unwrap_or_default() {
            let (defined, foreign);
            defined = steps.get(&id).copied();
            let is_own = self.plan.is_filled_in_by(step, &id, defined);
            let seen = match defined.and_then(|step| outcomes.get(&step)?.as_ref().ok()) {
                Some(outcome) => Some(ObservedConfig {
                    now: Some(&outcome.after),
                    before: outcome.before.as_ref(),
                    is_own,
                }),
                None => {
                    foreign = self.client.get(&Resource::v1(id.kind.pair()), &id.namespace, &id.name).await;
                    foreign.as_ref().ok().map(|now| ObservedConfig {
                        now: now.as_ref(),
                        before: None,
                        is_own,
                    })
                }
            };
            readings.add(&id, &uses, seen, key);
        }
        readings
    }

    /// The inner error is the reason for which Settle itself would refuse the object.
    async fn outcome(
        &self,
        step: StepId,
        config: Option<ConfigDigests>,
    ) -> Result<(StepId, Result<Outcome, String>)> {
        let object = &self.plan.objects[step];
        let mut desired = Desired::new(object, &object.id.namespace, &self.owner_label);
        desired.config = config;
        let resource = match self.discovery.find(&object.id.kind, Some(object.version())) {
            Lookup::Served(resource) => resource,
            Lookup::Missing => return Ok((step, Ok(creation(desired.body().clone())))),
            Lookup::Unavailable => return Ok((step, Err("its APIService does not answer".into()))),
        };
        let has_controller = self.plan.has_controller_for(&object.id, &resource.plural);
        let policy = WritePolicy {
            owner_label: self.owner_label.clone(),
            adopt: self.preview.adopt,
            is_autoscaled: false,
            has_controller,
        };
        let write = |intent: WriteMode| Write {
            client: self.client.clone(),
            resource: resource.clone(),
            desired: desired.clone(),
            policy: policy.clone(),
            mode: intent,
            baselines: Baselines::default(),
        };

        let mut outcome = write(WriteMode::DryRun).run(false).await;
        if let Err(WriteError::Server(error)) = &outcome {
            if retry::is_invalid(error) && kinds::is_built_in(&object.id.kind) {
                return Ok((step, Err(error.to_string())));
            }
            // What the plan itself would bring about can lift other refusals, so none is taken for certain.
            if retry::classify(error) == RetryClass::Permanent && !retry::is_unmet_prerequisite(error) {
                self.preview.reporter.warn(format!(
                    "{}: the server refuses {} as things stand: {error}",
                    object.location, object.id
                ));
            }
            outcome = write(WriteMode::Inspect).run(false).await.map(|outcome| Outcome {
                after: diff::overlay(outcome.before.as_ref(), &outcome.after),
                ..outcome
            });
        }
        let completed = self.inventory.members.get(&object.id).and_then(|member| member.completed.as_deref());
        Ok((
            step,
            match outcome {
                Ok(outcome) if outcome.action == Action::Created && completed == Some(desired.digest()) => {
                    Ok(Outcome { action: Action::Unchanged, ..outcome })
                }
                Ok(outcome) => Ok(outcome),
                Err(WriteError::Settle { reason, hint }) => Err(format!("{reason}; {hint}")),
                Err(WriteError::Server(error)) if error.code() == Some(409) => {
                    Ok(creation(desired.body().clone()))
                }
                Err(WriteError::Server(error)) => {
                    return Err(error.while_trying_to(&format!("read {}", object.id)));
                }
            },
        ))
    }

    async fn prunes(&self) -> Result<Vec<ObjectDiff>> {
        let Preview { deletes_data, deadline, reporter, .. } = *self.preview;
        let planned = self.plan.objects.iter().map(|object| &object.id);
        let staying: HashSet<ObjectId> =
            planned.chain(self.preview.set.iter().map(|set| &set.parent)).cloned().collect();
        let terms = PruneOptions {
            owner_label: self.owner_label.clone(),
            deletes_data,
            staying,
            required: required_config(&self.plan.objects),
        };
        let dropped = self.inventory.dropped(self.plan, &[], deletes_data);
        let removal = Pruner { client: self.client, discovery: self.discovery, terms, deadline, reporter };
        let change = |(id, fate): (&ObjectId, PruneDecision<'_>)| {
            let (verb, reason) = match fate {
                PruneDecision::Forget => return None,
                PruneDecision::Keep(keep) => (DiffKind::Keep, keep.reason),
                PruneDecision::Delete(..) => (DiffKind::Prune, String::new()),
            };
            Some(ObjectDiff { id: id.clone(), step: None, verb, reason, diff: String::new() })
        };
        Ok(removal.decide_all(&dropped).await?.into_iter().filter_map(change).collect())
    }
}

fn creation(after: Value) -> Outcome {
    Outcome {
        action: Action::Created,
        reason: String::new(),
        before: None,
        after,
        restarts: false,
        recreates: false,
        warnings: Vec::new(),
    }
}

fn change(plan: &Plan, step: StepId, outcome: &Outcome) -> ObjectDiff {
    let object = &plan.objects[step];
    let diff = match outcome.action {
        Action::Unchanged => String::new(),
        // The server's defaults would bury what the manifest says.
        Action::Created => diff::unified(None, &object.body),
        _ if outcome.recreates => {
            diff::unified(outcome.before.as_ref(), &diff::overlay(outcome.before.as_ref(), &outcome.after))
        }
        _ => diff::unified(outcome.before.as_ref(), &outcome.after),
    };
    let verb = match outcome.action {
        Action::Unchanged => DiffKind::Unchanged,
        Action::Created => DiffKind::Create,
        _ if outcome.recreates => DiffKind::Recreate,
        _ if outcome.restarts && diff.is_empty() => DiffKind::Restart,
        _ => DiffKind::Update,
    };
    let is_silent = verb == DiffKind::Update && diff.is_empty() && outcome.reason.is_empty();
    let reason = if is_silent {
        "only Settle's own records change".into()
    } else {
        outcome.reason.replacen("restarts, ", "", usize::from(verb == DiffKind::Restart))
    };
    ObjectDiff { id: object.id.clone(), step: Some(step), verb, reason, diff }
}
