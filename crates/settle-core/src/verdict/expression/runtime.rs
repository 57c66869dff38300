//! The environment in which the `cel` library runs expressions, and the conversion of objects into its values.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use cel::Env;
use serde_json::Value;

use crate::Json;

/// The variables that an expression can use. `self` and `object` are both the whole object.
pub(super) const VARIABLES: [&str; 6] = ["self", "object", "metadata", "spec", "status", "conditions"];

/// CEL's standard library with the string extensions.
pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // This fails only if a name is declared twice, and a test uses the extension.
    let _ = env.add_extension(cel::extensions::strings);
    Arc::new(env)
});

/// Runs `work`, and returns `None` if it panics. `cel` panics on some trees that it does not expect, and one
/// bad rule must not end the process.
pub(super) fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Returns the value that one of the [`VARIABLES`] has for `object`.
pub(super) fn variable(name: &str, object: &Value) -> cel::Value {
    match name {
        "self" | "object" => convert(object),
        "conditions" => map(object["status"]["conditions"].items().iter().map(|c| (c["type"].text(), c))),
        // An empty map lets `has(status.phase)` answer before there is a status.
        _ if object[name].is_null() => map(std::iter::empty()),
        _ => convert(&object[name]),
    }
}

/// Builds a CEL map. Null fields are left out, since Kubernetes treats them as not set.
fn map<'a>(fields: impl Iterator<Item = (&'a str, &'a Value)>) -> cel::Value {
    let set = fields.filter(|(_, value)| !value.is_null());
    set.map(|(key, value)| (key.to_owned(), convert(value))).collect::<HashMap<_, _>>().into()
}

/// Converts JSON to a CEL value. The library's own conversion makes counters unsigned, and then
/// `status.replicas + 1` is an error.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => cel::Value::Int(whole),
            None => cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(fields) => map(fields.iter().map(|(key, value)| (key.as_str(), value))),
    }
}
