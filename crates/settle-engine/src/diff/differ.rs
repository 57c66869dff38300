//! Asks the cluster what each write of a plan would do, and what a prune would delete.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use settle_core::{
    Bundle, Error, ObjectId, Problem, Result,
    change::WritePolicy,
    config_digest::{self, ConfigDigests, ObservedConfig},
    desired::{Desired, OwnerLabel},
    event::Action,
    inventory::{Inventory, Set},
    kinds,
    plan::{Plan, StepId},
    prune::{PruneOptions, required_config},
    text::count,
};
use settle_kube::{
    Baselines, Discovery, Lookup, Resource,
    retry::{self, RetryClass},
    write::{Outcome, Write, WriteError, WriteMode},
};

use super::{
    object_diff::{Diff, DiffKind, ObjectDiff, creation},
    text,
};
use crate::{
    options::RunContext,
    pacing::MAX_IN_FLIGHT,
    preflight,
    prepare::{load_digest_key, read_inventory},
    prune::{self, PruneDecision},
};

/// The choices of an apply that change what it would do.
pub struct DiffOptions {
    /// The set that the objects would be recorded in. What it has and the bundle lacks would be pruned.
    pub set: Option<Set>,
    pub adopt: bool,
    pub delete_data: bool,
    pub skipped_webhooks: Vec<String>,
}

/// What a dry run says about one object.
enum Prediction {
    Accepted(Box<Outcome>),
    /// A real apply would certainly be refused, for this reason.
    Refused(String),
}

/// A plan, and the cluster to compare it with.
struct Differ<'a> {
    context: RunContext<'a>,
    options: &'a DiffOptions,
    discovery: Discovery,
    plan: &'a Plan,
    inventory: Inventory,
    owner_label: OwnerLabel,
    digest_key: Option<Vec<u8>>,
}

/// Returns what applying `bundle` would change, or an error if an apply would be refused.
pub(crate) async fn diff(context: RunContext<'_>, bundle: Bundle, options: &DiffOptions) -> Result<Diff> {
    let client = context.client;
    let set = options.set.as_ref();
    let (discovery, mut inventory) =
        futures::try_join!(Discovery::fetch(client), read_inventory(client, set))?;
    inventory.rescope(|kind| discovery.is_namespaced(kind));
    let default_namespace = bundle.default_namespace().to_owned();
    let plan = Plan::new(
        bundle.addons,
        |kind| discovery.is_namespaced(kind),
        &options.skipped_webhooks,
        context.reporter,
    )?;
    preflight::check_kinds(&plan, &discovery)?;

    let differ = Differ {
        context,
        options,
        discovery,
        plan: &plan,
        inventory,
        owner_label: set.map_or_else(OwnerLabel::unnamed, Set::owner_label),
        digest_key: load_digest_key(client, &plan, set, &default_namespace, false).await,
    };
    let mut objects = differ.writes().await?;
    objects.extend(differ.prunes().await?);
    Ok(Diff { plan, objects })
}

impl Differ<'_> {
    async fn writes(&self) -> Result<Vec<ObjectDiff>> {
        let predictions = self.predict_all().await?;
        let mut diffs = Vec::new();
        let mut problems = Vec::new();
        for (step, prediction) in self.plan.order.iter().filter_map(|step| predictions.get_key_value(step)) {
            let object = &self.plan.objects[*step];
            match prediction {
                Prediction::Accepted(outcome) => diffs.push(ObjectDiff::of_write(self.plan, *step, outcome)),
                Prediction::Refused(reason) => {
                    problems.push(Problem::new(
                        object.id.clone(),
                        Some(object.location.clone()),
                        reason.clone(),
                    ));
                }
            }
        }
        Error::failed(format!("an apply would be refused for {}", count(problems.len(), "object")))
            .unless_empty(problems)?;
        Ok(diffs)
    }

    /// Predicts every write. Workloads come second, since what happens to them depends on what happens to their config.
    async fn predict_all(&self) -> Result<HashMap<StepId, Prediction>> {
        let objects = &self.plan.objects;
        let (workloads, others): (Vec<StepId>, Vec<StepId>) =
            (0..objects.len()).partition(|step| config_digest::references(&objects[*step]).is_some());

        let predict_other =
            async |step: StepId| self.predict(step, None).await.map(|prediction| (step, prediction));
        let requests: Vec<_> = others.into_iter().map(predict_other).collect();
        let mut predictions: HashMap<StepId, Prediction> =
            stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).try_collect().await?;

        let steps: HashMap<&ObjectId, StepId> =
            objects.iter().enumerate().map(|(step, object)| (&object.id, step)).collect();
        let predict_workload = async |step: StepId| {
            let digests = self.config_digests(step, &steps, &predictions).await;
            self.predict(step, Some(digests)).await.map(|prediction| (step, prediction))
        };
        let requests: Vec<_> = workloads.into_iter().map(predict_workload).collect();
        let of_workloads: Vec<_> =
            stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).try_collect().await?;
        predictions.extend(of_workloads);
        Ok(predictions)
    }

    /// Returns the digests that a workload's config would have after the apply.
    async fn config_digests(
        &self,
        workload: StepId,
        steps: &HashMap<&ObjectId, StepId>,
        predictions: &HashMap<StepId, Prediction>,
    ) -> ConfigDigests {
        let mut digests = ConfigDigests::default();
        let key = self.digest_key.as_deref();
        for (id, uses) in config_digest::references(&self.plan.objects[workload]).unwrap_or_default() {
            let step = steps.get(&id).copied();
            let is_own = self.plan.is_filled_in_by(workload, &id, step);
            if let Some(Prediction::Accepted(outcome)) = step.and_then(|step| predictions.get(&step)) {
                let config =
                    ObservedConfig { now: Some(&outcome.after), before: outcome.before.as_ref(), is_own };
                digests.add(&id, &uses, Some(config), key);
            } else {
                let live =
                    self.context.client.get(&Resource::v1(id.kind.pair()), &id.namespace, &id.name).await;
                let config = live.as_ref().ok().map(|live| ObservedConfig {
                    now: live.as_ref(),
                    before: None,
                    is_own,
                });
                digests.add(&id, &uses, config, key);
            }
        }
        digests
    }

    async fn predict(&self, step: StepId, config: Option<ConfigDigests>) -> Result<Prediction> {
        let object = &self.plan.objects[step];
        let mut desired = Desired::new(object, &object.id.namespace, &self.owner_label);
        desired.config = config;
        let would_be_created = || Prediction::Accepted(Box::new(creation(desired.body().clone())));
        let resource = match self.discovery.find(&object.id.kind, Some(object.version())) {
            Lookup::Served(resource) => resource,
            Lookup::Missing => return Ok(would_be_created()),
            Lookup::Unavailable => return Ok(Prediction::Refused("its APIService does not answer".into())),
        };

        let mut outcome = self.write(step, resource, &desired, WriteMode::DryRun).await;
        if let Err(WriteError::Server(error)) = &outcome {
            if retry::is_invalid(error) && kinds::is_built_in(&object.id.kind) {
                return Ok(Prediction::Refused(error.to_string()));
            }
            // What the plan itself would bring about can lift any other refusal, so the result is worked out locally.
            if retry::classify(error) == RetryClass::Permanent && !retry::is_unmet_prerequisite(error) {
                let warning =
                    format!("{}: the server refuses {} as things stand: {error}", object.location, object.id);
                self.context.reporter.warn(warning);
            }
            outcome = self.write(step, resource, &desired, WriteMode::Inspect).await;
            if let Ok(outcome) = &mut outcome {
                outcome.after = text::overlay(outcome.before.as_ref(), &outcome.after);
            }
        }

        let completed = self.inventory.members.get(&object.id).and_then(|member| member.completed.as_deref());
        match outcome {
            Ok(mut outcome) => {
                // A Job that has completed and deleted itself is not run again.
                if outcome.action == Action::Created && completed == Some(desired.digest()) {
                    outcome.action = Action::Unchanged;
                }
                Ok(Prediction::Accepted(Box::new(outcome)))
            }
            Err(WriteError::Settle { reason, hint }) => Ok(Prediction::Refused(format!("{reason}; {hint}"))),
            // An earlier object of this name is still being deleted.
            Err(WriteError::Server(error)) if error.code() == Some(409) => Ok(would_be_created()),
            Err(WriteError::Server(error)) => Err(error.while_trying_to(&format!("read {}", object.id))),
        }
    }

    async fn write(
        &self,
        step: StepId,
        resource: &Resource,
        desired: &Desired,
        mode: WriteMode,
    ) -> Result<Outcome, WriteError> {
        let policy = WritePolicy {
            owner_label: self.owner_label.clone(),
            adopt: self.options.adopt,
            is_autoscaled: false,
            has_controller: self.plan.has_controller_for(&self.plan.objects[step].id, &resource.plural),
        };
        let write = Write {
            resource: resource.clone(),
            desired: desired.clone(),
            policy,
            mode,
            baselines: Baselines::default(),
            seems_new: false,
        };
        write.run(self.context.client).await
    }

    async fn prunes(&self) -> Result<Vec<ObjectDiff>> {
        let Some(set) = &self.options.set else { return Ok(Vec::new()) };
        let delete_data = self.options.delete_data;
        let options = PruneOptions {
            owner_label: self.owner_label.clone(),
            delete_data,
            staying: self
                .plan
                .objects
                .iter()
                .map(|object| &object.id)
                .chain([&set.parent])
                .cloned()
                .collect(),
            required: required_config(&self.plan.objects),
        };
        let dropped = self.inventory.dropped(self.plan, &[], delete_data);
        let mut diffs = Vec::new();
        for (id, decision) in prune::decide_all(self.context, &self.discovery, &options, &dropped).await? {
            let (kind, reason) = match decision {
                PruneDecision::Forget => continue,
                PruneDecision::Keep(keep) => (DiffKind::Keep, keep.reason),
                PruneDecision::Delete(_) => (DiffKind::Prune, String::new()),
            };
            diffs.push(ObjectDiff { id, step: None, kind, reason, text: String::new() });
        }
        Ok(diffs)
    }
}
