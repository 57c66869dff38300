//! The difference between two states of an object, as a person wants to read it.

use serde_json::Value;
use settle_core::{
    Json,
    mask::{MASKED, Mask},
    pod_spec,
};
use similar::TextDiff;

/// Settle's own records, and a copy of the manifest that can hold a Secret's values.
const RECORDS: [&str; 6] = [
    "applyset.kubernetes.io/part-of",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubesettle.dev/applied",
    "kubesettle.dev/config",
    "kubesettle.dev/config-digest",
    "kubesettle.dev/managed",
];
const CONTEXT: usize = 3;
/// A new CRD can have thousands of lines, and all of them are in its manifest.
const MAX_CREATION: usize = 40;

pub(super) fn unified(before: Option<&Value>, after: &Value) -> String {
    let (mut old, mut new) = (before.map(tidy), tidy(after));
    if new["kind"] == "Secret" {
        mask(old.as_mut(), &mut new);
    }
    let yaml = |object: &Value| serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"));
    let Some(old) = old else {
        let text = yaml(&new);
        let more = text
            .lines()
            .count()
            .checked_sub(MAX_CREATION + 1)
            .map(|more| format!("@@ and {} more lines @@\n", more + 1));
        return text.lines().take(MAX_CREATION).map(|line| format!("+{line}\n")).chain(more).collect();
    };
    TextDiff::from_lines(&yaml(&old), &yaml(&new)).unified_diff().context_radius(CONTEXT).to_string()
}

fn tidy(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, &["status"]);
    for holder in ["", pod_spec::template_pointer(&object).unwrap_or_default()] {
        let Some(metadata) = object.pointer_mut(&format!("{holder}/metadata")) else { continue };
        remove(metadata, &settle_core::desired::SERVER_METADATA);
        for map in ["labels", "annotations"] {
            metadata.get_mut(map).into_iter().for_each(|map| remove(map, &RECORDS));
            if metadata[map].fields().next().is_none() {
                remove(metadata, &[map]);
            }
        }
        if metadata["namespace"] == "" {
            remove(metadata, &["namespace"]);
        }
    }
    object
}

fn remove(map: &mut Value, keys: &[&str]) {
    map.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| !keys.contains(&key.as_str())));
}

/// Leaves only which keys there are, and which of them change. Annotations may repeat the values.
fn mask(old: Option<&mut Value>, new: &mut Value) {
    let (mut mask, earlier) =
        (Mask::default(), old.as_deref().map(|old| old["data"].clone()).unwrap_or_default());
    old.as_deref().into_iter().chain([&*new]).for_each(|secret| mask.add(secret));
    for (secret, earlier) in old.map(|old| (old, &Value::Null)).into_iter().chain([(new, &earlier)]) {
        secret
            .get_mut("metadata")
            .and_then(|metadata| metadata.get_mut("annotations"))
            .into_iter()
            .for_each(|annotations| mask.json(annotations));
        // A misspelt `stringData` holds secrets too.
        let known = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"];
        let others = secret
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(field, _)| !known.contains(&field.as_str()));
        others.for_each(|(_, value)| *value = MASKED.into());
        for field in ["data", "stringData"] {
            for (key, value) in secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
                let is_changed = earlier.get(key).is_some_and(|earlier| earlier != value);
                *value = if is_changed { format!("{MASKED} (changed)") } else { MASKED.into() }.into();
            }
        }
    }
}

/// A guess at what applying `body` would make of `live`, for when the server will not say.
pub(super) fn overlay(live: Option<&Value>, body: &Value) -> Value {
    match (live, body) {
        (Some(Value::Object(fields)), Value::Object(changes)) => {
            let changed = changes.iter().map(|(key, value)| (key.clone(), overlay(fields.get(key), value)));
            fields.clone().into_iter().chain(changed).collect()
        }
        (Some(Value::Array(items)), Value::Array(changes)) => {
            let counterpart =
                |index: usize, item: &Value| items.get(index).filter(|other| other["name"] == item["name"]);
            changes.iter().enumerate().map(|(index, item)| overlay(counterpart(index, item), item)).collect()
        }
        _ => body.clone(),
    }
}
