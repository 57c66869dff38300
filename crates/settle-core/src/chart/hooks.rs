//! Selects the Helm hooks that are due, and decides when one must run again.

use serde_json::Value;

use super::release::Release;
use crate::{
    Json, Object,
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

pub(super) fn is_hook(body: &Value) -> bool {
    body.annotation(HOOK_ANNOTATION).is_some()
}

/// Returns true if `word` is among the comma-separated entries of an annotation, in any case.
fn annotation_lists(body: &Value, annotation: &str, word: &str) -> bool {
    body.annotation(annotation)
        .unwrap_or_default()
        .split(',')
        .any(|entry| entry.trim().eq_ignore_ascii_case(word))
}

fn is_job_or_pod(object: &Object) -> bool {
    matches!(object.id.kind.pair(), kinds::JOB | kinds::POD)
}

/// Returns true if `body` is a hook for this event, such as `pre-install`.
pub(super) fn is_hook_for(body: &Value, event: &str) -> bool {
    annotation_lists(body, HOOK_ANNOTATION, event)
}

/// Returns a copy of `object` that is marked as a hook in this phase, and annotated with the `run` that it is for.
pub(super) fn to_hook(object: &Object, phase: HookPhase, run: &str) -> Object {
    let body = &object.body;
    let weight = body.annotation("helm.sh/hook-weight").and_then(|weight| weight.trim().parse().ok());
    let mut hook = object.clone();
    hook.body["metadata"]["annotations"][RUN_ANNOTATION] = run.into();
    hook.hook = Some(Hook {
        phase,
        weight: weight.unwrap_or(0),
        is_deleted_on_success: annotation_lists(body, DELETE_POLICY_ANNOTATION, "hook-succeeded"),
        is_deleted_on_failure: annotation_lists(body, DELETE_POLICY_ANNOTATION, "hook-failed"),
        is_also_ordinary: false,
    });
    hook
}

/// Separates a chart's hooks from its other objects.
///
/// It returns the objects to apply, and the delete hooks to store for later. If a release is `due`, the
/// objects include its install or upgrade hooks, with the post hooks in the phase `post`.
pub fn arrange(objects: Vec<Object>, due: Option<&Release>, post: HookPhase) -> (Vec<Object>, Vec<Value>) {
    let (hooks, mut objects): (Vec<Object>, Vec<Object>) =
        objects.into_iter().partition(|object| is_hook(&object.body));
    let delete_hooks = hooks
        .iter()
        .filter(|hook| is_hook_for(&hook.body, "pre-delete") || is_hook_for(&hook.body, "post-delete"))
        .map(|hook| hook.body.clone())
        .collect();
    let Some(Release { digest, is_upgrade }) = due else { return (objects, delete_hooks) };

    let verb = if *is_upgrade { "upgrade" } else { "install" };
    for (prefix, phase) in [("pre", HookPhase::Pre), ("post", post)] {
        for hook in hooks.iter().filter(|hook| is_hook_for(&hook.body, &format!("{prefix}-{verb}"))) {
            let mut hook = to_hook(hook, phase, &format!("{verb}-{digest}"));
            match objects.iter_mut().find(|object| object.id == hook.id) {
                None => objects.push(hook),
                // It is both a pre and a post hook. Its second run needs another name, of at most 63 characters.
                Some(first) if first.hook.is_some() && is_job_or_pod(first) => {
                    hook.id.name = format!("{}-post", hook.id.name.chars().take(58).collect::<String>());
                    hook.body["metadata"]["name"] = hook.id.name.as_str().into();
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
    (objects, delete_hooks)
}

/// Returns true if the hook `live` must be deleted and created again, because it has failed or is left from
/// an earlier release.
pub fn must_run_again(body: &Value, live: &Value) -> bool {
    let Some(run) = body.annotation(RUN_ANNOTATION) else { return false };
    let can_run = matches!(live["kind"].text(), "Job" | "Pod");
    let is_replaced = can_run
        || body.annotation(DELETE_POLICY_ANNOTATION).is_none()
        || annotation_lists(body, DELETE_POLICY_ANNOTATION, "before-hook-creation");
    // Helm would replace these too, but all that is in them would be lost.
    let holds_data = matches!(
        live["kind"].text(),
        "CustomResourceDefinition" | "Namespace" | "PersistentVolumeClaim" | "PersistentVolume"
    );
    (is_replaced && !holds_data && live.annotation(RUN_ANNOTATION) != Some(run))
        || (can_run && verdict::evaluate(live, &Context::default(), &Rules::default()).state == State::Failed)
}
