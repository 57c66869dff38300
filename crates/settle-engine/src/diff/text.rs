//! Renders the difference between two states of an object as a person wants to read it.

use serde_json::Value;
use settle_core::{
    Json,
    desired::SERVER_METADATA,
    mask::{MASKED, Mask},
    pod_spec,
    sops::marks,
};
use similar::TextDiff;

/// Labels and annotations that are left out: Settle's own records, and kubectl's copy of the manifest, which can hold
/// the values of a Secret.
const HIDDEN_KEYS: [&str; 10] = [
    "applyset.kubernetes.io/part-of",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubesettle.dev/applied",
    "kubesettle.dev/config",
    "kubesettle.dev/config-digest",
    marks::DECRYPTED_ANNOTATION,
    "kubesettle.dev/managed",
    "kubesettle.dev/rewritten",
    "kubesettle.dev/selector-keys",
    "kubesettle.dev/shared",
];
/// The fields that a Secret can have. Any other may be a misspelt `stringData`, and is masked whole.
const SECRET_FIELDS: [&str; 7] =
    ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];
const CONTEXT_LINES: usize = 3;
/// Only this much of a new object is shown. A CRD can have thousands of lines, and all of them are in its manifest.
const MAX_CREATION_LINES: usize = 40;

/// Returns a unified diff of the two states as YAML. Without `before`, the object is new.
pub(super) fn unified(before: Option<&Value>, after: &Value) -> String {
    let mut old = before.map(without_noise);
    let mut new = without_noise(after);
    if new["kind"] == "Secret" {
        mask_secret_values(old.as_mut(), &mut new);
    }
    let states: Vec<&Value> = before.into_iter().chain([after]).collect();
    mask_decrypted_values(&mut new, old.as_ref(), &states);
    if let Some(old) = &mut old {
        mask_decrypted_values(old, None, &states);
    }
    match old {
        Some(old) => TextDiff::from_lines(&yaml(&old), &yaml(&new))
            .unified_diff()
            .context_radius(CONTEXT_LINES)
            .to_string(),
        None => as_addition(&yaml(&new)),
    }
}

fn yaml(object: &Value) -> String {
    serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"))
}

fn as_addition(text: &str) -> String {
    let mut diff: String = text.lines().take(MAX_CREATION_LINES).map(|line| format!("+{line}\n")).collect();
    let left_out = text.lines().count().saturating_sub(MAX_CREATION_LINES);
    if left_out > 0 {
        diff += &format!("@@ and {left_out} more lines @@\n");
    }
    diff
}

/// Returns an object without its status, and without the metadata that the server or Settle maintains.
pub(super) fn without_noise(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, &["status"]);
    for holder in ["", pod_spec::template_pointer(&object).unwrap_or_default()] {
        let Some(metadata) = object.pointer_mut(&format!("{holder}/metadata")) else { continue };
        remove(metadata, &SERVER_METADATA);
        for field in ["labels", "annotations"] {
            if let Some(map) = metadata.get_mut(field) {
                remove(map, &HIDDEN_KEYS);
            }
            if metadata[field].fields().next().is_none() {
                remove(metadata, &[field]);
            }
        }
        if metadata["namespace"] == "" {
            remove(metadata, &["namespace"]);
        }
    }
    object
}

fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Masks two states of a Secret, so that they show only which keys there are and which of those change.
fn mask_secret_values(old: Option<&mut Value>, new: &mut Value) {
    let mut mask = Mask::default();
    mask.add(new);
    let mut old_data = Value::Null;
    if let Some(old) = old {
        mask.add(old);
        old_data = old["data"].clone();
        mask_secret(old, &mask, &Value::Null);
    }
    mask_secret(new, &mask, &old_data);
}

fn mask_secret(secret: &mut Value, mask: &Mask, earlier_data: &Value) {
    // Annotations may repeat the values.
    if let Some(annotations) = secret.pointer_mut("/metadata/annotations") {
        mask.json(annotations);
    }
    for (field, value) in secret.as_object_mut().into_iter().flatten() {
        if !SECRET_FIELDS.contains(&field.as_str()) {
            *value = MASKED.into();
        }
    }
    for field in ["data", "stringData"] {
        for (key, value) in secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
            mask_value(value, earlier_data.get(key));
        }
    }
}

/// Masks the fields of `object` that any of its `states` marks as decrypted.
fn mask_decrypted_values(object: &mut Value, earlier: Option<&Value>, states: &[&Value]) {
    for pointer in marks::fields_to_hide(object, states.iter().copied()) {
        if let Some(value) = object.pointer_mut(&pointer).filter(|value| !is_masked(value)) {
            mask_value(value, earlier.and_then(|earlier| earlier.pointer(&pointer)));
        }
    }
}

fn is_masked(value: &Value) -> bool {
    matches!(value.text().strip_prefix(MASKED), Some("" | " (changed)"))
}

fn mask_value(value: &mut Value, earlier: Option<&Value>) {
    let is_changed = earlier.is_some_and(|earlier| earlier != value);
    *value = if is_changed { format!("{MASKED} (changed)").into() } else { MASKED.into() };
}
