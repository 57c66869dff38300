//! Decides what it means for a run that someone else has changed an object which the run has already applied.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

use super::{admissions_enforcer, fields::IGNORE_ANNOTATION};
use crate::{GroupKind, Json, kinds, ownership, pointer};

/// Hashes of a live object, which show cheaply whether someone may have changed what it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    /// The set of fields that Settle owns. It changes whenever someone else changes or removes one of them.
    owned_fields: u64,
    /// The spec of its pod template, which also changes if someone adds to it.
    pod_spec: u64,
    is_scaled_to_zero: bool,
}

impl Fingerprint {
    /// Returns the same whether or not the object has been [packed](ownership::pack).
    pub fn of(live: &Value) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let ours = live["metadata"]["managedFields"].items().iter().find(|entry| ownership::is_ours(entry));
        let owned_fields = match ours.map(|entry| &entry["fieldsV1"]) {
            Some(Value::String(packed)) => hasher.hash_one(packed),
            Some(fields) => hasher.hash_one(fields.to_string()),
            None => 0,
        };
        let pod_spec = hasher.hash_one(&live["spec"]["template"]["spec"]);
        Self { owned_fields, pod_spec, is_scaled_to_zero: live["spec"]["replicas"] == 0 }
    }

    pub fn has_same_fields(self, other: Self) -> bool {
        self.owned_fields == other.owned_fields
    }

    /// Returns this fingerprint after a change to the owned fields has been found harmless.
    pub fn with_fields_of(self, other: Self) -> Self {
        Self { owned_fields: other.owned_fields, ..self }
    }

    /// Returns what others have done to a workload's pods since it had this fingerprint, without taking a field from Settle.
    /// That is not drift, but what becomes ready afterwards is not the release that was applied. `now` is the fingerprint of
    /// `live`.
    pub fn change_to_pods(self, now: Self, live: &Value) -> Option<Interference> {
        if live.annotation(IGNORE_ANNOTATION).is_some() {
            return None;
        }
        let editor = if self.pod_spec == now.pod_spec { None } else { ownership::template_editor(live) };
        let addition = |editor: &str| format!("{editor} added to its pod template during the run");
        match editor {
            Some(editor) if ownership::is_manual_tool(editor) => {
                Some(Interference::Overwritten(addition(editor)))
            }
            Some(editor) if kinds::is_built_in(&GroupKind::of(live)) => {
                Some(Interference::Adjusted(addition(editor)))
            }
            _ if now.is_scaled_to_zero && !self.is_scaled_to_zero => {
                Some(Interference::Adjusted("someone else scaled it to zero during the run".into()))
            }
            _ => None,
        }
    }
}

/// A change by someone else to what the manifest sets. The text names the field, and never its value.
#[derive(Debug, PartialEq)]
pub enum Interference {
    /// A controller has made a change that may well leave the meaning as it is. For example, many operators store a spec in
    /// a spelling of their own, such as `1h0m0s` for `1h`.
    Adjusted(String),
    /// The object is no longer what the manifest says.
    Overwritten(String),
}

/// Returns the worst of the ways in which `live` has stopped being what `body` says, if there is any.
pub fn interference(body: &Value, live: &Value) -> Option<Interference> {
    let is_custom = !kinds::is_built_in(&GroupKind::of(body));
    let mut adjusted = None;
    let extended_selectors = admissions_enforcer::extended_selectors(body, live);
    for at in ownership::lost(body, live) {
        if pointer::with_ancestors(&at).any(|at| extended_selectors.iter().any(|selector| selector == at)) {
            continue;
        }
        let Some(ours) = body.pointer(&at) else { continue };
        let theirs = pointer::live_value(&at, body, live).unwrap_or(&Value::Null);
        // Whoever changes any part of an atomic field, such as a selector, comes to own the whole of it.
        let of_whole = pointer::with_ancestors(&at).find_map(|at| ownership::atomic_owner(at, body, live));
        let manager = ownership::other_manager(&at, body, live).or(of_whole);
        let is_by_hand = manager.is_some_and(ownership::is_manual_tool);
        let is_filled_in = ours.as_array().is_some_and(Vec::is_empty) || (ours == "" && !is_by_hand);
        if is_filled_in || (ownership::resembles(ours, theirs) && !is_by_hand) {
            continue;
        }
        let path = pointer::path(&at);
        let what = match manager {
            Some(manager) => format!("{manager} changed {path} during the run"),
            None if theirs.is_null() => format!("someone else removed {path} during the run"),
            None => format!("someone else changed {path} during the run"),
        };
        if is_by_hand || !is_custom {
            return Some(Interference::Overwritten(what));
        }
        adjusted.get_or_insert(what);
    }
    adjusted.map(Interference::Adjusted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Interference::*, *};

    /// Returns the interference once `manager` has taken `spec.field` from Settle, and has changed it.
    fn after_edit(api_version: &str, manager: &str, from: Value, to: Value) -> Option<Interference> {
        let body = json!({"apiVersion": api_version, "kind": "Thing", "spec": {"field": from, "other": 1}});
        let mut managed =
            vec![json!({"manager": "settle", "operation": "Apply", "fieldsV1": {"f:spec": {"f:other": {}}}})];
        let mut live = json!({"spec": {"other": 1}});
        if !to.is_null() {
            managed.push(json!({"manager": manager, "fieldsV1": {"f:spec": {"f:field": {}}}}));
            live["spec"]["field"] = to;
        }
        live["metadata"] = json!({"managedFields": managed});
        interference(&body, &live)
    }

    #[test]
    fn only_an_operator_may_respell_its_resource() {
        let edit = |api_version, manager| after_edit(api_version, manager, json!("1h"), json!("60m"));
        let changed_by = |manager| format!("{manager} changed spec.field during the run");
        assert_eq!(edit("a.test/v1", "operator"), Some(Adjusted(changed_by("operator"))));
        assert_eq!(edit("a.test/v1", "kubectl-edit"), Some(Overwritten(changed_by("kubectl-edit"))));
        assert_eq!(edit("apps/v1", "gitops"), Some(Overwritten(changed_by("gitops"))));
    }

    #[test]
    fn a_dropped_zero_and_a_filled_in_blank_change_nothing() {
        assert_eq!(after_edit("apps/v1", "", json!(false), Value::Null), None);
        assert_eq!(after_edit("v1", "injector", json!(""), json!("pem")), None);
        assert!(matches!(after_edit("apps/v1", "", json!(true), Value::Null), Some(Overwritten(_))));
        assert!(matches!(after_edit("v1", "kubectl-edit", json!(""), json!("x")), Some(Overwritten(_))));
    }
}
