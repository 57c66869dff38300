//! Recognises an object that is paused or stopped because its spec asks for that.

use serde_json::Value;

use super::words::{self, Meaning};
use crate::Json;

/// A flag of the spec with one of these names switches the object off when it is true.
const OFF_SWITCHES: &str = "pause paused suspend suspended stop stopped halt halted hibernate hibernated \
    shutdown disable disabled offline";
/// A flag of the spec with one of these names switches the object off when it is false.
const ON_SWITCHES: &str = "running enabled enable active online started";
/// A field of the spec whose name ends with one of these words can name the state that is wanted.
const WANTED_STATE: &str = "state status phase strategy power";
/// A field of the status whose name ends with one of these words can name the state that has been reached.
const ACTUAL_STATE: &str = "state status phase";

/// Returns true if the object's spec or an annotation asks for it to be paused, stopped or scaled to nothing.
pub(super) fn is_wanted(object: &Value) -> bool {
    let spec = &object["spec"];
    let is_switched_off = |(key, value): (&String, &Value)| match value.as_bool() {
        Some(flag) => words::has(if flag { OFF_SWITCHES } else { ON_SWITCHES }, key),
        None => words::has("hibernation hibernate", key) && value["enabled"] == true,
    };
    let is_annotated = |(key, value): (&String, &Value)| {
        let name = key.rsplit('/').next().unwrap_or(key);
        (words::has(OFF_SWITCHES, name) || name == "hibernation") && words::has("true on", value.text())
    };
    spec["replicas"] == 0
        || spec.fields().any(is_switched_off)
        || state_that_is_off(spec, WANTED_STATE).is_some()
        || stops_a_part(spec)
        || object["metadata"]["annotations"].fields().any(is_annotated)
}

/// Returns the word with which the status says that the object is off, unless it also reports trouble or a change
/// that is not finished.
pub(super) fn reached(object: &Value) -> Option<&str> {
    let status = &object["status"];
    let conditions = || status["conditions"].items().iter();
    let is_unsettled = |text: &str| words::is_trouble(text) || words::is_work(text);
    let is_half_updated = status["updatedReplicas"].as_i64().is_some_and(|n| n < status["replicas"].int());
    if is_half_updated
        || ["phase", "state", "status"].iter().any(|key| is_unsettled(status[key].text()))
        || conditions().any(|c| c["status"] == "True" && words::is_trouble(c["type"].text()))
        || conditions().any(|c| {
            words::has("Ready Synced Reconciled", c["type"].text())
                && c["status"] != "True"
                && is_unsettled(c["reason"].text())
        })
    {
        return None;
    }
    // A `Paused` condition is left out. It says that the controller has let go, and not in what state.
    let by_condition = conditions().find_map(|condition| match condition["type"].text() {
        "Ready" | "Available" | "Running" if condition["status"] == "False" => {
            Some(condition["reason"].text()).filter(|reason| is_off(reason))
        }
        name if name != "Paused" && condition["status"] == "True" && words::terms(name).len() == 1 => {
            Some(name).filter(|name| is_off(name))
        }
        _ => None,
    });
    // A part of the status speaks only if a part of the spec made the request, or an idle feature would do.
    let by_part = parts(status).find_map(|part| stopped_state(part, ACTUAL_STATE));
    state_that_is_off(status, ACTUAL_STATE)
        .or(by_condition)
        .or(by_part.filter(|_| stops_a_part(&object["spec"])))
}

/// Returns the state that the spec asks for, if that is off and the same field of the status still looks good.
pub(super) fn outstanding(object: &Value) -> Option<&str> {
    let is_running = |key: &&str| words::meaning(object["status"][key].text()) == Some(Meaning::Good);
    let wanted = state_that_is_off(&object["spec"], "state")?;
    ["state", "currentState", "powerState"].iter().any(is_running).then_some(wanted)
}

/// Returns true if a mapping in the spec asks for a stop, as `job: {state: suspended}` does.
fn stops_a_part(spec: &Value) -> bool {
    parts(spec).any(|part| stopped_state(part, WANTED_STATE).is_some())
}

fn parts(holder: &Value) -> impl Iterator<Item = &Value> {
    holder.fields().map(|(_, part)| part)
}

/// Returns the state of a part that is stopped. A word such as `Disabled` is about one feature, and does not count.
fn stopped_state<'a>(part: &'a Value, names: &str) -> Option<&'a str> {
    state_that_is_off(part, names)
        .filter(|state| words::mentions(state, "suspended stopped paused hibernated"))
}

/// Returns the value of a field that says "off", and whose name ends with one of `names`.
fn state_that_is_off<'a>(holder: &'a Value, names: &str) -> Option<&'a str> {
    let is_state = |key: &str| {
        let name = words::split(key);
        let is_qualifier = |word: &String| words::has("desired target current power run printable", word);
        name.split_last().is_some_and(|(last, rest)| words::has(names, last) && rest.iter().all(is_qualifier))
    };
    holder.fields().find_map(|(key, value)| value.as_str().filter(|text| is_state(key) && is_off(text)))
}

fn is_off(text: &str) -> bool {
    words::meaning(text) == Some(Meaning::Off) || words::split(text) == ["scaled", "to", "zero"]
}
