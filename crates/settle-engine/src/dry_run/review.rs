//! Sums up the dry runs: what is sure to be refused, and what has to be handed over.

use serde_json::Value;
use settle_core::{
    ObjectId, Problem, Result,
    handover::{Exclusive, Handover},
    kinds,
    plan::{Plan, Schedule, StepId},
};
use settle_kube::{
    ApiError, Lookup, Resource,
    retry::{self, Objector},
    write::Outcome,
};

use super::{
    escalation::may_gain_rights,
    handovers,
    predictor::{DryRun, Prediction, Predictions},
    refusals::Changes,
};
use crate::deletion::{Candidate, Decider};

/// What the dry runs mean for the run.
#[derive(Default)]
pub(crate) struct Review {
    /// The objects that cannot be applied, whatever else the run does first.
    pub(crate) problems: Vec<Problem>,
    /// What the user could do about one of them.
    pub(crate) hint: Option<String>,
    pub(crate) handovers: Vec<Handover>,
}

/// Reviews the `predictions`. The `decider` is asked about whatever would have to be deleted on the way.
pub(crate) async fn review(
    dry_run: &DryRun<'_>,
    predictions: &Predictions,
    decider: &mut Decider<'_>,
) -> Result<Review> {
    let plan = dry_run.plan;
    let mut leaving = Vec::new();
    if handovers::are_possible(plan, predictions, dry_run.to_prune) {
        // The run may be about to mend the APIService of a member that cannot be read now.
        let is_served = |id: &&ObjectId| matches!(dry_run.discovery.find(&id.kind, None), Lookup::Served(_));
        let readable: Vec<ObjectId> = dry_run.to_prune.iter().filter(is_served).cloned().collect();
        leaving = decider.decide(&readable).await?;
    }
    let policies = live_policies(dry_run, predictions).await;
    let lacks_rights = predictions.values().any(|prediction| prediction.objector() == Some(Objector::Rbac));
    let may_gain_rights = lacks_rights && may_gain_rights(dry_run.client, plan).await;
    let mut reviewer = Reviewer {
        plan,
        predictions,
        changes: Changes::new(plan, predictions, &policies, may_gain_rights),
        schedule: Schedule::new(plan),
        leaving,
        review: Review::default(),
    };
    let mut rivals = handovers::rivals(plan);
    let mut recreated = Vec::new();
    for (step, _) in plan.objects_in_order() {
        // A workload that needs no write may be held up as well, if an earlier run wrote it and got no further.
        reviewer.review.handovers.extend(handovers::between_pods(plan, step, &reviewer.leaving));
        let Some(prediction) = predictions.get(&step) else { continue };
        match rivals.remove(&step) {
            Some(reason) => reviewer.refuse(step, reason),
            None => reviewer.consider(step, prediction),
        }
        let addresses = reviewer.addresses_handed_to(step);
        if !addresses.is_empty()
            && let Some(error) = dry_run.refusal_apart_from(step, &addresses).await
            && reviewer.changes.leave_standing(&error, step)
        {
            reviewer.refuse(step, error.to_string());
        }
        if let Some(Outcome { recreates: true, before: Some(live), .. }) = prediction.outcome() {
            recreated.push((step, live));
        }
    }

    let (steps, objects): (Vec<StepId>, Vec<_>) = recreated.into_iter().unzip();
    for (step, loss) in steps.into_iter().zip(decider.losses_from_recreating(&objects).await?) {
        if let Some(loss) = loss {
            reviewer.refuse(step, format!("would have to be deleted and made anew, but {loss}"));
        }
    }
    Ok(reviewer.review)
}

/// Returns the cluster's admission policies, if one may have refused something and this user may list them.
async fn live_policies(dry_run: &DryRun<'_>, predictions: &Predictions) -> Vec<Value> {
    if !predictions.values().any(|prediction| prediction.objector() == Some(Objector::Policy)) {
        return Vec::new();
    }
    let policies = Resource::v1((kinds::ADMISSION, "ValidatingAdmissionPolicy"));
    dry_run.client.list(&policies.in_namespace("")).await.unwrap_or_default()
}

struct Reviewer<'a> {
    plan: &'a Plan,
    predictions: &'a Predictions,
    changes: Changes<'a>,
    schedule: Schedule,
    /// The members that are to be pruned, if a handover is possible.
    leaving: Vec<Candidate>,
    review: Review,
}

impl Reviewer<'_> {
    fn consider(&mut self, step: StepId, prediction: &Prediction) {
        let violations = self.changes.schema_violations(step);
        if !violations.is_empty() {
            return self
                .refuse(step, format!("does not fit the schema of its CRD: {}", violations.join("; ")));
        }
        match prediction {
            Prediction::Refused(error) => self.consider_refusal(step, error),
            Prediction::Rejected { reason, hint } if !self.changes.redefine(step) => {
                self.refuse(step, format!("{reason}; {hint}"));
            }
            Prediction::Rejected { .. } | Prediction::Accepted(_) | Prediction::Unknown => {}
        }
    }

    /// Lets a refusal pass if the run's own writes or a handover could lift it.
    fn consider_refusal(&mut self, step: StepId, error: &ApiError) {
        let would_last = self.changes.leave_standing(error, step);
        let lifting = handovers::behind_refusal(self.plan, step, error, self.predictions, &self.leaving);
        match lifting.iter().find_map(|handover| self.obstacle_to(handover)) {
            Some(obstacle) if would_last => self.refuse(step, obstacle),
            Some(_) => {}
            None if would_last && lifting.is_empty() => {
                let hint = match retry::objector(error) {
                    Some(Objector::Allocator) => {
                        Some("if a member that has left the input has it, --prune hands it over".into())
                    }
                    Some(Objector::Rbac) => error.while_trying_to("apply").hint,
                    _ => None,
                };
                self.review.hint = self.review.hint.take().or(hint);
                self.refuse(step, error.to_string());
            }
            None => self.review.handovers.extend(lifting),
        }
    }

    fn addresses_handed_to(&self, step: StepId) -> Vec<&Exclusive> {
        let handovers = self.review.handovers.iter().filter(|handover| handover.to == step);
        let handed = handovers.map(|handover| &handover.of);
        handed.filter(|of| matches!(of, Exclusive::NodePort(_) | Exclusive::ClusterIp(_))).collect()
    }

    /// Says why a handover cannot happen, if the guard would not delete the member that it is from.
    fn obstacle_to(&self, Handover { from, of, .. }: &Handover) -> Option<String> {
        let why = self.leaving.iter().find(|candidate| candidate.id == *from)?.decision.reason_to_stay()?;
        Some(format!("needs the {of} of {from}, which cannot be pruned: {why}"))
    }

    fn refuse(&mut self, step: StepId, reason: String) {
        let objects = &self.plan.objects;
        let mut problem =
            Problem::new(objects[step].id.clone(), Some(objects[step].location.clone()), reason);
        let waiting = self.schedule.held_back_by(step).into_iter().filter_map(|step| objects.get(step));
        problem.held_back = waiting.map(|object| object.id.clone()).collect();
        self.review.problems.push(problem);
    }
}
