//! Checks a custom resource against the schema of a CRD that the cluster does not have yet.
//!
//! It reports only what the API server is sure to refuse. Formats, CEL rules and `oneOf` with its like are left to the
//! server.

use regex::Regex;
use serde_json::Value;

use crate::{Json, text};

/// Returns a message for each field of `object` that does not fit its version's schema in `crd`. If the object
/// `may_be_mutated` before it is validated, only the names and the types of its fields are checked.
pub fn violations(crd: &Value, object: &Value, may_be_mutated: bool) -> Vec<String> {
    let version = object["apiVersion"].text().rsplit('/').next().unwrap_or_default();
    let entry = crd["spec"]["versions"].items().iter().find(|entry| entry["name"] == version);
    let mut checker = Checker { checks_values: !may_be_mutated, violations: Vec::new() };
    if !text::is_dns_subdomain(object.name()) {
        checker.violations.push("metadata.name must be a lower-case DNS name".into());
    }
    if let Some(schema) = entry.and_then(|entry| entry["schema"].get("openAPIV3Schema")) {
        checker.mapping("", object, schema, true);
    }
    checker.violations
}

struct Checker {
    checks_values: bool,
    violations: Vec<String>,
}

impl Checker {
    fn value(&mut self, path: &str, value: &Value, schema: &Value) {
        let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
        let expected = schema["type"].text();
        let has_type = match expected {
            "array" => value.is_array(),
            "boolean" => value.is_boolean(),
            "integer" => is_integer,
            "number" => value.is_number(),
            "object" => value.is_object(),
            "string" => value.is_string(),
            _ => true,
        };
        if value.is_null() {
            return;
        }
        if !has_type {
            self.violations.push(format!("{path} must be of type {expected}"));
            return;
        }
        if self.checks_values
            && let Some(rule) = broken_rule(value, schema)
        {
            self.violations.push(format!("{path} must {rule}"));
        }
        for (index, item) in value.items().iter().enumerate() {
            self.value(&format!("{path}[{index}]"), item, &schema["items"]);
        }
        if expected == "object" {
            self.mapping(
                &format!("{path}."),
                value,
                schema,
                schema["x-kubernetes-embedded-resource"] == true,
            );
        }
    }

    /// Checks the fields of a mapping. `prefix` is its path with a final dot. A whole resource has some fields of its own.
    fn mapping(&mut self, prefix: &str, value: &Value, schema: &Value, is_resource: bool) {
        let is_implied =
            |key: &str| is_resource && matches!(key, "apiVersion" | "kind" | "metadata" | "status");
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true;
        for (key, field) in value.fields().filter(|(key, _)| !is_implied(key)) {
            match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                Some(schema) => self.value(&format!("{prefix}{key}"), field, schema),
                None if is_open => {}
                None => self.violations.push(format!("{prefix}{key} is not in the schema")),
            }
        }
        for key in schema["required"].texts().filter(|key| !is_implied(key)) {
            if self.checks_values && value[key].is_null() && schema["properties"][key]["default"].is_null() {
                self.violations.push(format!("{prefix}{key} is required"));
            }
        }
    }
}

/// Returns the first rule on values that `value` breaks, in words that follow "must".
fn broken_rule(value: &Value, schema: &Value) -> Option<String> {
    let choices = schema["enum"].items();
    let is_choice =
        |choice: &Value| choice == value || (value.is_number() && choice.as_f64() == value.as_f64());
    if !choices.is_empty() && !value.is_object() && !choices.iter().any(is_choice) {
        let choices: Vec<String> = choices.iter().map(Value::to_string).collect();
        return Some(format!("be one of {}", choices.join(", ")));
    }
    if let (Some(text), Some(pattern)) = (value.as_str(), schema["pattern"].as_str())
        && text.is_ascii()
        && means_the_same_in_go(pattern)
        && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        return Some(format!("match {pattern}"));
    }
    let (size, least, most, verb, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", "be", ""),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "have", " characters"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " items"),
        _ => return None,
    };
    if schema[least].as_f64().is_some_and(|least| size < least) {
        Some(format!("{verb} at least {}{unit}", schema[least]))
    } else if schema[most].as_f64().is_some_and(|most| size > most) {
        Some(format!("{verb} at most {}{unit}", schema[most]))
    } else {
        None
    }
}

/// Returns false for a pattern that the `regex` crate may read differently from the API server. Only the crate has nested
/// character classes, operations on them, and the word boundaries `\<` and `\>`.
fn means_the_same_in_go(pattern: &str) -> bool {
    let has_nested_class = pattern.split(']').any(|part| part.matches('[').count() > 1);
    !has_nested_class && !["&&", "~~", "--", r"\<", r"\>"].iter().any(|syntax| pattern.contains(syntax))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(spec: Value, may_be_mutated: bool) -> Vec<String> {
        let fields = json!({
            "size": {"type": "integer", "minimum": 1},
            "mode": {"type": "string", "enum": ["fast", "slow"], "default": "fast"},
            "hosts": {"type": "array", "maxItems": 1, "items": {"type": "string", "pattern": "^[a-z]+$"}},
            "limits": {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}},
            "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        });
        let spec_schema = json!({"type": "object", "required": ["size", "mode"], "properties": fields});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}});
        let crd = json!({"spec": {"versions": [{"name": "v1", "schema": schema}]}});
        violations(
            &crd,
            &json!({"apiVersion": "a.test/v1", "metadata": {"name": "n"}, "spec": spec}),
            may_be_mutated,
        )
    }

    #[test]
    fn defaults_open_mappings_and_whole_floats_pass() {
        let spec =
            json!({"size": 2.0, "limits": {"cpu": 1, "memory": "1Gi"}, "extra": {"any": {"thing": 1}}});
        assert_eq!(check(spec, false), [""; 0]);
    }

    #[test]
    fn a_pattern_that_go_reads_differently_is_left_to_the_server() {
        for (pattern, text) in
            [("^[a&&b]+$", "a&b"), (r"^\<a\>$", "<a>"), ("^[+--]$", ","), ("^[a[b]]$", "a]")]
        {
            assert_eq!(broken_rule(&json!(text), &json!({"pattern": pattern})), None, "{pattern}");
        }
    }

    #[test]
    fn a_name_must_be_a_dns_subdomain() {
        let check = |name: &str| violations(&Value::Null, &json!({"metadata": {"name": name}}), false).len();
        assert_eq!(["a.b-c", "Upper", "a_b", "a..b"].map(check), [0, 1, 1, 1]);
    }

    #[test]
    fn every_violation_is_named_and_only_types_count_if_a_webhook_may_mutate() {
        let spec = json!({"extra": 1, "hosts": ["a", "B"], "mode": "quick", "sise": 1});
        let of_types = ["spec.extra must be of type object", "spec.sise is not in the schema"];
        let of_values = [
            "spec.hosts must have at most 1 items",
            "spec.hosts[1] must match ^[a-z]+$",
            "spec.mode must be one of \"fast\", \"slow\"",
        ];
        assert_eq!(check(spec.clone(), true), of_types);
        assert_eq!(
            check(spec, false),
            [&of_types[..1], &of_values, &of_types[1..], &["spec.size is required"]].concat()
        );
        assert_eq!(check(json!({"size": 0}), false), ["spec.size must be at least 1"]);
    }
}
