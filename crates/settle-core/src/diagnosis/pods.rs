//! What is wrong with one pod, in the order of its life: scheduling, its node, volumes, containers.

use serde_json::Value;

use super::{Finding, Log, ObjectLookup, last_event, latest};
use crate::{
    Json, ObjectId,
    kinds::{CLAIM, NODE, SECRET},
    pod_spec,
    text::count,
};

pub(super) fn examine(pod: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let mut findings = trouble(pod, scene);
    let references = pod_spec::config_refs(&pod["spec"], pod.namespace()).into_iter().map(|config| config.id);
    let secrets: Vec<ObjectId> = references.filter(|id| id.kind.pair() == SECRET).collect();
    findings.iter_mut().for_each(|finding| finding.secrets.clone_from(&secrets));
    findings
}

fn trouble(pod: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let status = &pod["status"];
    let Some(node) = pod["spec"]["nodeName"].as_str() else { return unscheduled(pod, scene) };
    if status["phase"] == "Succeeded" {
        return Vec::new();
    }
    if pod.true_condition("Ready").is_none()
        && let Some(sick) = scene.get(NODE, "", node).and_then(sick_node)
    {
        return vec![Finding::new(pod, "on a sick node", format!("its node {node} is not ready")), sick];
    }
    if pod.is_terminating() {
        let finalizers = pod["metadata"]["finalizers"].texts().collect::<Vec<_>>().join(", ");
        let held =
            if finalizers.is_empty() { String::new() } else { format!(", and is held by {finalizers}") };
        return vec![Finding::new(pod, "terminating", format!("is being deleted{held}"))];
    }
    if let Some(reason) = status["reason"].as_str() {
        return vec![Finding::new(pod, reason, format!("{reason}: {}", status["message"].text().trim()))];
    }
    let in_container = pod_spec::container_statuses(pod).find_map(|status| container(pod, status, scene));
    Vec::from_iter(in_container.or_else(|| closed_gate(pod)))
}

fn unscheduled(pod: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let Some(condition) = pod.condition("PodScheduled") else { return Vec::new() };
    // The rest is about what else the scheduler could not do.
    let message = condition["message"].text();
    let message = [" no new claims to deallocate", " preemption: ", ". not found"]
        .iter()
        .fold(message, |message, tail| message.split(tail).next().unwrap_or_default());
    let mut findings = vec![Finding::new(
        pod,
        "unscheduled",
        format!("cannot be scheduled: {}", message.trim_end_matches(['.', ','])),
    )];

    let claims = pod_spec::claims(pod).filter_map(|name| scene.get(CLAIM, pod.namespace(), &name));
    for claim in claims.filter(|claim| claim["status"]["phase"] != "Bound") {
        let why =
            last_event(claim, scene).map(|event| format!(": {}", event.cause.reason)).unwrap_or_default();
        findings.push(Finding::new(claim, "unbound", format!("not bound{why}")));
    }
    if message.contains("taint") {
        findings.extend(scene.all(NODE, "").into_iter().find_map(sick_node));
    }
    findings
}

fn sick_node(node: &Value) -> Option<Finding> {
    let why = match node.condition("Ready") {
        Some(ready) if ready["status"] == "True" => return None,
        Some(ready) => ready["message"].text().trim_end_matches('.'),
        None => "its kubelet has not reported",
    };
    Some(Finding::new(node, "sick node", format!("not ready: {why}")))
}

fn container(pod: &Value, status: &Value, scene: &impl ObjectLookup) -> Option<Finding> {
    let name = status["name"].text();
    let is_init = pod["spec"]["initContainers"]
        .items()
        .iter()
        .any(|spec| spec["name"] == name && spec["restartPolicy"] != "Always");
    let subject = format!("{}container \"{name}\"", if is_init { "init " } else { "" });
    let finding =
        |topic: &str, text: &str| Finding::new(pod, &format!("{name} {topic}"), format!("{subject} {text}"));
    let with_log = |previous: bool, finding: Finding| Finding {
        log: Some(Log { container: name.into(), previous }),
        ..finding
    };
    let event = |wanted: &dyn Fn(&str, &str) -> bool| {
        let is_about_it = |event: &&Value| {
            let path = event["involvedObject"]["fieldPath"].text();
            (path.is_empty() || path.ends_with(&format!("{{{name}}}")))
                && wanted(event["reason"].text(), event["message"].text())
        };
        latest(scene.events(pod).into_iter().filter(is_about_it))
            .map(|event| event["message"].text().trim_end_matches([' ', ':', '\n']))
    };

    let (state, image) = (&status["state"], status["image"].text());
    let message = state["waiting"]["message"].text();
    match state["waiting"]["reason"].text() {
        "InvalidImageName" => {
            return Some(Finding {
                is_hopeless: true,
                ..finding("image", &format!("names the invalid image \"{image}\""))
            });
        }
        "ErrImageNeverPull" => {
            let text = format!("needs the image \"{image}\", which its node lacks and may not pull");
            return Some(Finding { is_hopeless: true, ..finding("image", &text) });
        }
        "ErrImagePull" | "ImagePullBackOff" => {
            let said = event(&|_, message| message.starts_with("Failed to pull image")).unwrap_or(message);
            return Some(finding(
                "image",
                &format!("cannot pull the image \"{image}\": {}", pull_error(said)),
            ));
        }
        "ContainerCreating" | "PodInitializing" => {
            let is_setup = |reason: &str, _: &str| {
                reason.starts_with("Failed") && reason != "FailedScheduling" || reason == "NetworkNotReady"
            };
            return event(&is_setup).map(|why| Finding::new(pod, "setup", format!("cannot start: {why}")));
        }
        "" | "CrashLoopBackOff" | "RunContainerError" => {}
        _ => {
            return Some(Finding {
                is_hopeless: message.contains("runAsNonRoot"),
                ..finding("config", &format!("cannot start: {message}"))
            });
        }
    }

    let Some(ended) = state.get("terminated").or(status["lastState"].get("terminated")) else {
        return match event(&|reason, _| reason == "Unhealthy") {
            _ if status["ready"] == true || state["running"].is_null() => None,
            Some(probe) => Some(with_log(false, finding("probe", &format!("is not ready: {probe}")))),
            None => Some(with_log(
                false,
                finding("running", if is_init { "has not finished" } else { "is running, but not ready" }),
            )),
        };
    };
    let may_end = is_init || pod["spec"]["restartPolicy"] != "Always";
    if may_end && ended["exitCode"] == 0 {
        return None;
    }
    if ended["reason"] == "StartError" {
        let why = ended["message"].text().rsplit("during container init: ").next().unwrap_or_default();
        let why = why.rsplit("container process: ").next().unwrap_or_default().trim_end_matches(": unknown");
        return Some(Finding {
            is_hopeless: why.starts_with("exec: "),
            ..finding("crash", &format!("cannot start: {why}"))
        });
    }
    let probe = event(&|reason, message| reason == "Unhealthy" && !message.starts_with("Readiness"));
    let mut text = match ended["reason"].text() {
        "OOMKilled" => "ran out of memory".to_owned(),
        _ if crate::restarts::ended_with_its_node(ended) => "went down with its node".to_owned(),
        _ => format!("exited with code {}", ended["exitCode"].int()),
    };
    if let Ok(restarts @ 1..) = usize::try_from(status["restartCount"].int()) {
        text += &format!(", restarted {}", count(restarts, "time"));
    }
    text.extend(probe.map(|probe| format!(": {probe}")));
    Some(with_log(state["terminated"].is_null(), finding("crash", &text)))
}

/// A runtime's error, without the wrappers that only name the image or its registry again.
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

fn closed_gate(pod: &Value) -> Option<Finding> {
    let mut gates = pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
    let closed = gates.find(|gate| pod.true_condition(gate).is_none())?;
    Some(Finding::new(pod, "gate", format!("waits for its readiness gate {closed}")))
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
