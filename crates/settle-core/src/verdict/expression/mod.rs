//! Compiles CEL expressions, and evaluates them against one object.

mod runtime;
mod validate;

use std::sync::Arc;

use cel::{ExecutionError, IdedExpr, parser::PrattParser};
use serde_json::Value;

use self::runtime::{ENV, VARIABLES, catch_panic, variable};
use super::status::{is_secret, is_stale};
use crate::Json;

/// A compiled CEL expression.
#[derive(Debug, Clone)]
pub(crate) struct Expression {
    source: String,
    tree: Arc<IdedExpr>,
}

impl Expression {
    /// Parses and checks an expression. The error says what is wrong with it.
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        validate::source(source)?;
        let parse = || {
            PrattParser::new()
                .enable_optional_syntax(true)
                .max_recursion_depth(validate::MAX_NESTING)
                .parse(source)
        };
        let tree = catch_panic(parse).ok_or("it cannot be read")?.map_err(|errors| {
            errors.errors.first().map_or_else(String::new, |error| {
                let cause = error.msg.trim_start_matches("Syntax error: ");
                format!("{cause} (column {})", error.pos.1)
            })
        })?;
        validate::tree(&tree)?;
        Ok(Self { source: source.split_whitespace().collect::<Vec<_>>().join(" "), tree: Arc::new(tree) })
    }

    /// Returns the expression's text on one line, for messages.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Evaluates the expression as a test. It is an error if evaluation fails or does not give a boolean.
    pub(crate) fn holds(&self, object: &Value) -> Result<bool, String> {
        match self.evaluate(object)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gives {}, not true or false", other.type_of())),
        }
    }

    /// Evaluates the expression as a message. Returns `None` unless it gives text that is not blank.
    pub(super) fn text(&self, object: &Value) -> Option<String> {
        match self.evaluate(object) {
            Ok(cel::Value::String(text)) if !text.trim().is_empty() => Some(text.trim().to_owned()),
            _ => None,
        }
    }

    /// Returns true if `word` appears in the expression's text as a whole word.
    fn mentions(&self, word: &str) -> bool {
        let is_word_boundary = |c: Option<char>| !c.is_some_and(char::is_alphanumeric);
        self.source.match_indices(word).any(|(at, _)| {
            is_word_boundary(self.source[..at].chars().next_back())
                && is_word_boundary(self.source[at + word.len()..].chars().next())
        })
    }

    pub(super) fn reads_status(&self) -> bool {
        self.mentions("status") || self.mentions("conditions")
    }

    /// Returns true if the expression mentions a status or a condition that was written for an earlier spec
    /// of `object`.
    pub(crate) fn reads_stale(&self, object: &Value) -> bool {
        let status = &object["status"];
        let is_outdated =
            |c: &Value| is_stale(object, c) && c["type"].as_str().is_some_and(|name| self.mentions(name));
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
        match catch_panic(run) {
            Some(Ok(value)) => Ok(value),
            // The library's errors quote the values that they met, which must not be shown for a Secret.
            Some(Err(_)) if is_secret(object) => Err("a field is missing or has another type".into()),
            Some(Err(ExecutionError::NoSuchKey(key))) => Err(format!("`{key}` is not set")),
            Some(Err(error)) => Err(error.to_string().chars().take(200).collect()),
            None => Err("it cannot be evaluated".into()),
        }
    }
}
