//! Generates the CustomResourceDefinition of Cluster resources from the cluster file's JSON Schema, so that the two
//! formats cannot drift apart.

use serde_json::{Map, Value, json};
use settle_core::{
    Json,
    cluster_file::{self, GROUP},
};

use super::names::clusters;

/// The schema keyword that makes the API server keep fields that the schema does not describe.
const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub(super) fn definition() -> Value {
    let resource = clusters();
    let column = |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
        column("Message", "string", ".status.conditions[?(@.type==\"Ready\")].message"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ];
    let mut file_schema = cluster_file::schema();
    // The operator refuses these, so the API server need only keep them for it to see.
    for field in ["environments", "variables"] {
        file_schema["definitions"]["Spec"]["properties"][field] =
            json!({"description": "Only for a cluster file."});
    }
    let schema = json!({
        "type": "object",
        "required": ["spec"],
        "properties": {
            "spec": structural(&file_schema["properties"]["spec"], &file_schema["definitions"]),
            "status": {"type": "object", PRESERVE_UNKNOWN: true},
        },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", resource.plural)},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": resource.kind.kind, "plural": resource.plural},
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

/// Converts a JSON Schema into the structural schema that a CRD requires, which has no references and one type for each
/// field. What a structural schema cannot express is allowed here, and the operator checks it when it reconciles.
fn structural(schema: &Value, definitions: &Value) -> Value {
    let alternatives = alternatives(schema, definitions);
    let mut result = match alternatives.as_slice() {
        [] => without_alternatives(schema, definitions),
        [only] => only.clone(),
        [first, ..] if alternatives.iter().any(|other| other["type"] != first["type"]) => {
            json!({PRESERVE_UNKNOWN: true})
        }
        [first, ..] if first["type"] == "object" => merge_objects(&alternatives),
        [first, ..] => json!({"type": first["type"], "enum": enum_values(schema)}),
    };
    for key in ["description", "required", "enum"] {
        if !schema[key].is_null() {
            result[key] = schema[key].clone();
        }
    }
    result
}

/// Returns the structural form of each schema that `schema` combines or refers to, except for the null type.
fn alternatives(schema: &Value, definitions: &Value) -> Vec<Value> {
    let mut alternatives: Vec<&Value> = ["allOf", "anyOf", "oneOf"]
        .iter()
        .flat_map(|key| schema[key].items())
        .filter(|alternative| alternative["type"] != "null")
        .collect();
    if let Some((_, name)) = schema["$ref"].text().rsplit_once('/') {
        alternatives.push(&definitions[name]);
    }
    alternatives.into_iter().map(|alternative| structural(alternative, definitions)).collect()
}

/// Returns the schema of an object that may have the properties of any of the `alternatives`.
fn merge_objects(alternatives: &[Value]) -> Value {
    let mut properties = Map::new();
    for (key, property) in alternatives.iter().flat_map(|alternative| alternative["properties"].fields()) {
        properties.insert(key.clone(), property.clone());
    }
    json!({"type": "object", "properties": properties})
}

/// Returns every value that the alternatives under `oneOf` allow.
fn enum_values(schema: &Value) -> Vec<&Value> {
    let mut values = Vec::new();
    for alternative in schema["oneOf"].items() {
        values.extend(alternative["enum"].items());
        if let Some(value) = alternative.get("const") {
            values.push(value);
        }
    }
    values
}

/// Converts a schema that states its own type, and neither combines other schemas nor refers to one.
fn without_alternatives(schema: &Value, definitions: &Value) -> Value {
    // `type` is either one name or a list of names, in which "null" only marks the field as optional.
    let mut type_names = schema["type"].texts().chain(schema["type"].as_str());
    match type_names.find(|name| *name != "null") {
        Some("array") => json!({"type": "array", "items": structural(&schema["items"], definitions)}),
        Some("object") if schema["properties"].is_object() => {
            let properties: Value = schema["properties"]
                .fields()
                .map(|(key, property)| (key.clone(), structural(property, definitions)))
                .collect();
            json!({"type": "object", "properties": properties})
        }
        Some("object") if schema["additionalProperties"].is_object() => {
            let original = &schema["additionalProperties"];
            let mut values = structural(original, definitions);
            values["nullable"] = original["type"].texts().any(|name| name == "null").into();
            json!({"type": "object", "additionalProperties": values})
        }
        Some("object") => json!({"type": "object", PRESERVE_UNKNOWN: true}),
        Some(name) => json!({"type": name}),
        None => json!({PRESERVE_UNKNOWN: true}),
    }
}
