//! Mends what Helm tolerates in a rendered object and a server-side apply would refuse or read differently.

use std::collections::HashMap;

use serde_json::Value;

use super::hooks::is_hook;
use crate::{GroupKind, Json, Object, ObjectId, event::Reporter, kinds, pointer};

/// Returns a pointer to each null in a mapping that holds only text. A template leaves one behind when it prints an empty
/// value without quotes.
pub fn null_texts(body: &Value) -> Vec<String> {
    let has_data = matches!(GroupKind::of(body).pair(), kinds::CONFIG_MAP | kinds::SECRET);
    let data = ["/data", "/stringData", "/binaryData"].into_iter().filter(|_| has_data);
    let metadata = [
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/template/metadata/labels",
        "/spec/template/metadata/annotations",
    ];
    let mut nulls = Vec::new();
    for map in data.chain(metadata) {
        let entries = body.pointer(map).into_iter().flat_map(Json::fields);
        nulls.extend(entries.filter(|(_, text)| text.is_null()).map(|(key, _)| pointer::child(map, key)));
    }
    nulls
}

/// Turns those nulls into empty text, as the API server does when Helm creates the object. A client-side upgrade removes
/// them instead, so one that the `deployed` object lacks stays out.
pub fn fill_in_null_texts(body: &mut Value, deployed: Option<&Value>) {
    for pointer in null_texts(body) {
        let in_cluster = pointer.replacen("/stringData/", "/data/", 1);
        if deployed.is_none_or(|deployed| deployed.pointer(&in_cluster).is_some())
            && let Some(text) = body.pointer_mut(&pointer)
        {
            *text = "".into();
        }
    }
}

/// Keeps only the last definition of each object that is not a hook, which is the one that Helm 4 leaves in the cluster.
pub fn remove_overridden(objects: &mut Vec<Object>, reporter: &Reporter) {
    let ordinary = objects.iter().enumerate().filter(|(_, object)| !is_hook(&object.body));
    let last: HashMap<&ObjectId, usize> =
        ordinary.clone().map(|(index, object)| (&object.id, index)).collect();
    let overridden: Vec<usize> =
        ordinary.filter(|(index, object)| last[&object.id] != *index).map(|(index, _)| index).collect();
    for index in overridden.into_iter().rev() {
        let Object { location, id, .. } = objects.remove(index);
        reporter.warn(format!("{location}: {} is defined again; the last one is used", id.short()));
    }
}

/// The schema of one version of a kind.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    root: &'a Value,
    /// The schemas that a `$ref` may name.
    components: &'a Value,
}

impl<'a> Schema<'a> {
    /// Finds the schema of `body` in the OpenAPI v3 document of its group and version.
    pub fn in_openapi(document: &'a Value, body: &Value) -> Option<Self> {
        let components = &document["components"]["schemas"];
        let GroupKind { group, kind } = GroupKind::of(body);
        let describes_it = |schema: &&Value| {
            let mut kinds = schema["x-kubernetes-group-version-kind"].items().iter();
            kinds.any(|known| known["group"] == group && known["kind"] == kind)
        };
        let root = components.fields().map(|(_, schema)| schema).find(describes_it)?;
        Some(Self { root, components })
    }

    pub fn in_crd(crd: &'a Value, version: &str) -> Option<Self> {
        let entry = crd["spec"]["versions"].items().iter().find(|entry| entry["name"] == version)?;
        Some(Self { root: entry["schema"].get("openAPIV3Schema")?, components: &Value::Null })
    }

    /// Removes the fields that the schema does not know, and all but the last of the list items that have one key.
    /// Returns a sentence about each.
    pub fn mend(self, body: &mut Value) -> Vec<String> {
        let mut flaws = Vec::new();
        self.mend_value(body, self.root, "", &mut flaws);
        flaws
    }

    fn mend_value(self, value: &mut Value, schema: &Value, path: &str, flaws: &mut Vec<String>) {
        let schema = self.resolve(schema);
        match value {
            Value::Array(items) => {
                for key in self.remove_repeats(items, schema) {
                    flaws.push(format!("{} has {key} more than once; the last one is used", &path[1..]));
                }
                for (index, item) in items.iter_mut().enumerate() {
                    self.mend_value(item, &schema["items"], &format!("{path}[{index}]"), flaws);
                }
            }
            Value::Object(fields) => {
                let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
                let is_closed = schema["properties"].is_object()
                    && schema["x-kubernetes-preserve-unknown-fields"] != true;
                fields.retain(|key, field| {
                    let known = schema["properties"].get(key).or(schema.get("additionalProperties"));
                    // A CRD's schema says little or nothing of the fields that every resource has.
                    let is_implied = is_resource
                        && matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status")
                        && known.is_none_or(|known| known.get("allOf").is_none());
                    if is_implied || field.is_null() {
                        return true;
                    }
                    let path = format!("{path}.{key}");
                    match known {
                        Some(known) => self.mend_value(field, known, &path, flaws),
                        None if is_closed => {
                            flaws.push(format!("{} is unknown, and is left out", &path[1..]))
                        }
                        None => {}
                    }
                    known.is_some() || !is_closed
                });
            }
            _ => {}
        }
    }

    /// Keeps the last of the items that have the same key, in its place. Returns the keys of those that it has removed.
    fn remove_repeats(self, items: &mut Vec<Value>, schema: &Value) -> Vec<String> {
        let item_fields = &self.resolve(&schema["items"])["properties"];
        let key_of = |item: &Value| match schema["x-kubernetes-list-type"].text() {
            "set" => Some(item.to_string()),
            "map" => {
                let part = |name: &str| {
                    let value = item.get(name).filter(|value| !value.is_null());
                    format!("{name} {}", value.unwrap_or(&item_fields[name]["default"]))
                };
                Some(Vec::from_iter(schema["x-kubernetes-list-map-keys"].texts().map(part)).join(" and "))
            }
            // Before Kubernetes 1.30, many built-in lists name their key only in this way.
            "" => {
                schema["x-kubernetes-patch-merge-key"].as_str().map(|name| format!("{name} {}", item[name]))
            }
            _ => None,
        };
        let Some(keys) = items.iter().map(key_of).collect::<Option<Vec<String>>>() else { return Vec::new() };
        let mut repeated = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            if keys[index + 1..].contains(key) {
                items.remove(index - repeated.len());
                repeated.push(key.clone());
            }
        }
        repeated
    }

    /// Follows a `$ref`, which Kubernetes wraps in `allOf` wherever the field has a description of its own.
    fn resolve<'s>(self, schema: &'s Value) -> &'s Value
    where
        'a: 's,
    {
        let reference = schema.get("$ref").unwrap_or(&schema["allOf"][0]["$ref"]).text();
        reference.strip_prefix("#/components/schemas/").map_or(schema, |name| &self.components[name])
    }
}
