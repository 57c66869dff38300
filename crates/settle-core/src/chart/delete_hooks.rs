//! Reads the Secret in which Settle stored a chart's delete hooks before it wrote release records.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, Json, Location, Object, ObjectId, Result};

/// The `type` of the Secret.
const SECRET_TYPE: &str = "kubesettle.dev/delete-hooks";
/// The key of the Secret's data under which the hooks are stored.
const DATA_KEY: &str = "hooks.json";
/// The only version of the stored hooks.
const FORMAT: u64 = 1;

/// A chart's pre-delete and post-delete hooks, as they are stored in the Secret.
#[derive(Deserialize)]
pub struct DeleteHooks {
    objects: Vec<Value>,
}

impl DeleteHooks {
    /// The annotation that the Secret gets once the pre-delete hooks have run.
    pub const BEGUN: &str = "kubesettle.dev/deletion-begun";

    /// Returns the ID of an addon's Secret.
    pub fn secret_id(addon: &str, namespace: &str) -> ObjectId {
        ObjectId::new("", "Secret", namespace, &format!("settle-hooks-{addon}"))
    }

    /// Returns the manifest from which the live `secret` was applied.
    pub fn manifest_of(secret: &Value) -> Object {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret.name(), "namespace": secret.namespace()},
            "type": SECRET_TYPE,
            "data": secret["data"],
        });
        Object::new(body, location(secret))
    }

    /// Returns the hooks that `secret` holds, or `None` if it is any other object.
    pub fn read(secret: &Value) -> Result<Option<Vec<Object>>> {
        if secret["kind"] != "Secret" || secret["type"] != SECRET_TYPE {
            return Ok(None);
        }
        let id = ObjectId::of(secret);
        let bytes = BASE64_STANDARD.decode(secret["data"][DATA_KEY].text()).unwrap_or_default();
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        crate::refuse_newer(&id, &stored["format"], FORMAT)?;
        let hooks = Self::deserialize(stored).map_err(|_| {
            Error::failed(format!("cannot read the delete hooks in {id}: they are damaged"))
                .hint("delete that Secret to go on without them")
        })?;
        Ok(Some(hooks.objects.into_iter().map(|body| Object::new(body, location(secret))).collect()))
    }
}

fn location(secret: &Value) -> Location {
    Location { file: ObjectId::of(secret).short().into(), line: 1 }
}
