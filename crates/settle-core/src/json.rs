//! Accessors for Kubernetes objects that are held as untyped JSON.

use jiff::Timestamp;
use serde_json::Value;

/// Reads JSON as Go would: a field that is missing, or has another type, gives its zero value and not an error.
pub trait Json {
    /// Returns the string, or an empty one.
    fn text(&self) -> &str;
    /// Returns the integer, or zero.
    fn int(&self) -> i64;
    /// Returns the items of a list, or none.
    fn items(&self) -> &[Value];
    /// Returns the entries of a mapping, or none.
    fn fields(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Returns the items of a list of strings.
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(Json::text)
    }
    /// Returns true if this list, such as the `verbs` of an RBAC rule, holds `wanted` or the wildcard `*`.
    fn covers(&self, wanted: &str) -> bool {
        self.texts().any(|entry| entry == "*" || entry == wanted)
    }
    /// Parses an RFC 3339 timestamp.
    fn time(&self) -> Option<Timestamp> {
        self.text().parse().ok()
    }

    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    /// Returns the owner reference of the controller that manages this object.
    fn controller(&self) -> Option<&Value>;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Returns true if the object has a `deletionTimestamp`.
    fn is_terminating(&self) -> bool;
    /// Returns the entry of `status.conditions` that has this type.
    fn condition(&self, kind: &str) -> Option<&Value>;
    /// Returns the entry of `status.conditions` that has this type, if its status is `True`.
    fn true_condition(&self, kind: &str) -> Option<&Value> {
        self.condition(kind).filter(|condition| condition["status"] == "True")
    }
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn controller(&self) -> Option<&Value> {
        self["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is_terminating(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
    }
}
