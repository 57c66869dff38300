//! Fields that a manifest sets, and that are yet someone else's to decide.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::WritePolicy;
use crate::{Json, desired, ownership};

/// Paths with commas between, such as `spec.replicas` or `/data/last.run`. `*` is any key or item.
pub const IGNORE_ANNOTATION: &str = "kubesettle.dev/ignore-fields";
/// Managers whose changes are a person's, and so are drift.
const BY_HAND: [&str; 6] = ["kubectl", "helm", "k9s", "curl", "Mozilla", "before-first-apply"];

pub(super) struct Left {
    pub(super) pointer: String,
    to: String,
}

impl Left {
    /// Whether a difference at `pointer` comes down to this field.
    pub(super) fn covers(&self, pointer: &str, body: &Value, live: &Value) -> bool {
        let is_under = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let is_equal = || {
            body.pointer(pointer)
                .zip(live_value(pointer, body, live))
                .is_some_and(|(ours, now)| ownership::resembles(ours, now))
        };
        is_under(pointer, &self.pointer) || (is_under(&self.pointer, pointer) && is_equal())
    }
}

pub(super) fn describe(left: &[Left]) -> String {
    left.first().map(|Left { pointer, to }| format!("leaves {} to {to}", path(pointer))).unwrap_or_default()
}

/// Makes `body` agree with `live` about those fields, and returns them.
pub(super) fn leave_to_others(
    body: &mut Value,
    live: &Value,
    policy: &WritePolicy,
    is_as_applied: bool,
) -> Vec<Left> {
    let mut left: Vec<Left> = Vec::new();
    let mut leave = |pointers: Vec<String>, to: &str| {
        left.extend(pointers.into_iter().map(|pointer| Left { pointer, to: to.into() }))
    };
    leave(ignored(body, body), "others, as asked");
    if policy.is_autoscaled {
        leave(expand("spec.replicas", body), "its autoscaler");
        // A count that leaves the manifest while it is still ours would fall back to one.
        if body["spec"].is_object() && body["spec"]["replicas"].is_null() {
            body["spec"]["replicas"] = live["spec"]["replicas"].clone();
            if ownership::lost(body, live).iter().any(|pointer| pointer == "/spec/replicas") {
                leave(expand("spec.replicas", body), "its autoscaler");
            }
        }
    }
    let lost = ownership::lost(body, live);
    for pointer in
        ["webhooks.*.clientConfig.caBundle", "spec.caBundle", "spec.conversion.webhook.clientConfig.caBundle"]
            .iter()
            .flat_map(|pattern| expand(pattern, body))
    {
        let is_certificate = |bundle: Option<&Value>| {
            bundle
                .and_then(|bundle| BASE64_STANDARD.decode(bundle.text()).ok())
                .is_some_and(|pem| pem.windows(10).any(|word| word == b"-----BEGIN"))
        };
        if !is_certificate(body.pointer(&pointer)) && is_certificate(live_value(&pointer, body, live)) {
            leave(vec![pointer], "whatever injects it");
        }
    }
    for pointer in &lost {
        let Some(manager) = ownership::other_manager(pointer, body, live) else { continue };
        let is_placeholder = desired::is_secret(body)
            && pointer.starts_with("/data/")
            && body.pointer(pointer).is_some_and(|value| value == "");
        // After a change to the manifest, there is no telling whether it was this field that changed.
        let is_controllers = policy.has_controller
            && is_as_applied
            && !desired::is_secret(body)
            && !BY_HAND.iter().any(|tool| manager.starts_with(tool));
        let is_injectors =
            is_as_applied && pointer == "/imagePullSecrets" && manager.starts_with(ownership::FIELD_MANAGER);
        if is_placeholder || is_controllers || is_injectors {
            leave(vec![pointer.clone()], manager);
        }
    }

    for Left { pointer, .. } in &left {
        let now = live_value(pointer, body, live).cloned();
        let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
        let key = ownership::steps(&format!("/{key}")).next().unwrap_or_default();
        // Leaving out a field that we own would remove it.
        match (body.pointer_mut(parent), now) {
            (Some(Value::Object(fields)), now) if now.is_none() || lost.contains(pointer) => {
                drop(fields.remove(&key))
            }
            (_, Some(now)) => body.pointer_mut(pointer).into_iter().for_each(|ours| ours.clone_from(&now)),
            _ => {}
        }
    }
    left
}

/// The fields of `object` that the annotation on `body` names.
pub(super) fn ignored(body: &Value, object: &Value) -> Vec<String> {
    body.annotation(IGNORE_ANNOTATION)
        .unwrap_or_default()
        .split(',')
        .flat_map(|pattern| expand(pattern.trim(), object))
        .collect()
}

pub fn names_any_field(pattern: &str, body: &Value) -> bool {
    !expand(pattern, body).is_empty()
}

/// The pointers to the fields of `body` that a path names.
fn expand(pattern: &str, body: &Value) -> Vec<String> {
    let steps: Vec<String> = match pattern.starts_with('/') {
        true => ownership::steps(pattern).collect(),
        false => pattern.split(['.', '[', ']']).filter(|step| !step.is_empty()).map(Into::into).collect(),
    };
    let is_identity = matches!(
        steps.iter().map(String::as_str).collect::<Vec<_>>()[..],
        [] | ["apiVersion" | "kind" | "metadata" | "*"] | ["metadata", "name" | "namespace"]
    );
    let mut found = if is_identity { Vec::new() } else { vec![(String::new(), body)] };
    for step in &steps {
        let children = |(pointer, value): (String, &Value)| -> Vec<String> {
            let keys = value
                .fields()
                .map(|(key, _)| key.clone())
                .chain((0..value.items().len()).map(|index| index.to_string()));
            keys.filter(|key| step == "*" || key == step)
                .map(|key| format!("{pointer}/{}", ownership::escape(&key)))
                .collect()
        };
        found = found
            .into_iter()
            .flat_map(children)
            .filter_map(|pointer| Some((pointer.clone(), body.pointer(&pointer)?)))
            .collect();
    }
    // Our own labels and annotations are never anyone else's, so their maps are left key by key.
    let split = |(pointer, value): (String, &Value)| match pointer.as_str() {
        "/metadata/labels" | "/metadata/annotations" => {
            value.fields().map(|(key, _)| format!("{pointer}/{}", ownership::escape(key))).collect()
        }
        _ => vec![pointer],
    };
    found
        .into_iter()
        .flat_map(split)
        .filter(|pointer| {
            !["/kubesettle.dev~1", "/applyset.kubernetes.io~1"].iter().any(|ours| pointer.contains(ours))
        })
        .collect()
}

/// The live counterpart of the field of `body` at `pointer`. Items are matched by name where they have one.
pub(crate) fn live_value<'a>(pointer: &str, mut body: &Value, mut live: &'a Value) -> Option<&'a Value> {
    for step in ownership::steps(pointer) {
        (body, live) = match (body, step.parse::<usize>()) {
            (Value::Array(items), Ok(index)) => match items.get(index)? {
                item if item["name"].is_string() => {
                    (item, live.items().iter().find(|other| other["name"] == item["name"])?)
                }
                item => (item, live.get(index)?),
            },
            _ => (&body[&step], live.get(&step)?),
        };
    }
    Some(live)
}

/// A pointer as people write it: `spec.containers[0].image`.
pub(super) fn path(pointer: &str) -> String {
    let shown =
        |step: String| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    ownership::steps(pointer).map(shown).collect::<String>().trim_start_matches('.').into()
}
