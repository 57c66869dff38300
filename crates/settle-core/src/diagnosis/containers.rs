//! Finds out why one container of a pod cannot start, keeps crashing, or is not ready.

use serde_json::Value;

use super::{
    events::latest,
    finding::{Finding, Log},
    lookup::ObjectLookup,
};
use crate::{Json, pod_spec, restarts, text::count};

/// Examines the container of `pod` that has this `status`. Returns `None` if nothing is wrong with it.
pub(super) fn examine(pod: &Value, status: &Value, cluster: &impl ObjectLookup) -> Option<Finding> {
    let container = Container {
        pod,
        status,
        name: status["name"].text(),
        is_init: pod_spec::is_plain_init_container(&pod["spec"], &status["name"]),
        cluster,
    };
    match status["state"]["waiting"]["reason"].text() {
        // For these reasons, the cause lies in how the container's last run ended.
        "" | "CrashLoopBackOff" | "RunContainerError" => {}
        reason => return container.why_waiting(reason),
    }
    match status["state"].get("terminated").or(status["lastState"].get("terminated")) {
        Some(ended) => container.why_ended(ended),
        None => container.why_not_ready(),
    }
}

/// The container that is being examined.
struct Container<'a, L> {
    pod: &'a Value,
    status: &'a Value,
    name: &'a str,
    /// Whether it is an init container that runs to completion.
    is_init: bool,
    cluster: &'a L,
}

impl<L: ObjectLookup> Container<'_, L> {
    /// Explains a container that the kubelet cannot create, given the `reason` of its waiting state.
    fn why_waiting(&self, reason: &str) -> Option<Finding> {
        let image = self.status["image"].text();
        let message = self.status["state"]["waiting"]["message"].text();
        match reason {
            "InvalidImageName" => {
                let text = format!("names the invalid image \"{image}\"");
                Some(Finding { is_unrecoverable: true, ..self.finding("image", &text) })
            }
            "ErrImageNeverPull" => {
                let text = format!("needs the image \"{image}\", which its node lacks and may not pull");
                Some(Finding { is_unrecoverable: true, ..self.finding("image", &text) })
            }
            "ErrImagePull" | "ImagePullBackOff" => {
                let event = self.last_event(|_, message| message.starts_with("Failed to pull image"));
                let why = pull_error(event.unwrap_or(message));
                Some(self.finding("image", &format!("cannot pull the image \"{image}\": {why}")))
            }
            "ContainerCreating" | "PodInitializing" => {
                let why = self.last_event(|reason, _| {
                    (reason.starts_with("Failed") && reason != "FailedScheduling")
                        || reason == "NetworkNotReady"
                })?;
                Some(Finding::new(self.pod, "setup", format!("cannot start: {why}")))
            }
            _ => {
                let finding = self.finding("config", &format!("cannot start: {message}"));
                Some(Finding { is_unrecoverable: message.contains("runAsNonRoot"), ..finding })
            }
        }
    }

    /// Explains a container that is on its first run and is not ready.
    fn why_not_ready(&self) -> Option<Finding> {
        let failed_probe = self.last_event(|reason, _| reason == "Unhealthy");
        if self.status["ready"] == true || self.status["state"]["running"].is_null() {
            return None;
        }
        let finding = match failed_probe {
            Some(probe) => self.finding("probe", &format!("is not ready: {probe}")),
            None if self.is_init => self.finding("running", "has not finished"),
            None => self.finding("running", "is running, but not ready"),
        };
        Some(Finding { log: Some(Log { container: self.name.into(), previous: false }), ..finding })
    }

    /// Explains how the container's current or previous run `ended`, unless it was meant to end and succeeded.
    fn why_ended(&self, ended: &Value) -> Option<Finding> {
        let may_end = self.is_init || self.pod["spec"]["restartPolicy"] != "Always";
        if may_end && ended["exitCode"] == 0 {
            return None;
        }
        if ended["reason"] == "StartError" {
            let why = ended["message"].text().rsplit("during container init: ").next().unwrap_or_default();
            let why =
                why.rsplit("container process: ").next().unwrap_or_default().trim_end_matches(": unknown");
            let finding = self.finding("crash", &format!("cannot start: {why}"));
            return Some(Finding { is_unrecoverable: why.starts_with("exec: "), ..finding });
        }
        let mut text = match ended["reason"].text() {
            "OOMKilled" => "ran out of memory".to_owned(),
            _ if restarts::ended_with_its_node(ended) => "went down with its node".to_owned(),
            _ => format!("exited with code {}", ended["exitCode"].int()),
        };
        if let Ok(restarts @ 1..) = usize::try_from(self.status["restartCount"].int()) {
            text += &format!(", restarted {}", count(restarts, "time"));
        }
        // A failed liveness or startup probe kills the container. A failed readiness probe does not.
        if let Some(probe) =
            self.last_event(|reason, message| reason == "Unhealthy" && !message.starts_with("Readiness"))
        {
            text += &format!(": {probe}");
        }
        let log = Log { container: self.name.into(), previous: self.status["state"]["terminated"].is_null() };
        Some(Finding { log: Some(log), ..self.finding("crash", &text) })
    }

    /// Returns a finding whose reason is the container's name followed by `text`.
    fn finding(&self, topic: &str, text: &str) -> Finding {
        let name = self.name;
        let kind = if self.is_init { "init container" } else { "container" };
        Finding::new(self.pod, &format!("{name} {topic}"), format!("{kind} \"{name}\" {text}"))
    }

    /// Returns the message of the latest event about this container or its whole pod that `is_wanted`
    /// accepts, given its reason and its message.
    fn last_event(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Option<&str> {
        let is_relevant = |event: &&Value| {
            let path = event["involvedObject"]["fieldPath"].text();
            let is_about_it = path.is_empty() || path.ends_with(&format!("{{{}}}", self.name));
            is_about_it && is_wanted(event["reason"].text(), event["message"].text())
        };
        let event = latest(self.cluster.events(self.pod).into_iter().filter(is_relevant))?;
        Some(event["message"].text().trim_end_matches([' ', ':', '\n']))
    }
}

/// Strips from a failed pull's message the layers of context that only repeat the image's name or its registry.
fn pull_error(mut message: &str) -> &str {
    const WRAPPERS: [(&str, &str); 9] = [
        ("Failed to pull image \"", "\": "),
        ("Back-off pulling image \"", "\": ErrImagePull: "),
        ("rpc error: ", "desc = "),
        ("failed to pull and unpack image \"", "\": "),
        ("failed to resolve reference \"", "\": "),
        ("failed to resolve image", ": "),
        ("failed to do request", ": "),
        ("pulling from host ", "]: "),
        ("unexpected status from ", ": "),
    ];
    for (start, end) in WRAPPERS {
        message = message
            .strip_prefix(start)
            .and_then(|rest| rest.split_once(end))
            .map_or(message, |(_, rest)| rest);
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_pull_is_reduced_to_the_registry_s_answer() {
        let wrappers = r#"Failed to pull image "r:5000/a:1": failed to pull and unpack image "r:5000/a:1": "#;
        for error in [
            r#"failed to resolve reference "r:5000/a:1": pulling from host r:5000 failed with status code [manifests 1]"#,
            r#"failed to resolve reference "r:5000/a:1": unexpected status from HEAD request to http://r:5000/v2/a/manifests/1"#,
            "failed to resolve image: unexpected status from HEAD request to http://r:5000/v2/a/manifests/1",
        ] {
            assert_eq!(pull_error(&format!("{wrappers}{error}: 403 Forbidden")), "403 Forbidden");
        }
    }
}
