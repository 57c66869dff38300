//! Evaluates and formats Kubernetes label selectors.

use serde_json::{Value, json};

use crate::{Error, Json, Result};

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

/// Parses a selector as kubectl's `-l` takes it, such as `app=web,tier in (a,b),!canary`, into a `LabelSelector`.
pub fn parse(text: &str) -> Result<Value> {
    let mut is_in_list = false;
    let ends_requirement = |c: char| {
        is_in_list = (is_in_list || c == '(') && c != ')';
        c == ',' && !is_in_list
    };
    let requirements = text.split(ends_requirement).filter(|_| !text.trim().is_empty());
    let expressions: Option<Vec<Value>> = requirements.map(parse_requirement).collect();
    expressions.map(|expressions| json!({"matchExpressions": expressions})).ok_or_else(|| {
        Error::input(format!("cannot read the selector `{text}`"))
            .hint("write it as in app=web,tier!=db,zone in (a,b)")
    })
}

fn parse_requirement(text: &str) -> Option<Value> {
    let text = text.trim();
    let (key, operator, values) = if let Some((start, list)) =
        text.strip_suffix(')').and_then(|text| text.split_once('('))
    {
        let (key, word) = start.trim().split_once(' ')?;
        let operator =
            [("in", "In"), ("notin", "NotIn")].into_iter().find(|(known, _)| *known == word.trim())?.1;
        (key, operator, list.split(',').collect())
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, "In", vec![value])
    } else {
        text.strip_prefix('!').map_or((text, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
    };
    let (key, values): (&str, Vec<&str>) = (key.trim(), values.into_iter().map(str::trim).collect());
    let is_word = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (!key.is_empty() && values.iter().chain([&key]).all(is_word))
        .then(|| json!({"key": key, "operator": operator, "values": values}))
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
    fn selectors_are_read_as_kubectl_takes_them() {
        let query = |text| parse(text).ok().map(|selector| to_query(&selector));
        let all = query("a=1, b == 2,c!=3,d in (4, 5),e notin(6),f,!g.io/h,i=");
        assert_eq!(all.unwrap(), "a in (1),b in (2),c notin (3),d in (4,5),e notin (6),f,!g.io/h,i in ()");
        assert_eq!(["a=1,", "a b", "=1", "a in (1", "a at (1)", "a=b=c"].map(query), [const { None }; 6]);
    }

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
