//! Reads and writes a manifest in Helm's form: YAML documents, each under a comment that names its template.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::hooks::is_hook;
use crate::{Error, Object, ObjectId, Result, event::Reporter, manifest::Reader, yaml::Budget};

const SEPARATOR: &str = "---\n# Source: ";

/// The objects of a manifest, with the text that each was read from.
#[derive(Default, Clone)]
pub struct Documents {
    /// The location of each is its template, with a line of the rendered text.
    pub objects: Vec<Object>,
    /// For each object that has a document to itself, its body as read and that document.
    texts: HashMap<ObjectId, (Value, String)>,
    /// All the documents share the limits on input.
    budget: Arc<Budget>,
}

impl Documents {
    /// Decodes a release's manifest, or the output of `helm template`.
    pub fn decode(manifest: &str) -> Result<Self> {
        Self::decode_with_ending(manifest, "\n")
    }

    /// Decodes as Settle did before it wrote release records, which was to drop the last line break of every document but
    /// the final one. That line break may be part of a value, so putting it back could restart pods.
    pub fn decode_as_legacy(manifest: &str) -> Result<Self> {
        Self::decode_with_ending(manifest, "")
    }

    fn decode_with_ending(manifest: &str, ending: &str) -> Result<Self> {
        let manifest = format!("\n{manifest}");
        let parts: Vec<&str> = manifest.split(&format!("\n{SEPARATOR}")).collect();
        let mut documents = Self::default();
        for (index, part) in parts.iter().enumerate() {
            // A manifest that a post-renderer has rewritten may not start with a template's name.
            let (template, text) = if index == 0 {
                ("the manifest", *part)
            } else {
                part.split_once('\n').unwrap_or((part, ""))
            };
            let ending = if index + 1 == parts.len() { "" } else { ending };
            documents.add(template, format!("{text}{ending}"))?;
        }
        Ok(documents)
    }

    /// Adds the objects in `text`, which `template` has rendered.
    pub(super) fn add(&mut self, template: &str, text: String) -> Result<()> {
        let silent = Reporter::silent();
        let reader = Reader { is_rendered: true, ..Reader::new(&self.budget, &silent) };
        let mut objects = reader.read(template, text.as_bytes())?;
        objects.iter_mut().for_each(name_hook);
        if let [object] = &objects[..] {
            self.texts.insert(object.id.clone(), (object.body.clone(), text));
        }
        self.objects.extend(objects);
        Ok(())
    }

    /// Returns the YAML of an object. That is its own document if the object has not been changed since it was read.
    pub(super) fn text_of(&self, object: &Object) -> Result<String> {
        match self.texts.get(&object.id) {
            Some((body, text)) if *body == object.body => Ok(text.clone()),
            _ => to_yaml(&object.body),
        }
    }

    /// Returns a manifest of these objects, in which those that are among `self` keep their text.
    pub fn encode<'a>(&self, objects: impl IntoIterator<Item = &'a Object>) -> Result<String> {
        let encode =
            |object: &Object| Ok(format!("{SEPARATOR}{}\n{}", object.location.file, self.text_of(object)?));
        objects.into_iter().map(encode).collect()
    }
}

pub fn is_from_subchart(object: &Object) -> bool {
    object.location.file.split('/').nth(1) == Some("charts")
}

/// Gives a hook with `generateName` a fixed name. One is enough, since each run of a hook replaces the last.
fn name_hook(object: &mut Object) {
    if object.id.name.is_empty()
        && is_hook(&object.body)
        && let Some(metadata) = object.body["metadata"].as_object_mut()
        && let Some(Value::String(prefix)) = metadata.remove("generateName")
    {
        object.body["metadata"]["name"] = format!("{prefix}hook").into();
        object.id = ObjectId::of(&object.body);
    }
}

/// Returns an object as YAML that Kubernetes reads back as the same object.
fn to_yaml(body: &Value) -> Result<String> {
    serde_saphyr::to_string(body).map_err(|error| Error::failed(format!("cannot write YAML: {error}")))
}
