//! A container that keeps crashing is ready for a moment each time that it starts. So a pod that has
//! restarted counts only once it has stayed up for a while.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{Json, pod_spec};

const SHORTEST_HOLD: Duration = Duration::from_secs(10);
/// A container that lasted longer than this was not in a crash loop.
const MAX_LOOP: Duration = Duration::from_secs(60);
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    /// When the container came back. `None` while it is down.
    pub at: Option<Timestamp>,
    /// How long it must stay up: for longer than it did before.
    pub hold: Duration,
}

/// Whether a `terminated` state is containerd's report of a container that went down with its node, which is no
/// crash of its own.
pub(crate) fn ended_with_its_node(ended: &Value) -> bool {
    ended["reason"] == "Unknown" && ended["exitCode"] == 255
}

/// The latest restart of a container that is meant to keep running.
pub fn latest(pod: &Value) -> Option<Restart> {
    if pod.is_terminating() || pod["status"]["phase"] != "Running" || pod["spec"]["restartPolicy"] != "Always"
    {
        return None;
    }
    let is_long_running = |status: &&Value| {
        let is_plain_init =
            |spec: &Value| spec["name"] == status["name"] && spec["restartPolicy"] != "Always";
        !pod["spec"]["initContainers"].items().iter().any(is_plain_init)
    };
    let restart = |status: &Value| {
        let ended =
            [&status["state"], &status["lastState"]].into_iter().find_map(|state| state.get("terminated"))?;
        if ended_with_its_node(ended) {
            return None;
        }
        let lasted = ended["finishedAt"].time().zip(ended["startedAt"].time());
        let lasted = lasted.and_then(|(end, start)| Duration::try_from(end.duration_since(start)).ok());
        let hold = lasted.filter(|lasted| *lasted < MAX_LOOP).unwrap_or_default() + MARGIN;
        Some(Restart { at: status["state"]["running"]["startedAt"].time(), hold: hold.max(SHORTEST_HOLD) })
    };
    let restarts = pod_spec::container_statuses(pod).filter(is_long_running).filter_map(restart);
    restarts.max_by_key(|restart| (restart.at.is_none(), restart.at))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hold_outlasts_the_previous_run_unless_that_was_long() {
        let hold = |finished: &str| {
            let ended = json!({"terminated": {"startedAt": "2025-01-01T00:00:00Z", "finishedAt": format!("2025-01-01T{finished}Z")}});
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
