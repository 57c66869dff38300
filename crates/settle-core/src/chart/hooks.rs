//! Selects the Helm hooks that are due, and decides when one must run again.

use serde_json::{Value, json};

use super::operation::Operation;
use crate::{
    Json, Object,
    event::Reporter,
    hook::{Hook, HookPhase},
    kinds,
    verdict::{self, Context, Rules, State},
};

/// The annotation that makes an object a hook, and lists its events, such as `pre-install`.
const HOOK_ANNOTATION: &str = "helm.sh/hook";
/// The annotation that lists when Helm deletes a hook.
const DELETE_POLICY_ANNOTATION: &str = "helm.sh/hook-delete-policy";
/// The annotation that says which install, upgrade or deletion a hook was created for.
const RUN_ANNOTATION: &str = "kubesettle.dev/hook-run";

/// Returns true if `body` is a hook for any event.
pub fn is_hook(body: &Value) -> bool {
    body.annotation(HOOK_ANNOTATION).is_some()
}

/// Returns the comma-separated entries of an annotation, in lower case.
fn entries(body: &Value, annotation: &str) -> impl Iterator<Item = String> {
    let list = body.annotation(annotation).unwrap_or_default();
    list.split(',').map(|entry| entry.trim().to_lowercase()).filter(|entry| !entry.is_empty())
}

fn annotation_lists(body: &Value, annotation: &str, word: &str) -> bool {
    entries(body, annotation).any(|entry| entry == word)
}

pub(super) fn is_upgrade_hook(body: &Value) -> bool {
    events(body).any(|event| event.ends_with("-upgrade"))
}

pub(super) fn is_job_or_pod(object: &Object) -> bool {
    matches!(object.id.kind.pair(), kinds::JOB | kinds::POD)
}

/// Returns true if `body` is a hook for this event, such as `pre-install`.
fn is_hook_for(body: &Value, event: &str) -> bool {
    events(body).any(|listed| listed == event)
}

/// Returns the events of a hook. `test-success` is an old name for `test`.
fn events(body: &Value) -> impl Iterator<Item = String> {
    entries(body, HOOK_ANNOTATION).map(|event| event.replace("test-success", "test"))
}

fn weight(body: &Value) -> i64 {
    body.annotation("helm.sh/hook-weight").and_then(|weight| weight.trim().parse().ok()).unwrap_or(0)
}

/// Returns a hook's entry in a release record. `text` is its YAML.
pub(super) fn describe_for_helm(hook: &Object, text: &str) -> Value {
    let body = &hook.body;
    json!({
        "name": hook.id.name,
        "kind": hook.id.kind.kind,
        "path": hook.location.file,
        "manifest": text,
        "events": Vec::from_iter(events(body)),
        "weight": weight(body),
        "delete_policies": Vec::from_iter(entries(body, DELETE_POLICY_ANNOTATION)),
        "output_log_policies": Vec::from_iter(entries(body, "helm.sh/hook-output-log-policy")),
        "last_run": {"phase": ""},
    })
}

/// Returns those of `objects` that are hooks for this event, each marked with its phase and with the `run` that it is for.
pub fn hooks_for(objects: &[Object], event: &str, phase: HookPhase, run: &str) -> Vec<Object> {
    let to_hook = |object: &Object| {
        let body = &object.body;
        let mut hook = object.clone();
        hook.body["metadata"]["annotations"][RUN_ANNOTATION] = run.into();
        hook.hook = Some(Hook {
            event: event.into(),
            phase,
            weight: weight(body),
            is_deleted_on_success: annotation_lists(body, DELETE_POLICY_ANNOTATION, "hook-succeeded"),
            is_deleted_on_failure: annotation_lists(body, DELETE_POLICY_ANNOTATION, "hook-failed"),
            is_also_ordinary: false,
        });
        hook
    };
    objects.iter().filter(|object| is_hook_for(&object.body, event)).map(to_hook).collect()
}

/// Says which of a chart's hooks are to run.
pub struct DueHooks {
    pub operation: Operation,
    /// Tells this operation from any other. A hook that has already succeeded for it does not run again.
    pub run: String,
}

/// Returns the objects to apply. Of the chart's hooks, these are the ones that are `due`, with the post hooks in the phase
/// `post`.
pub fn arrange(
    objects: Vec<Object>,
    due: Option<&DueHooks>,
    post: HookPhase,
    reporter: &Reporter,
) -> Vec<Object> {
    let (hooks, mut objects): (Vec<Object>, Vec<Object>) =
        objects.into_iter().partition(|object| is_hook(&object.body));
    let Some(DueHooks { operation, run }) = due else { return objects };

    let verb = match operation {
        Operation::Install => "install",
        Operation::Upgrade => "upgrade",
        Operation::Rollback { .. } => "rollback",
    };
    for (prefix, phase) in [("pre", HookPhase::Pre), ("post", post)] {
        for mut hook in hooks_for(&hooks, &format!("{prefix}-{verb}"), phase, &format!("{verb}-{run}")) {
            let namesake = objects.iter_mut().find(|object| object.id == hook.id);
            if namesake.as_ref().is_some_and(|other| !is_job_or_pod(other) && !has_same_content(other, &hook))
            {
                reporter.warn(format!(
                    "{}: the {prefix}-{verb} hook {} is left out, since the chart has another object of that name",
                    hook.location,
                    hook.id.short()
                ));
            }
            match namesake {
                None => objects.push(hook),
                // It is both a pre and a post hook. Its second run needs another name, of at most 63 characters,
                // and is deleted afterwards.
                Some(first) if first.hook.is_some() && is_job_or_pod(first) => {
                    hook.id.name = format!("{}-post", hook.id.name.chars().take(58).collect::<String>());
                    hook.body["metadata"]["name"] = hook.id.name.as_str().into();
                    hook.hook = hook.hook.map(|hook| Hook { is_deleted_on_success: true, ..hook });
                    objects.push(hook);
                }
                // The chart also has it as an ordinary object, which is then applied early and never deleted.
                Some(ordinary @ Object { hook: None, .. }) if phase == HookPhase::Pre => {
                    ordinary.hook = hook.hook.map(|hook| Hook {
                        is_deleted_on_success: false,
                        is_deleted_on_failure: false,
                        is_also_ordinary: true,
                        ..hook
                    });
                }
                Some(_) => {}
            }
        }
    }
    objects
}

fn has_same_content(one: &Object, other: &Object) -> bool {
    let [one, other] = [one, other].map(|object| object.body.fields().filter(|(key, _)| *key != "metadata"));
    one.eq(other)
}

/// Returns true if the hook `live` was created for the same run that `body` is for.
fn is_same_run(body: &Value, live: &Value) -> bool {
    live.annotation(RUN_ANNOTATION) == body.annotation(RUN_ANNOTATION)
}

/// Returns true if the hook `live` must be deleted and created again, because it has failed or is left from
/// an earlier release.
pub fn must_run_again(body: &Value, live: &Value) -> bool {
    if body.annotation(RUN_ANNOTATION).is_none() {
        return false;
    }
    let can_run = matches!(live["kind"].text(), "Job" | "Pod");
    let is_replaced = can_run
        || body.annotation(DELETE_POLICY_ANNOTATION).is_none()
        || annotation_lists(body, DELETE_POLICY_ANNOTATION, "before-hook-creation");
    // Helm would replace these too, but all that is in them would be lost.
    let holds_data = matches!(
        live["kind"].text(),
        "CustomResourceDefinition" | "Namespace" | "PersistentVolumeClaim" | "PersistentVolume"
    );
    (is_replaced && !holds_data && !is_same_run(body, live))
        || (can_run && verdict::evaluate(live, &Context::default(), &Rules::default()).state == State::Failed)
}
