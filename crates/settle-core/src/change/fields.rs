//! Finds the fields that a manifest sets but that someone else decides, such as the replica count of an
//! autoscaled Deployment. An update leaves them as they are.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{WritePolicy, admissions_enforcer};
use crate::{
    GroupKind, Json, kinds,
    ownership::{self, is_manual_tool},
    pointer,
    pointer::live_value,
    release_mark::ReleaseId,
};

/// The annotation that lists fields to leave to others. It holds paths separated by commas, such as
/// `spec.replicas` or `/data/last.run`, in which `*` stands for any key or item.
pub const IGNORE_ANNOTATION: &str = "kubesettle.dev/ignore-fields";

/// A field of the manifest that someone else decides.
pub(super) struct ForeignField {
    pub(super) pointer: String,
    /// Who decides it, in words for a message.
    owner: String,
}

impl ForeignField {
    /// Returns true if this field explains a difference at `pointer`: the difference lies within it, or lies
    /// in an enclosing value that now matches `live`.
    pub(super) fn covers(&self, pointer: &str, body: &Value, live: &Value) -> bool {
        let is_under = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let is_equal = || match (body.pointer(pointer), live_value(pointer, body, live)) {
            (Some(ours), Some(now)) => ownership::resembles(ours, now),
            _ => false,
        };
        is_under(pointer, &self.pointer) || (is_under(&self.pointer, pointer) && is_equal())
    }
}

/// Returns a note that names the first of these fields and who decides it, or an empty string if there is none.
pub(super) fn describe(fields: &[ForeignField]) -> String {
    match fields.first() {
        Some(ForeignField { pointer, owner }) => format!("leaves {} to {owner}", pointer::path(pointer)),
        None => String::new(),
    }
}

/// Finds the fields that someone else decides, edits `body` so that applying it leaves them as they are in
/// `live`, and returns them. `is_as_applied` says that the manifest has not changed since the last apply.
pub(super) fn leave_to_others(
    body: &mut Value,
    live: &Value,
    policy: &WritePolicy,
    is_as_applied: bool,
) -> Vec<ForeignField> {
    let mut foreign = Vec::new();
    let mut leave =
        |pointer: String, owner: &str| foreign.push(ForeignField { pointer, owner: owner.into() });
    for pointer in ignored(body, body) {
        leave(pointer, "others, as asked");
    }
    if policy.is_autoscaled {
        let replicas = "/spec/replicas";
        if body.pointer(replicas).is_some() {
            leave(replicas.into(), "its autoscaler");
        }
        // A count that leaves the manifest while it is still ours would fall back to one.
        if body["spec"].is_object() && body["spec"]["replicas"].is_null() {
            body["spec"]["replicas"] = live["spec"]["replicas"].clone();
            if ownership::lost(body, live).iter().any(|pointer| pointer == replicas) {
                leave(replicas.into(), "its autoscaler");
            }
        }
    }
    for pointer in injected_ca_bundles(body, live) {
        leave(pointer, "whatever injects it");
    }
    let mut lost = ownership::lost(body, live);
    for pointer in admissions_enforcer::extended_selectors(body, live) {
        leave(pointer.clone(), admissions_enforcer::MANAGER);
        lost.push(pointer);
    }
    if ownership::was_written_by_helm(live) {
        for pointer in lists_with_repeats(body, live) {
            leave(pointer.clone(), "Helm, which has given it an item twice");
            lost.push(pointer);
        }
    }
    // Whoever adds to a role or a binding widens rights, which is drift whatever its name.
    if is_as_applied && GroupKind::of(body).group != kinds::RBAC {
        for (pointer, manager) in extended_atomic_fields(&lost, body, live) {
            leave(pointer.clone(), manager);
            lost.push(pointer);
        }
    }
    for pointer in &lost {
        let Some(manager) = ownership::other_manager(pointer, body, live) else { continue };
        // What Helm has set for a release came from its values, which the present ones replace.
        let is_from_earlier_revision = manager == "helm" && ReleaseId::of(body).is_some();
        let is_placeholder = kinds::is_secret(body)
            && !is_from_earlier_revision
            && pointer.starts_with("/data/")
            && body.pointer(pointer).is_some_and(|value| value == "");
        // After a change to the manifest, there is no telling whether it was this field that changed.
        let is_set_by_controller =
            policy.has_controller && is_as_applied && !kinds::is_secret(body) && !is_manual_tool(manager);
        let is_set_by_injector =
            is_as_applied && pointer == "/imagePullSecrets" && manager.starts_with(ownership::FIELD_MANAGER);
        if is_placeholder || is_set_by_controller || is_set_by_injector {
            leave(pointer.clone(), manager);
        }
    }

    for field in &foreign {
        keep_live_value(body, live, &field.pointer, lost.contains(&field.pointer));
    }
    foreign
}

/// Returns the atomic mappings and lists that a controller has added to, each with that controller. It owns all of such a
/// field from then on, although what the manifest sets is still there.
fn extended_atomic_fields<'a>(lost: &[String], body: &Value, live: &'a Value) -> BTreeMap<String, &'a str> {
    let extension = |pointer: &str| {
        let manager =
            ownership::atomic_owner(pointer, body, live).filter(|manager| !is_manual_tool(manager))?;
        let is_kept = match (body.pointer(pointer)?, live_value(pointer, body, live)?) {
            (Value::Array(ours), Value::Array(now)) => {
                let mut rest = now.iter();
                ours.iter().all(|item| rest.any(|other| ownership::resembles(item, other)))
            }
            (ours, now) => ours.is_object() && ownership::resembles(ours, now),
        };
        is_kept.then(|| (pointer.to_owned(), manager))
    };
    lost.iter().filter_map(|pointer| pointer::with_ancestors(pointer).find_map(extension)).collect()
}

/// Returns the lists of a pod template's containers that `live` has as `body` does, but with some items repeated. An apply
/// cannot repeat an item, and to drop one would restart the pods for nothing.
fn lists_with_repeats(body: &Value, live: &Value) -> Vec<String> {
    let has_repeats = |(pointer, key): &(String, &str)| {
        let ours = body.pointer(pointer).map_or(&[][..], Json::items);
        let theirs = live_value(pointer, body, live).map_or(&[][..], Json::items);
        let is_last =
            |index: &usize| theirs[index + 1..].iter().all(|later| later[key] != theirs[*index][key]);
        let last_ones: Value = (0..theirs.len()).filter(is_last).map(|index| theirs[index].clone()).collect();
        theirs.len() > ours.len() && ownership::resembles(&ours.into(), &last_ones)
    };
    let lists = [("env", "name"), ("ports", "containerPort")].into_iter().flat_map(|(list, key)| {
        let pointers = expand(&format!("spec.template.spec.*.*.{list}"), body);
        pointers.into_iter().map(move |pointer| (pointer, key))
    });
    lists.filter(has_repeats).map(|(pointer, _)| pointer).collect()
}

/// Returns pointers to the `caBundle` fields that hold a placeholder in `body` and a real certificate in `live`.
fn injected_ca_bundles(body: &Value, live: &Value) -> Vec<String> {
    const PATHS: [&str; 3] = [
        "webhooks.*.clientConfig.caBundle",
        "spec.caBundle",
        "spec.conversion.webhook.clientConfig.caBundle",
    ];
    const PEM_START: &[u8] = b"-----BEGIN";
    let is_certificate = |bundle: Option<&Value>| {
        let pem = bundle.and_then(|bundle| BASE64_STANDARD.decode(bundle.text()).ok());
        pem.is_some_and(|pem| pem.windows(PEM_START.len()).any(|bytes| bytes == PEM_START))
    };
    let mut bundles: Vec<String> = PATHS.iter().flat_map(|path| expand(path, body)).collect();
    bundles.retain(|at| !is_certificate(body.pointer(at)) && is_certificate(live_value(at, body, live)));
    bundles
}

/// Edits `body` so that applying it does not change the field at `at`. A field that we have lost is left out.
/// One that we still own gets the live value, since leaving it out would remove it.
fn keep_live_value(body: &mut Value, live: &Value, at: &str, is_lost: bool) {
    let live_value = live_value(at, body, live).cloned();
    let (parent, key) = at.rsplit_once('/').unwrap_or_default();
    if (is_lost || live_value.is_none())
        && let Some(Value::Object(fields)) = body.pointer_mut(parent)
    {
        fields.remove(&pointer::unescape(key));
    } else if let Some(live_value) = live_value
        && let Some(field) = body.pointer_mut(at)
    {
        *field = live_value;
    }
}

/// Returns pointers to the fields of `object` that the ignore-fields annotation on `body` names.
pub(super) fn ignored(body: &Value, object: &Value) -> Vec<String> {
    body.annotation(IGNORE_ANNOTATION)
        .unwrap_or_default()
        .split(',')
        .flat_map(|pattern| expand(pattern.trim(), object))
        .collect()
}

/// Returns true if this path, written as in the ignore-fields annotation, matches a field of `body`.
pub fn names_any_field(pattern: &str, body: &Value) -> bool {
    !expand(pattern, body).is_empty()
}

/// Returns pointers to the fields of `body` that a path matches. The object's identity never matches, and nor
/// do Settle's own labels and annotations.
fn expand(pattern: &str, body: &Value) -> Vec<String> {
    let segments: Vec<String> = if pattern.starts_with('/') {
        pointer::segments(pattern).collect()
    } else {
        pattern.split(['.', '[', ']']).filter(|segment| !segment.is_empty()).map(Into::into).collect()
    };
    let is_identity = matches!(
        segments.iter().map(String::as_str).collect::<Vec<_>>()[..],
        [] | ["apiVersion" | "kind" | "metadata" | "*"] | ["metadata", "name" | "namespace"]
    );
    if is_identity {
        return Vec::new();
    }

    let mut matched = vec![String::new()];
    for segment in &segments {
        matched = matched.iter().flat_map(|parent| children(body, parent, segment)).collect();
    }
    let mut pointers = Vec::new();
    for at in matched {
        // These maps also hold Settle's own keys, so they are matched key by key and never as a whole.
        if at == "/metadata/labels" || at == "/metadata/annotations" {
            pointers.extend(children(body, &at, "*"));
        } else {
            pointers.push(at);
        }
    }
    pointers.retain(|at| !at.contains("/kubesettle.dev~1") && !at.contains("/applyset.kubernetes.io~1"));
    pointers
}

/// Returns pointers to those fields or items of the value at `parent` that `segment` matches.
fn children(body: &Value, parent: &str, segment: &str) -> Vec<String> {
    let Some(value) = body.pointer(parent) else { return Vec::new() };
    let keys = value.fields().map(|(key, _)| key.clone());
    let indices = (0..value.items().len()).map(|index| index.to_string());
    keys.chain(indices)
        .filter(|key| segment == "*" || key == segment)
        .map(|key| pointer::child(parent, &key))
        .collect()
}
