//! Evaluates and formats Kubernetes label selectors.

use serde_json::{Value, json};

use crate::Json;

/// Returns true if `labels` satisfy a `LabelSelector`. An empty or missing selector matches everything.
pub fn matches(selector: &Value, labels: &Value) -> bool {
    may_match(selector, |key| Some(labels[key].as_str()))
}

/// Returns false only if a `LabelSelector` is sure not to match an object whose labels are partly known. For
/// a key, `label` returns `Some(Some(value))` if it is set, `Some(None)` if it is not, and `None` if that is
/// unknown.
pub fn may_match<'a>(selector: &Value, label: impl Fn(&str) -> Option<Option<&'a str>>) -> bool {
    let holds = |expression: &Value| {
        let Some(label) = label(expression["key"].text()) else { return true };
        let is_listed = expression["values"].texts().any(|value| Some(value) == label);
        match expression["operator"].text() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "DoesNotExist" => label.is_none(),
            _ => label.is_some(),
        }
    };
    selector["matchLabels"]
        .fields()
        .all(|(key, value)| label(key).is_none_or(|label| label == value.as_str()))
        && selector["matchExpressions"].items().iter().all(holds)
}

/// Formats a `LabelSelector` as the `labelSelector` parameter of a list request.
pub fn to_query(selector: &Value) -> String {
    let equalities = selector["matchLabels"].fields().map(|(key, value)| format!("{key}={}", value.text()));
    let expressions = selector["matchExpressions"].items().iter().map(|expression| {
        let key = expression["key"].text();
        let values = expression["values"].texts().collect::<Vec<_>>().join(",");
        match expression["operator"].text() {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        }
    });
    equalities.chain(expressions).collect::<Vec<_>>().join(",")
}

/// Returns the `LabelSelector` by which a built-in workload or a Service chooses its pods, or `None` if it
/// has none.
pub fn of_pods(object: &Value) -> Option<Value> {
    let selector = &object["spec"]["selector"];
    if selector.fields().count() == 0 {
        None
    } else if object["apiVersion"] == "v1" {
        // A Service or a ReplicationController has a bare map of labels.
        Some(json!({"matchLabels": selector}))
    } else {
        Some(selector.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_matches_and_prints() {
        let selector = json!({"matchLabels": {"a": "1"}, "matchExpressions": [
            {"key": "b", "operator": "In", "values": ["1", "2"]},
            {"key": "c", "operator": "NotIn", "values": ["1"]},
            {"key": "d", "operator": "Exists"},
            {"key": "e", "operator": "DoesNotExist"},
        ]});
        assert_eq!(to_query(&selector), "a=1,b in (1,2),c notin (1),d,!e");
        let labels = json!({"a": "1", "b": "2", "d": ""});
        assert!(matches(&selector, &labels) && matches(&Value::Null, &Value::Null));
        for (key, value) in
            [("a", json!("2")), ("b", json!(null)), ("c", json!("1")), ("d", json!(null)), ("e", json!(""))]
        {
            let mut labels = labels.clone();
            labels[key] = value;
            assert!(!matches(&selector, &labels), "{labels}");
        }
    }
}
