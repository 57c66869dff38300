//! Turns what Helm renders into objects that can be applied.
//!
//! Hooks run when a chart's inputs change, as they would on a `helm upgrade`. The inventory remembers a
//! digest of those inputs as the [`Release`].

mod delete_hooks;
mod hooks;
mod release;
pub mod volatile;

use serde_json::Value;

pub use self::{
    delete_hooks::DeleteHooks,
    hooks::{arrange, must_run_again},
    release::Release,
};
pub use crate::hook::{Hook, HookPhase};
use crate::{GroupKind, Json, Object, ObjectId, Result, event::Reporter, kinds, manifest};

/// Decodes the output of `helm template`. Each object's location is its template, with a line of the rendered text.
pub fn decode(output: &str, reporter: &Reporter) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for part in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (template, text) = part.split_once('\n').unwrap_or((part, ""));
        objects.extend(manifest::read(template, text.as_bytes(), None, reporter)?);
    }
    // A hook with `generateName` gets a fixed name. One is enough, since each run of a hook replaces the last.
    for object in &mut objects {
        if object.id.name.is_empty()
            && hooks::is_hook(&object.body)
            && let Some(metadata) = object.body["metadata"].as_object_mut()
            && let Some(Value::String(prefix)) = metadata.remove("generateName")
        {
            object.body["metadata"]["name"] = format!("{prefix}hook").into();
            object.id = ObjectId::of(&object.body);
        }
    }
    Ok(objects)
}

/// Returns the two entries that `.Capabilities.APIVersions` has for a kind, such as `apps/v1/Deployment` and
/// `apps/v1`.
pub fn capabilities(GroupKind { group, kind }: &GroupKind, version: &str) -> [String; 2] {
    let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
    [format!("{api_version}/{kind}"), api_version]
}

/// Returns the entries of `.Capabilities.APIVersions` that the CRDs among these objects will add.
pub fn capabilities_defined(objects: &[Object]) -> impl Iterator<Item = String> {
    objects.iter().filter(|object| object.id.kind.pair() == kinds::CRD).flat_map(|crd| {
        let served = crd.body["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
        served.flat_map(|version| capabilities(&kinds::defined_by(&crd.body), version["name"].text()))
    })
}

#[cfg(test)]
mod tests;
