//! Which hooks run, and what becomes of them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Release;
use crate::{
    Error, Json, Location, Object, ObjectId, Result,
    hook::{Hook, HookPhase},
    verdict::{self, Context, Rules, State},
};

const EVENTS: &str = "helm.sh/hook";
const POLICIES: &str = "helm.sh/hook-delete-policy";
/// Names the occasion that a hook was made for.
const OCCASION: &str = "kubesettle.dev/hook-run";
const RECORD_TYPE: &str = "kubesettle.dev/delete-hooks";
const RECORD_KEY: &str = "hooks.json";
const FORMAT: u64 = 1;

pub(super) fn is_hook(body: &Value) -> bool {
    body.annotation(EVENTS).is_some()
}

fn lists(body: &Value, annotation: &str, word: &str) -> bool {
    body.annotation(annotation)
        .unwrap_or_default()
        .split(',')
        .any(|entry| entry.trim().eq_ignore_ascii_case(word))
}

fn runs(object: &Object) -> bool {
    matches!(object.id.kind.pair(), crate::kinds::JOB | crate::kinds::POD)
}

fn for_occasion(object: &Object, phase: HookPhase, occasion: &str) -> Object {
    let (mut hook, body) = (object.clone(), &object.body);
    hook.body["metadata"]["annotations"][OCCASION] = occasion.into();
    hook.hook = Some(Hook {
        phase,
        weight: body
            .annotation("helm.sh/hook-weight")
            .and_then(|weight| weight.trim().parse().ok())
            .unwrap_or(0),
        goes_on_success: lists(body, POLICIES, "hook-succeeded"),
        goes_on_failure: lists(body, POLICIES, "hook-failed"),
        is_also_ordinary: false,
    });
    hook
}

/// The objects to apply, with the hooks for `due` among them, and the hooks to keep for a deletion.
pub fn arrange(objects: Vec<Object>, due: Option<&Release>, post: HookPhase) -> (Vec<Object>, Vec<Value>) {
    let (hooks, mut objects): (Vec<Object>, Vec<Object>) =
        objects.into_iter().partition(|object| is_hook(&object.body));
    let on_delete = hooks
        .iter()
        .filter(|hook| ["pre-delete", "post-delete"].iter().any(|event| lists(&hook.body, EVENTS, event)));
    let on_delete = on_delete.map(|hook| hook.body.clone()).collect();
    let Some(Release { digest, is_upgrade }) = due else { return (objects, on_delete) };

    let verb = if *is_upgrade { "upgrade" } else { "install" };
    for (prefix, phase) in [("pre", HookPhase::Pre), ("post", post)] {
        for hook in hooks.iter().filter(|hook| lists(&hook.body, EVENTS, &format!("{prefix}-{verb}"))) {
            let mut hook = for_occasion(hook, phase, &format!("{verb}-{digest}"));
            match objects.iter_mut().find(|object| object.id == hook.id) {
                None => objects.push(hook),
                // It is to run twice.
                Some(first) if first.hook.is_some() && runs(first) => {
                    hook.id.name = format!("{}-post", hook.id.name.chars().take(58).collect::<String>());
                    hook.body["metadata"]["name"] = hook.id.name.as_str().into();
                    objects.push(hook);
                }
                Some(ordinary @ Object { hook: None, .. }) if phase == HookPhase::Pre => {
                    ordinary.hook = hook.hook.map(|hook| Hook {
                        goes_on_success: false,
                        goes_on_failure: false,
                        is_also_ordinary: true,
                        ..hook
                    });
                }
                Some(_) => {}
            }
        }
    }
    (objects, on_delete)
}

/// Whether `live` is a hook of an earlier occasion, or one that failed, and is to be made anew.
pub fn must_run_again(body: &Value, live: &Value) -> bool {
    let Some(occasion) = body.annotation(OCCASION) else { return false };
    let can_run = matches!(live["kind"].text(), "Job" | "Pod");
    let is_replaced =
        can_run || body.annotation(POLICIES).is_none() || lists(body, POLICIES, "before-hook-creation");
    // Helm deletes these too, with all that is in them.
    let holds_data = matches!(
        live["kind"].text(),
        "CustomResourceDefinition" | "Namespace" | "PersistentVolumeClaim" | "PersistentVolume"
    );
    (is_replaced && !holds_data && live.annotation(OCCASION) != Some(occasion))
        || (can_run && verdict::evaluate(live, &Context::default(), &Rules::default()).state == State::Failed)
}

/// A chart's delete hooks. They are kept in a Secret, since they are needed when the chart has left the file.
#[derive(Serialize, Deserialize)]
pub struct DeleteHooks {
    format: u64,
    objects: Vec<Value>,
}

impl DeleteHooks {
    /// Set on the record once the pre-delete hooks have run.
    pub const BEGUN: &str = "kubesettle.dev/deletion-begun";

    pub fn record_id(addon: &str, namespace: &str) -> ObjectId {
        ObjectId::new("", "Secret", namespace, &format!("settle-hooks-{addon}"))
    }

    /// `earlier` is kept if the release has not changed, since hooks may hold random values.
    pub fn record(id: &ObjectId, objects: Vec<Value>, earlier: Option<&Value>) -> Value {
        let data = earlier.map_or_else(|| json!({RECORD_KEY: BASE64_STANDARD.encode(json!(Self { format: FORMAT, objects }).to_string())}), |record| record["data"].clone());
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": id.name, "namespace": id.namespace}, "type": RECORD_TYPE, "data": data})
    }

    /// `None` if this is no such record.
    pub fn of(record: &Value) -> Result<Option<Self>> {
        if record["kind"] != "Secret" || record["type"] != RECORD_TYPE {
            return Ok(None);
        }
        let stored: Value = serde_json::from_slice(
            &BASE64_STANDARD.decode(record["data"][RECORD_KEY].text()).unwrap_or_default(),
        )
        .unwrap_or_default();
        let refuse = |why: &str| {
            Error::failed(format!("cannot read the delete hooks in {}: {why}", ObjectId::of(record)))
        };
        crate::refuse_newer(ObjectId::of(record), &stored["format"], FORMAT)?;
        Self::deserialize(stored)
            .map(Some)
            .map_err(|_| refuse("they are damaged").hint("delete that Secret to go on without them"))
    }

    /// The hooks for `pre-delete` or `post-delete`.
    pub fn objects(&self, event: &str, record: &Value) -> Result<Vec<Object>> {
        let location = Location { file: ObjectId::of(record).short().into(), line: 1 };
        let objects = self
            .objects
            .iter()
            .filter(|body| lists(body, EVENTS, event))
            .map(|body| Object::new(body.clone(), location.clone()));
        objects
            .map(|object| {
                crate::manifest::check(&object)
                    .map(|()| for_occasion(&object, HookPhase::Pre, &format!("{event}-{}", record.uid())))
            })
            .collect()
    }
}
