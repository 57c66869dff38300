//! Walks a status and its nested parts, and gathers evidence from phases, flags, errors and counters.

use serde_json::Value;

use super::{
    conditions,
    counters::{self, Comparison},
    evidence::Evidence,
    words::{self, Meaning},
};
use crate::Json;

/// A field holds a phase if its name ends with one of these words.
const PHASE_FIELDS: &str = "phase state status health result compliant";
/// A field with one of these words in its name describes the past or a goal, or is read elsewhere, and is skipped.
const NOT_CURRENT: &str =
    "history previous prev last desired target expected events conditions spec template";
/// A kind whose name ends with one of these words runs to completion, so `Running` means that it is not done yet.
const RUNS_TO_COMPLETION: &str = "job run workflow backup restore build migration experiment snapshot test";
/// How many levels below the top of the status are read.
const MAX_DEPTH: usize = 3;

/// Adds all that the object's status shows to `evidence`.
pub(super) fn read(object: &Value, evidence: &mut Evidence) {
    let runs_to_completion =
        words::split(object["kind"].text()).last().is_some_and(|word| words::has(RUNS_TO_COMPLETION, word));
    StatusReader { object, runs_to_completion, evidence }.part(&object["status"], "", 0);
}

/// Walks the status of one object.
struct StatusReader<'a> {
    object: &'a Value,
    runs_to_completion: bool,
    evidence: &'a mut Evidence,
}

impl StatusReader<'_> {
    /// Reads the status, or a mapping that is `depth` levels inside it. `path` names it in findings, and ends
    /// with a dot unless it is empty.
    fn part(&mut self, holder: &Value, path: &str, depth: usize) {
        if depth <= 1 {
            conditions::read(self.object, &holder["conditions"], depth == 0, self.evidence);
        }
        let spec = if depth == 0 { &self.object["spec"] } else { &Value::Null };
        for Comparison { is_met, counts_updates, finding } in counters::compare(holder, spec) {
            match (is_met, depth) {
                (true, _) if counts_updates => {}
                (true, _) => self.evidence.weakly_for(finding),
                (false, 0) => self.evidence.strongly_against(finding),
                (false, _) => {
                    self.evidence.weakly_against(format!("{}: {finding}", path.trim_end_matches('.')))
                }
            }
        }
        for (key, value) in holder.fields() {
            let name = words::split(key);
            let is_current =
                key.starts_with("lastOperation") || !name.iter().any(|word| words::has(NOT_CURRENT, word));
            let label = format!("{path}{key}");
            if is_error_field(&name)
                && let Some(text) = error_text(value)
            {
                self.evidence.weakly_against(format!("{label}: {text}"));
            } else if is_current {
                self.field(holder, &label, &name, value, depth);
            }
        }
    }

    /// Reads one field of `holder`. `label` is its path for findings, and `name` is its key split into words.
    fn field(&mut self, holder: &Value, label: &str, name: &[String], value: &Value, depth: usize) {
        let holds_phase = name.last().is_some_and(|word| words::has(PHASE_FIELDS, word)) || name == ["ready"];
        match value {
            Value::String(text) if let Some(is_met) = counters::ratio(name, text) => {
                let finding = format!("{label} is {text}");
                if is_met {
                    self.evidence.weakly_for(finding);
                } else {
                    self.evidence.weakly_against(finding);
                }
            }
            Value::String(text) if holds_phase => {
                let finding = format!("{label} is {text}");
                let is_under_way =
                    self.runs_to_completion && words::has("running active started", &text.to_lowercase());
                let meaning = if is_under_way { Some(Meaning::InProgress) } else { words::meaning(text) };
                match meaning {
                    Some(Meaning::Good) => self.evidence.weakly_for(finding),
                    Some(_) if depth == 0 && name.len() == 1 => {
                        self.evidence.strongly_against(with_message(holder, finding))
                    }
                    Some(_) => self.evidence.weakly_against(with_message(holder, finding)),
                    None => {}
                }
            }
            Value::Bool(flag) => {
                let finding = format!("{label} is {flag}");
                let is_readiness =
                    name.last().is_some_and(|word| words::has("ready healthy available", word));
                match (words::meaning(&name.join(" ")), flag) {
                    (Some(Meaning::Good), true) if depth == 0 || is_readiness => {
                        self.evidence.weakly_for(finding)
                    }
                    (Some(Meaning::Good), false) if depth == 0 || is_readiness => {
                        self.evidence.weakly_against(with_message(holder, finding))
                    }
                    (Some(Meaning::Bad), true) if name != ["warning"] => {
                        self.evidence.weakly_against(with_message(holder, finding))
                    }
                    _ => {}
                }
            }
            Value::Object(_) | Value::Array(_) if depth < MAX_DEPTH => {
                for part in value.items().iter().chain([value]).filter(|part| part.is_object()) {
                    self.part(part, &format!("{label}."), depth + 1);
                }
            }
            _ => {}
        }
    }
}

/// Returns true for the name of a field that holds an error, such as `error`, `validationErrors` or
/// `failureMessage`, but not `lastErrorTime`.
fn is_error_field(name: &[String]) -> bool {
    let is_trouble = |word: &str| words::has("err error errors failure failures", word);
    match name {
        [.., trouble, last] if words::has("message reason msg description", last) => is_trouble(trouble),
        [.., last] => is_trouble(last),
        [] => false,
    }
}

/// Returns the text of a field that is a string, a mapping with a `message`, or a list that starts with either.
fn error_text(value: &Value) -> Option<&str> {
    let first = value.items().first().unwrap_or(value);
    first.as_str().or(first["message"].as_str()).filter(|text| !text.is_empty())
}

/// Appends to a finding the `message`, `reason` or `error` that stands beside its field, if there is one.
fn with_message(holder: &Value, finding: String) -> String {
    match ["message", "reason", "error"].into_iter().find_map(|key| error_text(&holder[key])) {
        Some(message) => format!("{finding}: {message}"),
        None => finding,
    }
}

/// Returns a status's `reason` or `message` if it suggests trouble. This is the last resort for a status that
/// says nothing else. As on a Pod, a `reason` is usually given only when something is wrong.
pub(super) fn unexplained_trouble(status: &Value) -> Option<&str> {
    let reason = error_text(&status["reason"]).filter(|reason| words::meaning(reason) != Some(Meaning::Good));
    reason.or(error_text(&status["message"]).filter(|message| words::meaning(message) == Some(Meaning::Bad)))
}
