//! Sums up the dry runs: what is sure to be refused, and what has to be handed over.

use settle_core::{
    Problem, Result,
    handover::Handover,
    plan::{Plan, StepId},
};
use settle_kube::{
    ApiError,
    retry::{self, Objector},
};

use super::{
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
    let changes = Changes::new(plan, predictions);
    let leaving = if handovers::are_possible(plan, predictions) {
        decider.decide(dry_run.to_prune).await?
    } else {
        Vec::new()
    };

    let mut review = Review::default();
    let mut recreated = Vec::new();
    for (step, prediction) in plan.order.iter().filter_map(|step| Some((*step, predictions.get(step)?))) {
        let violations = changes.schema_violations(step);
        match prediction {
            _ if !violations.is_empty() => {
                review.refuse(
                    plan,
                    step,
                    format!("does not fit the schema of its CRD: {}", violations.join("; ")),
                );
            }
            Prediction::Rejected { .. } if changes.redefine(step) => {}
            Prediction::Rejected { reason, hint } => review.refuse(plan, step, format!("{reason}; {hint}")),
            Prediction::Refused(error)
                if retry::objector(error).is_some_and(|who| !changes.may_sway(who, step)) =>
            {
                let lifting = handovers::behind_refusal(plan, step, error, predictions, &leaving);
                review.hand_over_or_refuse(plan, step, error, lifting, &leaving);
            }
            Prediction::Refused(error) => {
                let lifting = handovers::behind_refusal(plan, step, error, predictions, &leaving);
                review
                    .handovers
                    .extend(lifting.into_iter().filter(|handover| why_kept(handover, &leaving).is_none()));
            }
            Prediction::Accepted(outcome) if outcome.recreates => {
                recreated.extend(outcome.before.as_ref().map(|live| (step, live)))
            }
            Prediction::Accepted(_) | Prediction::Unknown => {}
        }
        if prediction.is_change() {
            review.handovers.extend(handovers::between_pods(plan, step, &leaving));
        }
    }

    let (steps, objects): (Vec<StepId>, Vec<_>) = recreated.into_iter().unzip();
    for (step, loss) in steps.into_iter().zip(decider.losses_from_recreating(&objects).await?) {
        if let Some(loss) = loss {
            review.refuse(plan, step, format!("would have to be deleted and made anew, but {loss}"));
        }
    }
    Ok(review)
}

impl Review {
    /// Deals with a refusal that only the handovers in `lifting` could lift.
    fn hand_over_or_refuse(
        &mut self,
        plan: &Plan,
        step: StepId,
        error: &ApiError,
        lifting: Vec<Handover>,
        leaving: &[Candidate],
    ) {
        let obstacle = lifting.iter().find_map(|handover| Some((handover, why_kept(handover, leaving)?)));
        if let Some((Handover { from, of, .. }, why)) = obstacle {
            self.refuse(plan, step, format!("needs the {of} of {from}, which cannot be pruned: {why}"));
        } else if lifting.is_empty() {
            let hint = match retry::objector(error) {
                Some(Objector::Allocator) => {
                    Some("if a member that has left the input has it, --prune hands it over".into())
                }
                Some(Objector::Rbac) => error.while_trying_to("apply").hint,
                _ => None,
            };
            self.hint = self.hint.take().or(hint);
            self.refuse(plan, step, error.to_string());
        } else {
            self.handovers.extend(lifting);
        }
    }

    fn refuse(&mut self, plan: &Plan, step: StepId, reason: String) {
        let object = &plan.objects[step];
        self.problems.push(Problem::new(object.id.clone(), Some(object.location.clone()), reason));
    }
}

/// Says why the guard would not delete the member that a handover is from, if it would not.
fn why_kept<'a>(handover: &Handover, leaving: &'a [Candidate]) -> Option<&'a str> {
    leaving.iter().find(|candidate| candidate.id == handover.from)?.decision.reason_to_stay()
}
