//! Works out how long a restarted pod must stay up before it counts as ready.
//!
//! A container that keeps crashing is ready for a moment each time that it starts, so that moment proves nothing.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{Json, pod_spec};

/// The least time that a restarted container must stay up.
const MIN_HOLD: Duration = Duration::from_secs(10);
/// A container that ran for longer than this before it ended was not in a crash loop.
const MAX_CRASH_LOOP_RUN: Duration = Duration::from_secs(60);
/// How much longer than its previous run a restarted container must stay up.
const MARGIN: Duration = Duration::from_secs(5);

/// The restart of one container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    /// When the container started again, or `None` while it is still down.
    pub at: Option<Timestamp>,
    /// How long it must stay up to count as ready. If its previous run was short, this is longer than that run.
    pub hold: Duration,
}

/// Returns true if a `terminated` state is how containerd reports a container that went down with its node.
/// That is not a crash of the container.
pub(crate) fn ended_with_its_node(ended: &Value) -> bool {
    ended["reason"] == "Unknown" && ended["exitCode"] == 255
}

/// Returns the most recent restart among the pod's containers that are meant to keep running. One that is
/// still down counts as the most recent.
pub fn latest(pod: &Value) -> Option<Restart> {
    if pod.is_terminating() || pod["status"]["phase"] != "Running" || pod["spec"]["restartPolicy"] != "Always"
    {
        return None;
    }
    pod_spec::container_statuses(pod)
        .filter(|status| !pod_spec::is_plain_init_container(&pod["spec"], &status["name"]))
        .filter_map(last_restart)
        .max_by_key(|restart| (restart.at.is_none(), restart.at))
}

/// Returns the last restart that a container's status shows, if it has ever crashed.
fn last_restart(status: &Value) -> Option<Restart> {
    let ended = status["state"].get("terminated").or(status["lastState"].get("terminated"))?;
    if ended_with_its_node(ended) {
        return None;
    }
    let previous_run = match (ended["startedAt"].time(), ended["finishedAt"].time()) {
        (Some(start), Some(end)) => Duration::try_from(end.duration_since(start)).unwrap_or_default(),
        _ => Duration::ZERO,
    };
    let hold = if previous_run < MAX_CRASH_LOOP_RUN { MIN_HOLD.max(previous_run + MARGIN) } else { MIN_HOLD };
    Some(Restart { at: status["state"]["running"]["startedAt"].time(), hold })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hold_outlasts_the_previous_run_unless_that_was_long() {
        let hold = |finished: &str| {
            let finished = format!("2025-01-01T{finished}Z");
            let ended = json!({"terminated": {"startedAt": "2025-01-01T00:00:00Z", "finishedAt": finished}});
            let status = json!({"phase": "Running", "containerStatuses": [{"lastState": ended}]});
            latest(&json!({"spec": {"restartPolicy": "Always"}, "status": status})).unwrap().hold.as_secs()
        };
        assert_eq!(["00:00:01", "00:00:30", "09:00:00"].map(hold), [10, 35, 10]);
    }

    #[test]
    fn a_container_that_went_down_with_its_node_has_not_crashed() {
        let is_held = |reason: &str| {
            let ended = json!({"terminated": {"exitCode": 255, "reason": reason}});
            let status = json!({"phase": "Running", "containerStatuses": [{"lastState": ended}]});
            latest(&json!({"spec": {"restartPolicy": "Always"}, "status": status})).is_some()
        };
        assert_eq!(["Unknown", "Error"].map(is_held), [false, true]);
    }
}
