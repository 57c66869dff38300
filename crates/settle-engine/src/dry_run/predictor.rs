//! Makes the dry run for each object.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use settle_core::{
    GroupKind, Object, ObjectId,
    change::WritePolicy,
    config_digest::{self, ConfigDigests, ObservedConfig},
    desired::{Desired, OwnerLabel},
    event::Action,
    handover::{self, Exclusive},
    plan::{Plan, StepId},
};
use settle_kube::{
    ApiError, Autoscalers, Baselines, Client, Discovery, Lookup, Resource,
    retry::{self, Objector, RetryClass},
    write::{Outcome, Write, WriteError, WriteMode},
};

use crate::pacing::MAX_IN_FLIGHT;

/// An object whose namespace is still to come is validated in this one, which every cluster has.
const STAND_IN_NAMESPACE: &str = "default";

/// What a dry run says about one object.
pub(crate) enum Prediction {
    Accepted(Box<Outcome>),
    /// The server refuses it as things stand.
    Refused(ApiError),
    /// Settle itself would not make the write.
    Rejected {
        reason: String,
        hint: String,
    },
    /// The cluster does not serve its kind yet, or a webhook that it needs is down.
    Unknown,
}

pub(crate) type Predictions = BTreeMap<StepId, Prediction>;

impl Prediction {
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Accepted(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// Returns who has refused the object, if anyone has.
    pub(super) fn objector(&self) -> Option<Objector> {
        match self {
            Self::Refused(error) => retry::objector(error),
            _ => None,
        }
    }

    /// Returns true if the run will write the object, for all that is known.
    pub(super) fn is_change(&self) -> bool {
        match self {
            Self::Accepted(outcome) => outcome.action != Action::Unchanged,
            Self::Refused(error) => retry::objector(error).is_none(),
            Self::Rejected { .. } => false,
            Self::Unknown => true,
        }
    }
}

/// A plan, and what decides how its objects would be written.
pub(crate) struct DryRun<'a> {
    pub(crate) client: &'a Client,
    pub(crate) plan: &'a Plan,
    pub(crate) discovery: &'a Discovery,
    pub(crate) owner_label: OwnerLabel,
    pub(crate) adopt: bool,
    pub(crate) autoscalers: Arc<Autoscalers>,
    pub(crate) digest_key: Option<Vec<u8>>,
    /// The members that the run is to prune.
    pub(crate) to_prune: &'a [ObjectId],
}

/// The kinds for which a webhook has not answered. Each such request may take many seconds, so they are not asked again.
type Unanswered = Mutex<HashSet<GroupKind>>;

impl DryRun<'_> {
    /// Predicts the writes of these steps, and of the workloads that they would restart.
    pub(crate) async fn predict(&self, steps: &BTreeSet<StepId>) -> Predictions {
        let objects = &self.plan.objects;
        let by_id: HashMap<&ObjectId, StepId> =
            steps.iter().map(|step| (&objects[*step].id, *step)).collect();
        let unanswered = Unanswered::default();

        // Workloads come second, since what happens to them depends on what happens to their config.
        let others = steps.iter().filter(|step| config_digest::references(&objects[**step]).is_none());
        let predict_other = async |step: StepId| (step, self.predict_one(step, None, &unanswered).await);
        let requests: Vec<_> = others.copied().map(predict_other).collect();
        let mut predictions: Predictions =
            stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).collect().await;

        let has_changed = |id: &ObjectId| {
            by_id.get(id).and_then(|step| predictions.get(step)).is_some_and(Prediction::is_change)
        };
        let is_affected = |step: &StepId| {
            let references = config_digest::references(&objects[*step]);
            references.is_some_and(|references| steps.contains(step) || references.keys().any(has_changed))
        };
        let predict_workload = async |step: StepId| {
            let digests = self.config_digests(step, &by_id, &predictions).await;
            (step, self.predict_one(step, Some(digests), &unanswered).await)
        };
        let requests: Vec<_> = (0..objects.len()).filter(is_affected).map(predict_workload).collect();
        let of_workloads: Vec<_> = stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).collect().await;
        predictions.extend(of_workloads);
        predictions
    }

    /// Returns the digests that a workload's config would have after the apply.
    pub(crate) async fn config_digests(
        &self,
        workload: StepId,
        steps: &HashMap<&ObjectId, StepId>,
        predictions: &Predictions,
    ) -> ConfigDigests {
        let mut digests = ConfigDigests::default();
        let key = self.digest_key.as_deref();
        for (id, uses) in config_digest::references(&self.plan.objects[workload]).unwrap_or_default() {
            let step = steps.get(&id).copied();
            let is_own = self.plan.is_filled_in_by(workload, &id, step);
            if let Some(outcome) = step.and_then(|step| predictions.get(&step)?.outcome()) {
                let config =
                    ObservedConfig { now: Some(&outcome.after), before: outcome.before.as_ref(), is_own };
                digests.add(&id, &uses, Some(config), key);
            } else {
                let live = self.client.get(&Resource::v1(id.kind.pair()), &id.namespace, &id.name).await;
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

    /// Returns the write for a step, or `None` if the cluster does not serve its kind.
    pub(crate) fn write(
        &self,
        step: StepId,
        config: Option<ConfigDigests>,
        mode: WriteMode,
    ) -> Option<Write> {
        self.write_of(&self.plan.objects[step], config, mode)
    }

    /// Returns why the server would refuse the Service at `step` even if it had these `addresses`. The server reports only
    /// the first address that is taken.
    pub(super) async fn refusal_apart_from(
        &self,
        step: StepId,
        addresses: &[&Exclusive],
    ) -> Option<ApiError> {
        let mut service = self.plan.objects[step].clone();
        handover::leave_out(&mut service.body, addresses);
        match self.write_of(&service, None, WriteMode::DryRun)?.run(self.client).await {
            Err(WriteError::Server(error)) => Some(error),
            Ok(_) | Err(WriteError::Settle { .. }) => None,
        }
    }

    fn write_of(&self, object: &Object, config: Option<ConfigDigests>, mode: WriteMode) -> Option<Write> {
        let Lookup::Served(resource) = self.discovery.find(&object.id.kind, Some(object.version())) else {
            return None;
        };
        let mut desired = Desired::new(object, &object.id.namespace, &self.owner_label);
        desired.config = config;
        desired.digest_key.clone_from(&self.digest_key);
        let has_controller = self.plan.has_controller_for(&object.id, &resource.plural);
        Some(Write {
            resource: resource.clone(),
            desired,
            policy: WritePolicy::new(self.owner_label.clone(), self.adopt, has_controller),
            mode,
            baselines: Baselines::default(),
            autoscalers: self.autoscalers.clone(),
            seems_new: false,
        })
    }

    async fn predict_one(
        &self,
        step: StepId,
        config: Option<ConfigDigests>,
        unanswered: &Unanswered,
    ) -> Prediction {
        let kind = &self.plan.objects[step].id.kind;
        let is_unanswered = unanswered.lock().contains(kind);
        let Some(write) = self.write(step, config, WriteMode::DryRun).filter(|_| !is_unanswered) else {
            return Prediction::Unknown;
        };
        match write.run(self.client).await {
            Ok(outcome) => Prediction::Accepted(Box::new(outcome)),
            Err(WriteError::Settle { reason, hint }) => Prediction::Rejected { reason, hint },
            Err(WriteError::Server(error)) if retry::classify(&error) == RetryClass::WebhookDown => {
                unanswered.lock().insert(kind.clone());
                Prediction::Unknown
            }
            Err(WriteError::Server(error)) if error.code() == Some(404) && write.resource.namespaced => {
                Prediction::Refused(
                    write.validate_in(self.client, STAND_IN_NAMESPACE).await.err().unwrap_or(error),
                )
            }
            Err(WriteError::Server(error)) => Prediction::Refused(error),
        }
    }
}
