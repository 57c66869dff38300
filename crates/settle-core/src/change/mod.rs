//! What to do about an object that exists: nothing, an update, or leaving it to its owner.

mod fields;
mod takeover;

use serde_json::Value;

pub use self::{
    fields::{IGNORE_ANNOTATION, names_any_field},
    takeover::{other_owner, without_inherited},
};
use crate::{
    GroupKind, Json, config_digest,
    desired::{self, Desired, OwnerLabel},
    kinds, ownership, prune,
};

/// `"true"` lets an object be deleted and made anew when an immutable field changes. `"false"` forbids it for a Job.
pub const RECREATE_ANNOTATION: &str = "kubesettle.dev/recreate";
pub const ADOPT_HINT: &str =
    "if it is in a set of yours, pass that set's --name; to take it from its owner, pass --adopt";
const MAX_NAMED_FIELDS: usize = 3;

#[derive(Debug, Clone)]
pub struct WritePolicy {
    pub owner_label: OwnerLabel,
    /// Take objects from other sets and from Helm releases.
    pub adopt: bool,
    /// An autoscaler targets the object.
    pub is_autoscaled: bool,
    /// A workload in the input has been given the right to change the object.
    pub has_controller: bool,
}

pub enum WriteDecision {
    /// With what was left to others, if anything.
    None(String),
    Update(ObjectUpdate),
    Refuse {
        reason: String,
        hint: &'static str,
    },
}

pub struct ObjectUpdate {
    pub body: Value,
    /// Why, unless it is just that the manifest has changed.
    pub reason: String,
    /// Changed config rolls its pods.
    pub restarts: bool,
    /// To be stored first, so that the apply can remove what an earlier tool set.
    pub managed_fields: Option<Value>,
}

pub fn decide(desired: &Desired, live: &Value, policy: &WritePolicy) -> WriteDecision {
    let owner = other_owner(live, &policy.owner_label);
    if let Some(owner) = owner.as_ref().filter(|_| !policy.adopt) {
        return WriteDecision::Refuse { reason: format!("belongs to {owner}"), hint: ADOPT_HINT };
    }
    let (mut body, restarts) = match desired.stamped(Some(live)) {
        Ok((body, restarts)) => (body.into_owned(), restarts),
        Err(reason) => return WriteDecision::Refuse { reason, hint: "upgrade Settle" },
    };
    let is_as_applied = live.annotation(desired::DIGEST_ANNOTATION) == Some(desired.digest());
    let token = config_digest::token(&body).map(str::to_owned);
    let left = fields::leave_to_others(&mut body, live, policy, is_as_applied);
    token.into_iter().for_each(|token| config_digest::set_token(&mut body, token));
    let is_left = |pointer: &String| left.iter().any(|field| field.covers(pointer, &body, live));
    let differences: Vec<String> =
        desired::differences(&body, live).into_iter().filter(|pointer| !is_left(pointer)).collect();
    if desired.was_applied_to(live) && differences.is_empty() {
        return WriteDecision::None(fields::describe(&left));
    }

    let mut reasons = Vec::from_iter(owner.as_ref().map(|owner| format!("adopted from {owner}")));
    let effect = if live["spec"]["updateStrategy"]["type"] == "OnDelete" {
        "its pods are outdated until you delete them"
    } else {
        "restarts"
    };
    reasons
        .extend((!restarts.is_empty()).then(|| format!("{effect}, since {} changed", restarts.join(", "))));
    reasons.extend(drift(&body, live, is_as_applied, &restarts));
    if !left.is_empty() {
        // What was copied from the cluster must not undo a change made since.
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    body["metadata"]["uid"] = live.uid().into();
    let ignored = fields::ignored(desired.body(), live).into_iter().map(|pointer| (pointer, live));
    let spared: Vec<_> =
        left.into_iter().map(|field| (field.pointer, desired.body())).chain(ignored).collect();
    let managed_fields = takeover::inherited_fields(live, owner.is_some(), &spared);
    WriteDecision::Update(ObjectUpdate {
        body,
        reason: reasons.join("; "),
        restarts: !restarts.is_empty(),
        managed_fields,
    })
}

/// Which of our fields others have changed. Once the manifest has changed too, only those that someone
/// else now owns can be told from new ones.
fn drift(body: &Value, live: &Value, is_as_applied: bool, restarts: &[String]) -> Option<String> {
    ownership::our_fields(live)?;
    let describe = |pointer: &String| {
        let (path, now) = (fields::path(pointer), fields::live_value(pointer, body, live));
        match ownership::other_manager(pointer, body, live) {
            _ if body
                .pointer(pointer)
                .zip(now)
                .is_some_and(|(ours, now)| ownership::resembles(ours, now)) =>
            {
                None
            }
            Some(manager) => Some(format!("{path}, changed by {manager}")),
            None if is_as_applied && restarts.is_empty() && !pointer.contains("kubesettle.dev") => {
                Some(format!("{path}, removed"))
            }
            None => None,
        }
    };
    let drifted: Vec<String> = ownership::lost(body, live).iter().filter_map(describe).collect();
    let more = drifted
        .len()
        .checked_sub(MAX_NAMED_FIELDS)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    let shown: Vec<String> = drifted.into_iter().take(MAX_NAMED_FIELDS).chain(more).collect();
    (!shown.is_empty()).then(|| format!("undoes drift in {}", shown.join("; ")))
}

/// The field that a refusal of an update calls immutable, if that is what it says.
pub fn immutable_field(refusal: &str) -> Option<&str> {
    const PHRASES: [&str; 7] = [
        "immutable",
        "may not change",
        "may not be changed",
        "cannot change roleRef",
        "updates to statefulset spec for fields other than",
        "are forbidden",
        "may not be updated",
    ];
    let (_, causes) = refusal.split_once(" is invalid: ")?;
    let field = causes.trim_start_matches('[').split(": ").next();
    field.filter(|_| PHRASES.iter().any(|phrase| causes.contains(phrase)))
}

/// Whether `live` may be deleted to make way for `body`. If not, the error is what to try.
pub fn may_recreate(body: &Value, live: &Value, policy: &WritePolicy) -> Result<(), String> {
    match (body.annotation(RECREATE_ANNOTATION), prune::keep_marker(live)) {
        (_, Some(marker)) => Err(format!("it is marked {marker}, so delete it yourself")),
        (Some("true"), _) => Ok(()),
        (None, _) if GroupKind::of(body).pair() == kinds::JOB => match ownership::our_fields(live) {
            None if !policy.adopt => Err("Settle did not apply this Job; pass --adopt to replace it".into()),
            _ => Ok(()),
        },
        _ => Err(format!("delete it first, or annotate it with {RECREATE_ANNOTATION}: \"true\"")),
    }
}
