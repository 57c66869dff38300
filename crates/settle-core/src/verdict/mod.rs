//! Decides whether a live object is ready.
//!
//! [`evaluate`] tries the user's [`Rules`] first. After those, Kubernetes' own kinds have rules in code
//! (`built_in`). Custom resources go to the pack of rules for popular operators, and last to the
//! `conventions` that most controllers follow.

mod built_in;
mod context;
mod conventions;
mod delegation;
mod expression;
mod policies;
mod rules;
mod state;
mod status;
mod status_contract;
mod storage;
mod workloads;

use serde_json::Value;

pub use self::{
    context::{ClaimBinding, Context, Delegate},
    delegation::delegate_of,
    rules::Rules,
    state::{State, Verdict},
    status_contract::StatusContract,
    workloads::{claimed_pods, with_pods_assumed_ready},
};
pub(crate) use self::{
    expression::Expression,
    rules::RuleSpec,
    status::{UNOBSERVED, explain, is_secret, is_stale},
};
use crate::{GroupKind, Json, kinds};

/// Returns the verdict on a live object. The first of these to answer decides: the user's rules, the rules
/// for built-in kinds, the pack, and the conventions.
pub fn evaluate(object: &Value, context: &Context, rules: &Rules) -> Verdict {
    let kind = GroupKind::of(object);
    // A finished Job's outcome stands while its TTL removes it.
    let is_terminating = object.is_terminating() && kind.pair() != kinds::JOB;
    if (is_terminating || context.deleted_with.is_some()) && !rules.waives(&kind, object) {
        return Verdict::pending(match context.deleted_with {
            Some(holder) => format!("its {holder} is being deleted"),
            None => "is being deleted".into(),
        });
    }
    if let Some(verdict) = rules.evaluate_user_rules(&kind, object) {
        verdict
    } else if kinds::is_built_in(&kind) {
        built_in::evaluate(&kind, object, context)
    } else {
        rules.evaluate_pack(&kind, object, context).unwrap_or_else(|| conventions::evaluate(object, context))
    }
}

/// Returns true if this kind's verdict can depend on running pods, and so means less where nodes are simulated.
pub fn rests_on_nodes(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("apps", _) | kinds::JOB | ("", "Pod" | "Node" | "ReplicationController"))
}

#[cfg(test)]
pub(crate) mod tests;
