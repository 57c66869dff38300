//! What Helm renders, made fit to apply.
//!
//! Hooks run when a chart's inputs change, as they would at a `helm upgrade`. The inventory remembers a
//! digest of those inputs as the [`Release`].

mod hooks;
pub mod volatile;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::hooks::{DeleteHooks, arrange, must_run_again};
pub use crate::hook::{Hook, HookPhase};
use crate::{GroupKind, Json, Object, ObjectId, Result, event::Reporter, kinds, manifest};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub digest: String,
    /// It was rendered with `.Release.IsUpgrade`, and must be again to come out the same.
    pub is_upgrade: bool,
}

impl Release {
    /// The release for these inputs, and whether its hooks are due. `is_helms` says that Helm has installed it.
    pub fn next(earlier: Option<&Self>, digest: &str, is_helms: bool) -> (Self, bool) {
        match earlier {
            Some(earlier) if earlier.digest == digest => (earlier.clone(), false),
            _ => (Self { digest: digest.into(), is_upgrade: earlier.is_some() || is_helms }, true),
        }
    }
}

/// The output of `helm template`. Each object is placed in its template, at a line of the rendered text.
pub fn decode(output: &str, reporter: &Reporter) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for part in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (template, text) = part.split_once('\n').unwrap_or((part, ""));
        objects.extend(manifest::read(template, text.as_bytes(), None, reporter)?);
    }
    // Each run of a hook replaces the last, so one name will do.
    for object in
        objects.iter_mut().filter(|object| object.id.name.is_empty() && hooks::is_hook(&object.body))
    {
        if let Some(Value::String(prefix)) =
            object.body["metadata"].as_object_mut().and_then(|metadata| metadata.remove("generateName"))
        {
            object.body["metadata"]["name"] = format!("{prefix}hook").into();
            object.id = ObjectId::of(&object.body);
        }
    }
    Ok(objects)
}

/// What `.Capabilities.APIVersions` has for a kind.
pub fn capabilities(GroupKind { group, kind }: &GroupKind, version: &str) -> [String; 2] {
    let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
    [format!("{api_version}/{kind}"), api_version]
}

/// The same for every kind that these objects define.
pub fn capabilities_defined(objects: &[Object]) -> impl Iterator<Item = String> {
    objects.iter().filter(|object| object.id.kind.pair() == kinds::CRD).flat_map(|crd| {
        let served = crd.body["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
        served.flat_map(|version| capabilities(&kinds::defined_by(&crd.body), version["name"].text()))
    })
}

#[cfg(test)]
mod tests;
