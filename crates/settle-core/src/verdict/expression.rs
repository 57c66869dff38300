//! A CEL expression over one object.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use cel::{Env, ExecutionError, IdedExpr, parser::PrattParser};
use serde_json::Value;

use super::{is_secret, is_stale, vetting};
use crate::Json;

pub(super) const VARIABLES: [&str; 6] = ["self", "object", "metadata", "spec", "status", "conditions"];

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // This fails only if a name is declared twice, and a test uses the extension.
    let _ = env.add_extension(cel::extensions::strings);
    Arc::new(env)
});

#[derive(Debug, Clone)]
pub(crate) struct Expression {
    source: String,
    tree: Arc<IdedExpr>,
}

impl Expression {
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        vetting::text(source)?;
        let parse = || {
            PrattParser::new()
                .enable_optional_syntax(true)
                .max_recursion_depth(vetting::MAX_NESTING)
                .parse(source)
        };
        let tree = contained(parse).ok_or("it cannot be read")?.map_err(|errors| {
            errors.errors.first().map_or_else(String::new, |error| {
                let cause = error.msg.trim_start_matches("Syntax error: ");
                format!("{cause} (column {})", error.pos.1)
            })
        })?;
        vetting::tree(&tree)?;
        Ok(Self { source: source.split_whitespace().collect::<Vec<_>>().join(" "), tree: Arc::new(tree) })
    }

    /// On one line.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    pub(crate) fn holds(&self, object: &Value) -> Result<bool, String> {
        match self.evaluate(object)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gives {}, not true or false", other.type_of())),
        }
    }

    pub(super) fn text(&self, object: &Value) -> Option<String> {
        match self.evaluate(object) {
            Ok(cel::Value::String(text)) if !text.trim().is_empty() => Some(text.trim().to_owned()),
            _ => None,
        }
    }

    fn names(&self, word: &str) -> bool {
        let is_edge = |c: Option<char>| !c.is_some_and(char::is_alphanumeric);
        self.source.match_indices(word).any(|(at, _)| {
            is_edge(self.source[..at].chars().next_back())
                && is_edge(self.source[at + word.len()..].chars().next())
        })
    }

    pub(super) fn reads_status(&self) -> bool {
        self.names("status") || self.names("conditions")
    }

    /// Whether it names a status or a condition that was written for an earlier spec.
    pub(crate) fn reads_stale(&self, object: &Value) -> bool {
        let status = &object["status"];
        let is_outdated =
            |c: &Value| is_stale(object, c) && c["type"].as_str().is_some_and(|name| self.names(name));
        self.reads_status()
            && (is_stale(object, status) || status["conditions"].items().iter().any(is_outdated))
    }

    fn evaluate(&self, object: &Value) -> Result<cel::Value, String> {
        let run = || {
            let mut context = cel::Context::with_env(ENV.clone());
            let references = self.tree.references();
            for name in VARIABLES.into_iter().filter(|name| references.has_variable(name)) {
                context.add_variable_from_value(name, variable(name, object));
            }
            context.resolve(&self.tree)
        };
        match contained(run) {
            Some(Ok(value)) => Ok(value),
            // These errors quote the values that they met.
            Some(Err(_)) if is_secret(object) => Err("a field is missing or has another type".into()),
            Some(Err(ExecutionError::NoSuchKey(key))) => Err(format!("`{key}` is not set")),
            Some(Err(error)) => Err(error.to_string().chars().take(200).collect()),
            None => Err("it cannot be evaluated".into()),
        }
    }
}

/// `cel` panics on some trees that it does not expect. One bad rule must not end the process.
pub(super) fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

fn variable(name: &str, object: &Value) -> cel::Value {
    match name {
        "self" | "object" => convert(object),
        "conditions" => map(object["status"]["conditions"].items().iter().map(|c| (c["type"].text(), c))),
        // An empty map lets `has(status.phase)` answer before there is a status.
        _ if object[name].is_null() => map(std::iter::empty()),
        _ => convert(&object[name]),
    }
}

/// Null fields are left out, as Kubernetes treats them as not set.
fn map<'a>(fields: impl Iterator<Item = (&'a str, &'a Value)>) -> cel::Value {
    let set = fields.filter(|(_, value)| !value.is_null());
    set.map(|(key, value)| (key.to_owned(), convert(value))).collect::<HashMap<_, _>>().into()
}

/// The library's own conversion makes counters unsigned, and then `status.replicas + 1` is an error.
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
