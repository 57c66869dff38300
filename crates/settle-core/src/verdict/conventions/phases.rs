//! Works out what the value of a phase field means, from its words and from what the CRD says about the field.

use serde_json::Value;

use super::{
    kind_names,
    vocabulary::{ON_DUTY, OPERATIONS},
    words::{self, Meaning},
};
use crate::{Json, verdict::status_contract::HeadlineField};

/// Words that can stand beside a good one in a phase without narrowing it to a part of the object.
const FILLER: &str = "a all and application apply are as been cluster date deployment for fully has health in \
    instance is phase reconcile reconciliation release resource resources service state status sync the to use";
/// Words for the end of a life cycle. Beside them in an enum, a word of `ON_THE_WAY` is only a step.
const GOALS: &str = "ready running available active healthy online succeeded completed";
/// Good words that are the last phase of some kinds and an early one of others.
const ON_THE_WAY: &str = "accepted admitted configured provisioned resolved";

/// Returns the meaning of a phase of the object, or of one of its parts, going by its words alone.
pub(super) fn meaning(object: &Value, phase: &str) -> Option<Meaning> {
    let terms = words::terms(phase);
    let is_only = |list: &str| matches!(terms.as_slice(), [word] if words::has(list, word));
    if kind_names::runs_to_completion(object) && is_only("running active started created accepted") {
        return Some(Meaning::InProgress);
    }
    if is_only(ON_DUTY) || (kind_names::is_configuration(object) && is_only("scheduled")) {
        return Some(Meaning::Good);
    }
    match (words::meaning(phase), terms.as_slice()) {
        // `CompletedWithWarnings` is final, so waiting would not help, but it is no clean result either.
        (_, [outcome, with, warnings]) if with == "with" && warnings.starts_with("warning") => {
            words::meaning(outcome).filter(|meaning| *meaning > Meaning::Good).or(Some(Meaning::Step))
        }
        // In `ReadyToInstall` and `UpgradeStarted`, the operation is still ahead or under way.
        (Some(Meaning::Good), [_, link, .., last])
            if words::has("to for", link) && words::has(OPERATIONS, last) =>
        {
            Some(Meaning::InProgress)
        }
        (None | Some(Meaning::Step), _) if words::mentions(phase, OPERATIONS) => Some(Meaning::InProgress),
        (meaning, _) => meaning,
    }
}

/// Returns the meaning of the phase that sums up the object. `field` is what the CRD says about it.
pub(super) fn headline_meaning(
    object: &Value,
    phase: &str,
    field: Option<&HeadlineField>,
) -> Option<Meaning> {
    let by_words = match meaning(object, phase) {
        Some(Meaning::Good) if names_a_part(object, phase) => Some(Meaning::Step),
        meaning => meaning,
    };
    let Some(field) = field else { return by_words };
    let is_guess = match by_words {
        None | Some(Meaning::Step) => true,
        Some(Meaning::InProgress) => {
            !words::is_work(phase) && phase.ends_with("ing") && !words::mentions(phase, GOALS)
        }
        Some(_) => false,
    };
    let described = if is_guess { by_description(phase, &field.description) } else { None };
    described.or_else(|| by_enum(object, phase, by_words, &field.values)).or(by_words)
}

/// Returns true for a phase such as `NetworkReady`, whose good word is about something other than the object.
fn names_a_part(object: &Value, phase: &str) -> bool {
    let kind = words::split(object["kind"].text());
    words::terms(phase).iter().any(|word| {
        words::known_meaning(word).is_none()
            && !kind.contains(word)
            && ![FILLER, OPERATIONS, ON_DUTY, "no"].iter().any(|list| words::has(list, word))
    })
}

/// Returns what the other values of the field's enum show about a phase, if they add anything to its own words.
fn by_enum(object: &Value, phase: &str, by_words: Option<Meaning>, values: &[String]) -> Option<Meaning> {
    let others: Vec<_> = values.iter().filter(|value| *value != phase).collect();
    if others.is_empty() || others.len() == values.len() {
        return None;
    }
    let offers = |list: &str| others.iter().any(|value| words::has(list, &value.to_lowercase()));
    let phase = phase.to_lowercase();
    match by_words {
        None | Some(Meaning::Step) if offers(GOALS) => Some(Meaning::InProgress),
        // If every other value is a way of not being ready, this one is the goal.
        None | Some(Meaning::Step) => {
            let meanings = || others.iter().map(|value| meaning(object, value));
            let is_goal = meanings().all(|meaning| meaning > Some(Meaning::Good))
                && meanings().any(|meaning| meaning == Some(Meaning::InProgress));
            is_goal.then_some(Meaning::Good)
        }
        Some(Meaning::Good) if words::has(ON_THE_WAY, &phase) && offers(GOALS) => Some(Meaning::InProgress),
        // What can complete is not done while it runs, unless it keeps replicas up or can also be stopped and started.
        Some(Meaning::Good) if phase == "running" && offers("succeeded successful complete completed") => {
            let is_service = object["spec"]["replicas"].is_number() || offers("stopped suspended paused");
            (!is_service).then_some(Meaning::InProgress)
        }
        _ => None,
    }
}

/// Returns the meaning of the words with which a description explains a phase, as in `Sealed: ready for use` or
/// `"Sealed" means that it is ready for use`.
fn by_description(phase: &str, description: &str) -> Option<Meaning> {
    description.split(['\n', '.', ';']).find_map(|sentence| {
        let rest = sentence.trim_start_matches(|c: char| !c.is_alphanumeric()).strip_prefix(phase)?;
        let rest = rest.trim_start_matches(['`', '"', '\'', '*', ' ']);
        let explanation = [":", "-", "(", "means ", "indicates ", "when "]
            .iter()
            .find_map(|link| rest.strip_prefix(link))?;
        // Prose says "is being installed" or "until it is ready" of what is not ready.
        if words::mentions(explanation, "being until before will yet but") {
            return Some(Meaning::InProgress);
        }
        // In prose, a word that ends in `ing` is as likely to describe ordinary business as work under way.
        let is_clear = |word: &String| words::meaning_of_word(word) == words::known_meaning(word);
        let prose: Vec<_> = words::split(explanation).into_iter().filter(is_clear).collect();
        words::meaning(&prose.join(" ")).filter(|meaning| *meaning != Meaning::Step)
    })
}
