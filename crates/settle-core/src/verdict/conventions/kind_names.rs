//! Guesses from the name of an object's kind what sort of thing it is.

use serde_json::Value;

use super::words;
use crate::Json;

/// A kind whose name ends with one of these words runs to completion.
const RUNS_TO_COMPLETION: &str = "job run workflow backup restore build migration experiment snapshot test \
    execution operation scan upgrade promotion";
/// A kind with one of these words in its name starts runs on a timetable, and is not one itself.
const RECURS: &str = "cron scheduled recurring periodic";
/// A kind whose name ends with one of these words is usually read by a controller, and not reported on.
const CONFIGURATION: &str = "config settings defaults parameters preset profile template composition rule rules \
    filter middleware monitor schedule";

/// Returns true for a kind such as `Backup`, for which `Running` means that it is not done yet.
pub(super) fn runs_to_completion(object: &Value) -> bool {
    ends_with(object, RUNS_TO_COMPLETION) && !recurs(object)
}

/// Returns true for a kind such as `ProxyConfig` or `CronBackup`, which may well work and have nothing to report.
pub(super) fn is_configuration(object: &Value) -> bool {
    ends_with(object, CONFIGURATION) || recurs(object)
}

fn recurs(object: &Value) -> bool {
    words::mentions(object["kind"].text(), RECURS)
}

fn ends_with(object: &Value, list: &str) -> bool {
    words::split(object["kind"].text()).last().is_some_and(|word| words::has(list, word))
}
