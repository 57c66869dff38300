//! Rules for custom resources that hand their work to another object, their *delegate*, and say nothing of how it went.
//! They count as part of the pack, but are code because a rule in CEL sees only one object.

use std::time::Duration;

use serde_json::Value;

use super::{
    context::{Context, Delegate},
    state::{State, Verdict},
    status::explain,
    workloads,
};
use crate::{GroupKind, Json, ObjectId, kinds};

/// The kind with which the Operator Lifecycle Manager (OLM) installs an operator.
const SUBSCRIPTION: (&str, &str) = ("operators.coreos.com", "Subscription");
/// The kind with which k3s and RKE2 install a chart.
const HELM_CHART: (&str, &str) = ("helm.cattle.io", "HelmChart");
/// The conditions of a Subscription which say that OLM cannot install what it asks for.
const SUBSCRIPTION_FAILURES: [&str; 3] = ["ResolutionFailed", "BundleUnpackFailed", "InstallPlanFailed"];
/// How long after a change to a HelmChart its Job may be missing because the controller is replacing it.
const JOB_REPLACEMENT: Duration = Duration::from_secs(10);

/// Returns the id of the object whose state decides the verdict on `object`, if it names one.
pub fn delegate_of(object: &Value) -> Option<ObjectId> {
    let ((group, kind), field) = match GroupKind::of(object).pair() {
        SUBSCRIPTION => ((SUBSCRIPTION.0, "ClusterServiceVersion"), "installedCSV"),
        HELM_CHART => (kinds::JOB, "jobName"),
        _ => return None,
    };
    let name = object["status"][field].text();
    (!name.is_empty()).then(|| ObjectId::new(group, kind, object.namespace(), name))
}

/// Returns the verdict on an object of one of these kinds, or `None` for any other kind.
pub(super) fn evaluate(kind: &GroupKind, object: &Value, context: &Context) -> Option<Verdict> {
    match kind.pair() {
        SUBSCRIPTION => Some(subscription(object, context)),
        HELM_CHART => Some(helm_chart(object, context)),
        _ => None,
    }
}

/// A Subscription is ready once its ClusterServiceVersion has succeeded, and no upgrade is under way. OLM names that
/// object in `installedCSV` as soon as it exists.
fn subscription(object: &Value, context: &Context) -> Verdict {
    if let Some(failure) = SUBSCRIPTION_FAILURES.iter().find_map(|name| object.true_condition(name)) {
        return Verdict::pending(explain(failure));
    }
    let pending_plan = object.true_condition("InstallPlanPending");
    let Some(id) = delegate_of(object) else {
        return Verdict::pending(match pending_plan.or(object.true_condition("CatalogSourcesUnhealthy")) {
            Some(condition) => format!("nothing is installed yet: {}", explain(condition)),
            None => "nothing is installed yet".into(),
        });
    };
    let awaits_approval = pending_plan.is_some_and(|plan| plan["reason"] == "RequiresApproval");
    let latest = object["status"]["currentCSV"].as_str().unwrap_or(&id.name);
    let has_lost_plan = object.true_condition("InstallPlanMissing").is_some();
    if !awaits_approval && (pending_plan.is_some() || (latest != id.name && !has_lost_plan)) {
        return Verdict::pending(format!("{latest} is being installed"));
    }
    let version = id.short();
    match &context.delegate {
        Delegate::Unknown => {
            Verdict::unverified(format!("only {version} shows whether it works, and is out of sight"))
        }
        Delegate::Missing => Verdict::pending(format!("{version} does not exist")),
        Delegate::Found(found) if found.is_terminating() => {
            Verdict::pending(format!("{version} is being deleted"))
        }
        Delegate::Found(found) => {
            match (found["status"]["phase"].text(), found["status"]["message"].text()) {
                ("Succeeded", _) if awaits_approval => {
                    Verdict::ready(format!("{version} has succeeded; an upgrade awaits approval"))
                }
                ("Succeeded", _) => Verdict::ready(format!("{version} has succeeded")),
                ("", _) => Verdict::pending(format!("{version} has no phase yet")),
                // OLM takes a version that has failed through its phases again once the cause has gone.
                (phase, "") => Verdict::pending(format!("{version} is {phase}")),
                (phase, message) => Verdict::pending(format!("{version} is {phase}: {message}")),
            }
        }
    }
}

/// A HelmChart is ready once its Job has completed. Its condition `JobCreated` says no more than its name does.
fn helm_chart(object: &Value, context: &Context) -> Verdict {
    let failure = object.true_condition("Failed").map(|failure| Verdict::pending(explain(failure)));
    let Some(id) = delegate_of(object) else {
        if object.annotation("helmcharts.helm.cattle.io/unmanaged").is_some() {
            return Verdict::unverified("its annotation keeps the controller from installing it");
        }
        return failure.unwrap_or_else(|| Verdict::pending("its controller has made no Job yet"));
    };
    let job = id.short();
    let verdict = match &context.delegate {
        Delegate::Unknown => {
            Verdict::unverified(format!("only {job} shows whether it is installed, and is out of sight"))
        }
        Delegate::Missing if context.age.is_some_and(|age| age < JOB_REPLACEMENT) => {
            Verdict::pending(format!("{job} does not exist yet"))
        }
        Delegate::Missing => {
            Verdict::unverified(format!("{job} is gone, so nothing shows that it is installed"))
        }
        Delegate::Found(found) if found.is_terminating() || installs_other_version(found, object) => {
            Verdict::pending(format!("{job} has yet to be replaced"))
        }
        Delegate::Found(found) => match workloads::job(found) {
            // No status says which spec a Job was made for, so the controller is given time to replace it.
            Verdict { state: State::Ready | State::Failed, .. } if context.is_in_grace() => {
                Verdict::pending(format!("{job} may be from before the latest change"))
            }
            verdict => Verdict::new(verdict.state, format!("{job}: {}", verdict.reason)),
        },
    };
    failure.filter(|_| verdict.state != State::Failed).unwrap_or(verdict)
}

/// Returns true if the Job was made for another version of the chart than the HelmChart now names.
fn installs_other_version(job: &Value, chart: &Value) -> bool {
    let mut variables = job["spec"]["template"]["spec"]["containers"][0]["env"].items().iter();
    variables.any(|variable| {
        variable["name"] == "VERSION" && variable["value"].text() != chart["spec"]["version"].text()
    })
}
