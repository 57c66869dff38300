//! Parses and evaluates the argument of `settle wait --for`, which takes kubectl's forms and also CEL.

mod path;

use std::fmt;

use path::{Path, find_outside, unquoted};
use serde_json::Value;

use crate::{
    GroupKind, Json, http_check, kinds,
    text::did_you_mean,
    verdict::{Expression, State, UNOBSERVED, Verdict, explain, is_secret, is_stale},
};

const KEYWORDS: [&str; 6] = ["condition", "jsonpath", "cel", "http", "create", "delete"];
const FORMS_HINT: &str =
    "use condition=NAME[=VALUE], jsonpath={PATH}[=VALUE], cel=EXPRESSION, http=/PATH, create or delete";

/// One thing to wait for, such as `condition=Ready` or `delete`.
#[derive(Debug, Clone)]
pub struct Expectation {
    /// The argument as the user wrote it.
    text: String,
    form: Form,
}

/// The kinds of expectation, one for each keyword.
#[derive(Debug, Clone)]
enum Form {
    Create,
    Delete,
    Condition {
        name: String,
        status: String,
    },
    /// The field at a JSONPath must have `value`. If there is no value, the field only has to exist.
    Field {
        shown: String,
        path: Path,
        value: Option<String>,
    },
    Cel(Expression),
    /// A GET request for this path must succeed. That is not a matter of the object, which only has to exist.
    Http(String),
}

impl Expectation {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (keyword, argument) = match text.split_once('=') {
            Some((keyword, argument)) => (keyword, Some(argument)),
            None => (text, None),
        };
        let form = match (keyword.to_ascii_lowercase().as_str(), argument) {
            ("create", None) => Ok(Form::Create),
            ("delete", None) => Ok(Form::Delete),
            ("condition", Some(argument)) => parse_condition(argument),
            ("jsonpath", Some(argument)) => parse_field(argument),
            ("cel", Some(source)) => Expression::compile(source).map(Form::Cel),
            ("http", Some(path)) => http_check::parse_path(path).map(Form::Http),
            (word, _) if KEYWORDS.contains(&word) => Err(FORMS_HINT.into()),
            (word, _) => Err(did_you_mean(word, KEYWORDS).unwrap_or_else(|| FORMS_HINT.into())),
        };
        let form = form.map_err(|cause| format!("cannot wait for `{}`: {cause}", shortened(text)))?;
        Ok(Self { text: text.into(), form })
    }

    pub fn is_deletion(&self) -> bool {
        matches!(self.form, Form::Delete)
    }

    /// Returns the path of an expectation of the form `http=/PATH`.
    pub fn http_path(&self) -> Option<&str> {
        match &self.form {
            Form::Http(path) => Some(path),
            _ => None,
        }
    }

    /// Returns whether the object meets this expectation. `None` stands for an object that does not exist.
    pub fn evaluate(&self, object: Option<&Value>) -> Verdict {
        let Some(object) = object else {
            return if self.is_deletion() {
                Verdict::ready("deleted")
            } else {
                Verdict::pending("does not exist yet")
            };
        };
        match &self.form {
            Form::Create | Form::Http(_) => Verdict::ready("exists"),
            Form::Delete => not_deleted_yet(object),
            Form::Condition { name, status } => {
                fail_if_job_is_finished(object, condition(object, name, status))
            }
            Form::Field { shown, path, value } => {
                let verdict = field(object, shown, path, value.as_deref());
                if path.starts_at("status") { fail_if_job_is_finished(object, verdict) } else { verdict }
            }
            Form::Cel(test) if test.reads_stale(object) => Verdict::pending(UNOBSERVED),
            Form::Cel(test) => match test.holds(object) {
                Ok(true) => Verdict::ready(format!("`{}` is true", test.source())),
                Ok(false) => Verdict::pending(format!("`{}` is false", test.source())),
                Err(cause) => Verdict::pending(format!("`{}` has no answer: {cause}", test.source())),
            },
        }
    }
}

/// Returns the verdict of the first expectation that is not met, or of the last if all are. Returns `None` if
/// there are none.
pub fn evaluate_all(expectations: &[Expectation], object: Option<&Value>) -> Option<Verdict> {
    let verdicts = expectations.iter().map(|expectation| expectation.evaluate(object));
    verdicts.reduce(|first, next| if first.state.passes() { next } else { first })
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Parses `NAME` or `NAME=STATUS`.
fn parse_condition(argument: &str) -> Result<Form, String> {
    match argument.split_once('=').unwrap_or((argument, "True")) {
        ("", _) => Err("the condition's name is missing".into()),
        (_, "") => Err("the value after `=` is missing".into()),
        (name, status) => Ok(Form::Condition { name: name.into(), status: status.into() }),
    }
}

/// Parses `{PATH}` or `{PATH}=VALUE`.
fn parse_field(argument: &str) -> Result<Form, String> {
    let (path, value) = match find_outside(argument, |c| c == '=') {
        Some(at) => (&argument[..at], Some(&argument[at + 1..])),
        None => (argument, None),
    };
    match value {
        Some("") => return Err("the value after `=` is missing".into()),
        Some(value) if value.starts_with('=') => return Err("compare with one `=`".into()),
        _ => {}
    }
    // Quotes that were meant for a shell are still there if the command was not run through one.
    let path = ['\'', '"'].into_iter().find_map(|q| path.strip_prefix(q)?.strip_suffix(q)).unwrap_or(path);
    Ok(Form::Field {
        shown: path.trim_matches(['{', '}']).into(),
        path: Path::parse(path)?,
        value: value.map(|value| unquoted(value).unwrap_or(value).trim().into()),
    })
}

/// Returns the pending verdict on an object that should be gone, naming any finalizers that hold it.
fn not_deleted_yet(object: &Value) -> Verdict {
    let finalizers: Vec<&str> = object["metadata"]["finalizers"].items().iter().map(Json::text).collect();
    Verdict::pending(match (object.is_terminating(), finalizers.is_empty()) {
        (false, _) => "still exists".into(),
        (true, true) => "is being deleted".into(),
        (true, false) => format!("is being deleted, held by {}", finalizers.join(", ")),
    })
}

/// Checks that the condition `name` has this status. Case is ignored in both, as in kubectl.
fn condition(object: &Value, name: &str, status: &str) -> Verdict {
    let conditions = object["status"]["conditions"].items();
    let found = conditions.iter().find(|condition| condition["type"].text().eq_ignore_ascii_case(name));
    // A condition's own generation outranks the status's, as in kubectl.
    let with_generation = found.filter(|condition| !condition["observedGeneration"].is_null());
    if is_stale(object, with_generation.unwrap_or(&object["status"])) {
        return Verdict::pending(UNOBSERVED);
    }
    let Some(found) = found else {
        let present: Vec<&str> = conditions.iter().map(|condition| condition["type"].text()).collect();
        return Verdict::pending(if present.is_empty() {
            "has no conditions yet".into()
        } else {
            format!("has no {name} condition, only {}", present.join(", "))
        });
    };
    let actual = scalar(&found["status"]).unwrap_or_else(|| "not set".into());
    let finding = format!("{} is {actual}", found["type"].text());
    match (found["reason"].text(), found["message"].text().trim()) {
        _ if actual.eq_ignore_ascii_case(status) => Verdict::ready(finding),
        ("", "") => Verdict::pending(finding),
        _ => Verdict::pending(format!("{finding}: {}", explain(found))),
    }
}

/// Checks that the fields at `path` exist and, if a value is `expected`, that all have it. `shown` is the
/// path for messages.
fn field(object: &Value, shown: &str, path: &Path, expected: Option<&str>) -> Verdict {
    let mut is_outdated = false;
    let found = path.find(object, &mut |passed| is_outdated |= is_stale(object, passed));
    if is_outdated && path.starts_at("status") {
        return Verdict::pending(UNOBSERVED);
    }
    if found.is_empty() {
        return Verdict::pending(format!("{shown} is not set"));
    }
    let Some(expected) = expected else { return Verdict::ready(format!("{shown} is set")) };
    let other = found.into_iter().map(scalar).find(|actual| actual.as_deref() != Some(expected));
    match other {
        // Annotations can hold a copy of the data, so no part of a Secret is shown.
        None if is_secret(object) => Verdict::ready(format!("{shown} has the expected value")),
        Some(_) if is_secret(object) => Verdict::pending(format!("{shown} has another value")),
        None => Verdict::ready(format!("{shown} is {}", shortened(expected))),
        Some(None) => Verdict::pending(format!("{shown} is a list or a mapping, not one value")),
        Some(Some(actual)) => {
            Verdict::pending(format!("{shown} is `{}`, not `{}`", shortened(&actual), shortened(expected)))
        }
    }
}

/// Turns a pending verdict on a finished Job into a failure, since its status will never change again.
fn fail_if_job_is_finished(object: &Value, verdict: Verdict) -> Verdict {
    if verdict.state != State::Pending || GroupKind::of(object).pair() != kinds::JOB {
        return verdict;
    }
    match (object.true_condition("Failed"), object.true_condition("Complete")) {
        (Some(failure), _) => Verdict::failed(explain(failure)),
        (_, Some(_)) => Verdict::failed(format!("it completed, and {}", verdict.reason)),
        _ => verdict,
    }
}

/// Returns a string, a boolean or a number as text, and `None` for anything else.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Cuts text to 120 characters for a message.
fn shortened(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests;
