//! Reads the plain fields of a status and of its parts: phases, flags, errors and counters.

use serde_json::Value;

use super::{
    Evidence, conditions, counters,
    words::{self, Tone},
};
use crate::Json;

/// The last word in the name of a field that holds a phase.
const PHASES: &str = "phase state status health result compliant";
/// Fields named with one of these tell of the past or of a wish, not of how things are.
const NOT_NOW: &str = "history previous prev last desired target expected events conditions spec template";
/// The last word in the name of a kind that runs to an end, so that `Running` is not there yet.
const FINITE: &str = "job run workflow backup restore build migration experiment snapshot test";
const MAX_DEPTH: usize = 3;

pub(super) fn read(object: &Value, evidence: &mut Evidence) {
    let is_finite = words::split(object["kind"].text()).last().is_some_and(|word| words::has(FINITE, word));
    Reader { object, is_finite, evidence }.part(&object["status"], "", 0);
}

struct Reader<'a> {
    object: &'a Value,
    is_finite: bool,
    evidence: &'a mut Evidence,
}

impl Reader<'_> {
    /// `path` names the part for a reason, and ends with a dot unless it is empty.
    fn part(&mut self, holder: &Value, path: &str, depth: usize) {
        if depth <= 1 {
            conditions::read(self.object, &holder["conditions"], depth == 0, self.evidence);
        }
        let spec = if depth == 0 { &self.object["spec"] } else { &Value::Null };
        for (is_met, finding) in counters::compare(holder, spec) {
            match (is_met, depth) {
                (true, _) if finding.contains("updated") => {}
                (true, _) => self.evidence.supports(finding),
                (false, 0) => self.evidence.against(finding),
                (false, _) => self.evidence.doubts(format!("{}: {finding}", path.trim_end_matches('.'))),
            }
        }
        for (key, value) in holder.fields() {
            let name = words::split(key);
            let is_now =
                key.starts_with("lastOperation") || !name.iter().any(|word| words::has(NOT_NOW, word));
            let label = format!("{path}{key}");
            if let Some(text) = complaint(value).filter(|_| is_complaint(&name)) {
                self.evidence.doubts(format!("{label}: {text}"));
            } else if is_now {
                self.field(holder, &label, &name, value, depth);
            }
        }
    }

    fn field(&mut self, holder: &Value, label: &str, name: &[String], value: &Value, depth: usize) {
        let holds_phase = name.last().is_some_and(|word| words::has(PHASES, word)) || name == ["ready"];
        match value {
            Value::String(text) if let Some(is_met) = counters::ratio(name, text) => match is_met {
                true => self.evidence.supports(format!("{label} is {text}")),
                false => self.evidence.doubts(format!("{label} is {text}")),
            },
            Value::String(text) if holds_phase => {
                let finding = format!("{label} is {text}");
                let is_under_way =
                    self.is_finite && words::has("running active started", &text.to_lowercase());
                match if is_under_way { Some(Tone::Busy) } else { words::tone(text) } {
                    Some(Tone::Good) => self.evidence.supports(finding),
                    Some(_) if depth == 0 && name.len() == 1 => {
                        self.evidence.against(with_message(holder, finding))
                    }
                    Some(_) => self.evidence.doubts(with_message(holder, finding)),
                    None => {}
                }
            }
            Value::Bool(flag) => {
                let finding = format!("{label} is {flag}");
                let is_readiness =
                    name.last().is_some_and(|word| words::has("ready healthy available", word));
                match (words::tone(&name.join(" ")), flag) {
                    (Some(Tone::Good), true) if depth == 0 || is_readiness => self.evidence.supports(finding),
                    (Some(Tone::Good), false) if depth == 0 || is_readiness => {
                        self.evidence.doubts(with_message(holder, finding))
                    }
                    (Some(Tone::Bad), true) if name != ["warning"] => {
                        self.evidence.doubts(with_message(holder, finding))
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

/// `error`, `validationErrors`, `failureMessage`; not `lastErrorTime`.
fn is_complaint(name: &[String]) -> bool {
    let is_trouble = |word: &str| words::has("err error errors failure failures", word);
    match name {
        [.., trouble, last] if words::has("message reason msg description", last) => is_trouble(trouble),
        [.., last] => is_trouble(last),
        [] => false,
    }
}

fn complaint(value: &Value) -> Option<&str> {
    let first = value.items().first().unwrap_or(value);
    first.as_str().or(first["message"].as_str()).filter(|text| !text.is_empty())
}

fn with_message(holder: &Value, finding: String) -> String {
    match ["message", "reason", "error"].into_iter().find_map(|key| complaint(&holder[key])) {
        Some(message) => format!("{finding}: {message}"),
        None => finding,
    }
}

/// For a status that says nothing else. As on a Pod, a `reason` is given only for trouble.
pub(super) fn remark(status: &Value) -> Option<&str> {
    let reason = complaint(&status["reason"]).filter(|reason| words::tone(reason) != Some(Tone::Good));
    reason.or(complaint(&status["message"]).filter(|message| words::tone(message) == Some(Tone::Bad)))
}
