//! Stores a chart's delete hooks in the cluster, since they are needed after the chart has left the cluster file.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::hooks::{is_hook_for, to_hook};
use crate::{Error, Json, Location, Object, ObjectId, Result, hook::HookPhase, manifest};

/// The `type` of the Secret that stores delete hooks.
const RECORD_TYPE: &str = "kubesettle.dev/delete-hooks";

/// The key of the Secret's data under which the hooks are stored.
const RECORD_KEY: &str = "hooks.json";

/// The version of the stored hooks that this release writes.
const FORMAT: u64 = 1;

/// A chart's pre-delete and post-delete hooks, as they are stored in a Secret.
#[derive(Serialize, Deserialize)]
pub struct DeleteHooks {
    format: u64,
    objects: Vec<Value>,
}

impl DeleteHooks {
    /// The annotation that the Secret gets once the pre-delete hooks have run.
    pub const BEGUN: &str = "kubesettle.dev/deletion-begun";

    /// Returns the ID of the Secret that stores an addon's delete hooks.
    pub fn record_id(addon: &str, namespace: &str) -> ObjectId {
        ObjectId::new("", "Secret", namespace, &format!("settle-hooks-{addon}"))
    }

    /// Returns the Secret that stores these hooks. If the release has not changed, pass the `earlier` Secret:
    /// its data is kept, since hooks may hold random values that would differ on every run.
    pub fn record(id: &ObjectId, objects: Vec<Value>, earlier: Option<&Value>) -> Value {
        let data = match earlier {
            Some(record) => record["data"].clone(),
            None => {
                let hooks = json!(Self { format: FORMAT, objects });
                json!({RECORD_KEY: BASE64_STANDARD.encode(hooks.to_string())})
            }
        };
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": id.name, "namespace": id.namespace},
            "type": RECORD_TYPE,
            "data": data,
        })
    }

    /// Reads the hooks from their Secret. Returns `None` if `record` is any other object.
    pub fn of(record: &Value) -> Result<Option<Self>> {
        if record["kind"] != "Secret" || record["type"] != RECORD_TYPE {
            return Ok(None);
        }
        let id = ObjectId::of(record);
        let bytes = BASE64_STANDARD.decode(record["data"][RECORD_KEY].text()).unwrap_or_default();
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        crate::refuse_newer(&id, &stored["format"], FORMAT)?;
        let hooks = Self::deserialize(stored).map_err(|_| {
            Error::failed(format!("cannot read the delete hooks in {id}: they are damaged"))
                .hint("delete that Secret to go on without them")
        })?;
        Ok(Some(hooks))
    }

    /// Returns the hooks for the event `pre-delete` or `post-delete`, ready to apply. `record` is the Secret
    /// that they came from.
    pub fn objects(&self, event: &str, record: &Value) -> Result<Vec<Object>> {
        let location = Location { file: ObjectId::of(record).short().into(), line: 1 };
        let run = format!("{event}-{}", record.uid());
        let mut hooks = Vec::new();
        for body in self.objects.iter().filter(|body| is_hook_for(body, event)) {
            let object = Object::new(body.clone(), location.clone());
            manifest::check(&object)?;
            hooks.push(to_hook(&object, HookPhase::Pre, &run));
        }
        Ok(hooks)
    }
}
