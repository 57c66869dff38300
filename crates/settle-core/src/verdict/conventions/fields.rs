//! Walks a status and its nested parts, and gathers evidence from phases, flags, errors and counters.

use serde_json::Value;

use super::{
    conditions::{self, ConditionReader},
    counters,
    evidence::{
        Evidence,
        Sign::{self, *},
    },
    messages, phases,
    words::{self, Meaning},
};
use crate::{Json, verdict::status_contract::StatusContract};

/// A field holds a phase if its name ends with one of these words.
const PHASE_FIELDS: &str = "phase state status health result compliant stage lifecycle outcome condition";
/// A field at the top of the status sums up the object if its name has only these words and those of the kind.
const HEADLINE_WORDS: &str =
    "phase state status health result compliant ready lifecycle stage current overall";
/// A flag whose name ends with one of these words says whether something works.
const READINESS_FLAGS: &str = "ready healthy available";
/// A field with one of these words in its name describes the past or a goal, or is read elsewhere, and is skipped.
const NOT_CURRENT: &str =
    "history previous prev last desired target expected events conditions spec template";
/// A phase with one of these words in its path says whether the latest spec took effect, and so counts even beside a
/// `Ready` condition, which can stay true from an earlier spec.
const SPEC_TOOK_EFFECT: &str = "reconcile reconciliation sync apply rollout transition";
/// How many levels below the top of the status are read.
const MAX_DEPTH: usize = 3;
/// A phase with this many words, separated by spaces, is a sentence.
const MIN_SENTENCE_WORDS: usize = 4;

/// Adds all that the object's status shows to `evidence`. `is_wanted_off` says that its spec pauses or stops it.
pub(super) fn read(
    object: &Value,
    contract: Option<&StatusContract>,
    is_wanted_off: bool,
    evidence: &mut Evidence,
) {
    let mut reader = StatusReader { object, contract, is_wanted_off, evidence };
    match &object["status"] {
        Value::String(phase) => {
            reader.phase(
                &Field { holder: &Value::Null, path: "status", name: &["status".into()], depth: 0 },
                phase,
            );
        }
        status => reader.part(status, "", 0),
    }
}

/// Walks the status of one object.
struct StatusReader<'a> {
    object: &'a Value,
    contract: Option<&'a StatusContract>,
    is_wanted_off: bool,
    evidence: &'a mut Evidence,
}

/// The place of a field in a status.
struct Field<'a> {
    /// The mapping that has the field.
    holder: &'a Value,
    /// The keys that lead to it, joined by dots.
    path: &'a str,
    /// Its key, split into words.
    name: &'a [String],
    /// How many mappings lie between the status and the field.
    depth: usize,
}

impl Field<'_> {
    fn ends_with(&self, list: &str) -> bool {
        self.name.last().is_some_and(|word| words::has(list, word))
    }

    fn mentions(&self, list: &str) -> bool {
        self.name.iter().any(|word| words::has(list, word))
    }
}

impl StatusReader<'_> {
    /// Reads the status, or a mapping that is `depth` levels inside it. `prefix` names it in findings, and ends
    /// with a dot unless it is empty.
    fn part(&mut self, holder: &Value, prefix: &str, depth: usize) {
        if depth <= 1 {
            let reader = ConditionReader {
                object: self.object,
                is_top_level: depth == 0,
                shown_as_ready: self.contract.and_then(|contract| contract.ready_condition.as_deref()),
                is_wanted_off: self.is_wanted_off,
            };
            reader.read(conditions::list_in(holder), self.evidence);
        }
        let spec = if depth == 0 { &self.object["spec"] } else { &Value::Null };
        for (sign, finding) in counters::compare(holder, spec) {
            match prefix.strip_suffix('.') {
                None => self.evidence.add(sign, finding),
                Some(path) => self.evidence.add(sign.max(WeaklyAgainst), format!("{path}: {finding}")),
            }
        }
        for (key, value) in holder.fields() {
            let field = Field { holder, path: &format!("{prefix}{key}"), name: &words::split(key), depth };
            if messages::is_error_field(field.name)
                && let Some(text) = messages::text_of(value)
            {
                let sign = if field.mentions("last previous") { FaintlyAgainst } else { WeaklyAgainst };
                self.evidence.add(sign, format!("{}: {text}", field.path));
            } else if key.starts_with("lastOperation") || !field.mentions(NOT_CURRENT) {
                self.field(&field, value);
            } else if field.mentions("last")
                && field.ends_with(PHASE_FIELDS)
                && words::is_trouble(value.text())
            {
                self.evidence.add(FaintlyAgainst, format!("{} is {}", field.path, value.text()));
            }
        }
    }

    fn field(&mut self, field: &Field<'_>, value: &Value) {
        match value {
            Value::String(text) if let Some(sign) = counters::progress(field.name, text) => {
                self.evidence.add(sign, format!("{} is {text}", field.path));
            }
            Value::String(text) if field.ends_with(PHASE_FIELDS) || self.is_headline(field) => {
                self.phase(field, text);
            }
            Value::String(text)
                if let Some(wanted) = wanted_version(field).filter(|wanted| wanted != text) =>
            {
                self.evidence.add(WeaklyAgainst, format!("{} is {text}, and not yet {wanted}", field.path));
            }
            Value::Bool(flag) => {
                if let Some(sign) = self.sign_of_flag(field, *flag) {
                    self.add(sign, field, &flag.to_string());
                }
            }
            Value::Object(_) | Value::Array(_) if field.depth < MAX_DEPTH => {
                for part in value.items().iter().chain([value]).filter(|part| part.is_object()) {
                    self.part(part, &format!("{}.", field.path), field.depth + 1);
                }
            }
            _ => {}
        }
    }

    /// Returns true if the field sums up the whole object, by its name or because the CRD says so.
    fn is_headline(&self, field: &Field<'_>) -> bool {
        let is_plain = |word: &String| {
            words::has(HEADLINE_WORDS, word) || words::split(self.object["kind"].text()).contains(word)
        };
        let holds_phase = field.ends_with(PHASE_FIELDS) || field.name == ["ready"];
        (field.depth == 0 && holds_phase && field.name.iter().all(is_plain))
            || (self.contract.is_some_and(|contract| contract.headline(field.path).is_some())
                && !field.ends_with("message reason"))
    }

    fn phase(&mut self, field: &Field<'_>, phase: &str) {
        if phase.is_empty() {
            return;
        }
        let sign = if self.is_headline(field) {
            let described = self.contract.and_then(|contract| contract.headline(field.path));
            match phases::headline_meaning(self.object, phase, described) {
                Some(Meaning::Good) => Some(WeaklyFor),
                // A controller that writes a sentence in place of a phase is explaining what is in its way.
                None | Some(Meaning::Step) if phase.split_whitespace().count() >= MIN_SENTENCE_WORDS => {
                    Some(WeaklyAgainst)
                }
                Some(Meaning::Step) => None,
                Some(_) => Some(StronglyAgainst),
                None => Some(Unclear),
            }
        } else {
            self.sign_of_detail(field, phase)
        };
        if let Some(sign) = sign {
            self.add(sign, field, phase);
        }
    }

    /// Returns what the phase of one part or aspect of the object shows.
    fn sign_of_detail(&self, field: &Field<'_>, phase: &str) -> Option<Sign> {
        // A controller often sets `Ready` for its own work, and passes on beside it the health of what it runs.
        let is_health = field.depth <= 1 && (field.name == ["health"] || field.path.starts_with("health."));
        let is_about_spec = field.depth <= 1 && words::mentions(field.path, SPEC_TOOK_EFFECT);
        match phases::meaning(self.object, phase)? {
            _ if words::is_unused(phase) => None,
            Meaning::Step => None,
            Meaning::Good => Some(WeaklyFor),
            Meaning::Off if self.is_wanted_off => None,
            Meaning::Bad if is_health => Some(StronglyAgainst),
            Meaning::InProgress | Meaning::Bad
                if is_about_spec && (words::is_work(phase) || words::is_trouble(phase)) =>
            {
                Some(StronglyAgainst)
            }
            Meaning::Off | Meaning::InProgress | Meaning::Bad => Some(WeaklyAgainst),
        }
    }

    fn sign_of_flag(&self, field: &Field<'_>, flag: bool) -> Option<Sign> {
        let name = field.name.join(" ");
        let is_readiness = field.ends_with(READINESS_FLAGS) || field.name == ["ready", "to", "use"];
        let is_about_object = field.depth == 0 && field.name.len() == 1;
        match (words::meaning(&name), flag) {
            _ if words::is_offer(&name) => None,
            (Some(Meaning::Good), true) if field.depth == 0 || is_readiness => Some(WeaklyFor),
            (Some(Meaning::Good | Meaning::Step), false) if is_readiness || is_about_object => {
                Some(WeaklyAgainst)
            }
            (Some(Meaning::Good | Meaning::Step), false) if field.depth == 0 => Some(FaintlyAgainst),
            (Some(Meaning::Bad), true) if name != "warning" => Some(WeaklyAgainst),
            (Some(Meaning::InProgress), true) if field.depth == 0 && words::is_work(&name) => {
                Some(WeaklyAgainst)
            }
            (Some(Meaning::Off), true) if is_about_object && !self.is_wanted_off => Some(WeaklyAgainst),
            (None, _) if self.is_headline(field) => Some(if flag { WeaklyFor } else { WeaklyAgainst }),
            _ => None,
        }
    }

    fn add(&mut self, sign: Sign, field: &Field<'_>, value: &str) {
        let finding = format!("{} is {value}", field.path);
        let finding = match sign {
            StronglyFor | WeaklyFor => finding,
            Unclear => format!("{finding}, which does not tell whether it works"),
            _ => messages::with_message(field.holder, finding),
        };
        self.evidence.add(sign, finding);
    }
}

/// Returns the `desiredVersion` or the like that stands beside a field such as `currentVersion`.
fn wanted_version<'a>(field: &Field<'a>) -> Option<&'a str> {
    let key = field.path.rsplit('.').next()?;
    let noun = key.strip_prefix("current").filter(|noun| words::has("Version Revision Image", noun))?;
    let beside = |goal: &&str| field.holder[format!("{goal}{noun}")].as_str();
    ["desired", "target", "update"].iter().find_map(beside).filter(|wanted| !wanted.is_empty())
}
