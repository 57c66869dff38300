//! Compares a manifest with the live object, and builds the update if one is needed.

use serde_json::Value;

use super::{
    fields, leftovers,
    managed_fields::ManagedFields,
    policy::WritePolicy,
    sharing,
    takeover::{self, Takeover},
};
use crate::{
    GroupKind, Json, config_digest,
    desired::{self, Desired},
    field_set, kinds, ownership, pointer,
    release_mark::ReleaseId,
    selector_keys,
};

/// What to tell a user whose object belongs to someone else.
pub const ADOPT_HINT: &str =
    "if it is in a set of yours, pass that set's --name; to take it from its owner, pass --adopt";
/// A description of drift names at most this many fields.
const MAX_NAMED_FIELDS: usize = 3;

/// What to do about an object that exists.
pub enum WriteDecision {
    /// It needs no write. The text names the fields that were left to others, if there are any.
    None(String),
    Update(ObjectUpdate),
    Refuse {
        reason: String,
        hint: &'static str,
    },
}

/// An update that is ready to be sent.
pub struct ObjectUpdate {
    pub body: Value,
    /// Why it is needed. This is empty if the only reason is that the manifest has changed.
    pub reason: String,
    /// If changed config restarts the object's pods, this is `reason` as it should read after the word "restart".
    pub restart_cause: Option<String>,
    /// If this is set, it must be stored as the object's `managedFields` first, so that the apply can remove fields that
    /// Settle does not own alone.
    pub managed_fields: Option<Value>,
    /// The field whose change the server would ignore, so that only a new object can have it.
    pub immutable_field: Option<&'static str>,
}

/// Decides what it takes to make `live` what `desired` says.
pub fn decide(desired: &Desired, live: &Value, policy: &WritePolicy) -> WriteDecision {
    let owner = takeover::other_owner(live, &policy.owner_label);
    if let Some(owner) = &owner
        && !policy.adopt
        && !takeover::is_in_same_release(live, desired.release.as_deref())
    {
        return WriteDecision::Refuse { reason: format!("belongs to {owner}"), hint: ADOPT_HINT };
    }
    // A release's Namespace is created before its manifest is applied.
    let is_stranger = owner.is_none() && ownership::our_fields(live).is_none() && live["kind"] != "Namespace";
    let joined_release = desired.release.as_ref().filter(|_| is_stranger);
    if joined_release.is_some_and(|mark| mark.refuses_strangers) && !policy.adopt {
        let reason = "exists, and is not part of the release".into();
        return WriteDecision::Refuse { reason, hint: "to take it into the release, pass --adopt" };
    }
    let (mut body, changed_config) = match desired.stamped(Some(live)) {
        Ok((body, changed_config)) => (body.into_owned(), changed_config),
        Err(reason) => return WriteDecision::Refuse { reason, hint: "upgrade Settle" },
    };

    let has_same_manifest = live.annotation(desired::DIGEST_ANNOTATION) == Some(desired.digest());
    // The token that restarts the pods must stay ours, even if the annotations around it are left to others.
    let token = config_digest::token(&body).map(str::to_owned);
    let left = fields::leave_to_others(&mut body, live, policy, has_same_manifest);
    if let Some(token) = token {
        config_digest::set_token(&mut body, token);
    }
    let is_left = |pointer: &String| left.iter().any(|field| field.covers(pointer, &body, live));
    if desired.was_applied_to(live) && desired::differences(&body, live).iter().all(is_left) {
        return WriteDecision::None(fields::describe(&left));
    }

    let adoption = (owner.as_ref().map(|owner| format!("adopted from {owner}")))
        .or(joined_release.map(|_| "existed already, and is now part of the release".into()));
    let has_same_release = ReleaseId::of(&body) == ReleaseId::of(live);
    let drift =
        describe_drift(&body, live, has_same_manifest && has_same_release && changed_config.is_empty());
    let has_changed_config = !changed_config.is_empty();
    let describe = |effect: &str| {
        let config =
            has_changed_config.then(|| format!("{effect}since {} changed", changed_config.join(", ")));
        let parts: Vec<String> = [adoption.clone(), config, drift.clone()].into_iter().flatten().collect();
        parts.join("; ")
    };
    let (reason, restart_cause) = if live["spec"]["updateStrategy"]["type"] == "OnDelete" {
        let reason = describe("its pods are outdated until you delete them, ");
        (reason.clone(), reason)
    } else {
        (describe("restarts, "), describe(""))
    };

    let has_added_keys = selector_keys::keep_added(&mut body, live);
    selector_keys::record(desired.body(), &mut body);
    if !left.is_empty() || has_added_keys {
        // The values that were copied from the cluster must not undo a change that has been made since.
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    body["metadata"]["uid"] = live.uid().into();
    let left = left.into_iter().map(|field| (field.pointer, desired.body()));
    let ignored = fields::ignored(desired.body(), live).into_iter().map(|pointer| (pointer, live));
    let not_to_inherit: Vec<_> = left.chain(ignored).collect();
    let is_first_write = ownership::our_fields(live).is_none();
    let is_shared = if is_first_write && owner.is_none() {
        sharing::is_shared(live)
            || (!policy.adopt && sharing::only_adds_to(desired.body(), live, !policy.is_partial))
    } else {
        sharing::is_shared(live)
    };
    if is_shared && let Err(reason) = sharing::mark(&mut body, live) {
        return WriteDecision::Refuse { reason, hint: "upgrade Settle" };
    }

    let mut managed = ManagedFields::of(live);
    if owner.is_some() || (is_first_write && !(is_shared && sharing::is_kept_by_addon_manager(&body, live))) {
        let takeover = match owner {
            Some(_) => Takeover::Adoption,
            None if is_shared || takeover::may_be_patch(&body, live) => Takeover::Partial,
            None => Takeover::Whole,
        };
        takeover::inherit(&mut managed, live, takeover, &not_to_inherit);
    } else if desired.release.is_some() {
        takeover::inherit(&mut managed, live, Takeover::AfterHelm, &not_to_inherit);
    }
    leftovers::spell_out_default(&mut body, live, &managed);
    if !is_shared {
        managed.unshare_dropped(&body);
    }
    let immutable_field = leftovers::irremovable_field(&body, live, &managed);
    managed.claim(&leftovers::find(&body, live, &managed));
    // The server forgets the fields that were applied in a version which it no longer serves.
    if !kinds::is_built_in(&GroupKind::of(live))
        && field_set::absent_from(&managed.ours, live).fields().count() == 0
    {
        managed.api_version = live["apiVersion"].clone();
    }
    WriteDecision::Update(ObjectUpdate {
        body,
        reason,
        restart_cause: has_changed_config.then_some(restart_cause),
        managed_fields: managed.if_changed_from(live),
        immutable_field,
    })
}

/// Says which of our fields others have changed or removed, if any.
///
/// A field that someone has removed looks like one that the manifest has just gained. So removals are named only if the
/// input `is_unchanged`.
fn describe_drift(body: &Value, live: &Value, is_unchanged: bool) -> Option<String> {
    // An object that Settle has never applied cannot have drifted.
    ownership::our_fields(live)?;
    let describe = |pointer: &String| {
        let ours = body.pointer(pointer);
        let theirs = pointer::live_value(pointer, body, live);
        if ours.zip(theirs).is_some_and(|(ours, theirs)| ownership::resembles(ours, theirs)) {
            return None;
        }
        let path = pointer::path(pointer);
        match ownership::other_manager(pointer, body, live) {
            // Settle's own patches keep its records.
            Some(ownership::FIELD_MANAGER) if pointer.contains("kubesettle.dev") => None,
            Some(manager) => Some(format!("{path}, changed by {manager}")),
            None if is_unchanged && !pointer.contains("kubesettle.dev") => Some(format!("{path}, removed")),
            None => None,
        }
    };
    let mut drifted: Vec<String> = ownership::lost(body, live).iter().filter_map(describe).collect();
    if drifted.len() > MAX_NAMED_FIELDS {
        let others = drifted.split_off(MAX_NAMED_FIELDS);
        drifted.push(format!("and {} more", others.len()));
    }
    (!drifted.is_empty()).then(|| format!("undoes drift in {}", drifted.join("; ")))
}
