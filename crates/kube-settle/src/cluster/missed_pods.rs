//! Finds the pods that the credentials injector has missed, because they started while it was not there.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use settle_core::{
    Json, ObjectId, Result,
    admission::{MUTATING, Request},
    credentials::{self, INJECTED_KEY},
    event::{Action, Reporter},
    kinds, pod_spec,
    text::count,
};
use settle_engine::{KindRef, NameOrSelector, Target};
use settle_kube::{ApiError, Client, Resource};
use tokio::time::timeout;

/// At most this many pods get a warning each.
const MAX_NAMED_PODS: usize = 50;
/// How long the search for things to warn of may take.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The kubelet creates static pods, which no webhook can change, and shows each as a pod with this annotation.
const MIRROR_POD_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// Warns of each pod that lacks its credentials, and of Secrets that are in the injector's way. If the cluster cannot be
/// asked, it says nothing, since the run's own verdict covers that.
pub(crate) async fn warn_of_missed_pods(client: &Client, reporter: &Reporter) {
    if client.outage().is_some() {
        return;
    }
    let Ok(Ok(pods)) = timeout(LIST_TIMEOUT, missed_pods(client)).await else { return };
    for secret in timeout(LIST_TIMEOUT, clashing_secrets(client)).await.unwrap_or_default() {
        reporter.warn(format!(
            "{secret} is not the injector's, and pods get it in place of credentials; rename it"
        ));
    }
    for pod in pods.iter().take(MAX_NAMED_PODS) {
        let advice = match restartable_workload(pod) {
            Some(_) => "`settle up --restart-missed` replaces it",
            None => "delete it and make it anew",
        };
        reporter.warn(format!("{} started without credentials; {advice}", ObjectId::of(pod)));
    }
    if pods.len() > MAX_NAMED_PODS {
        reporter.warn(format!("{} in all started without credentials", count(pods.len(), "pod")));
    }
}

/// Restarts the workloads of the missed pods, as `kubectl rollout restart` does, and returns them to be waited for.
pub(super) async fn restart_missed_pods(client: &Client, reporter: &Reporter) -> Result<Vec<Target>> {
    let pods = missed_pods(client)
        .await
        .map_err(|error| error.while_trying_to("list the pods without credentials"))?;
    let workloads: BTreeSet<ObjectId> = pods.iter().filter_map(restartable_workload).collect();
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": format!("{:.3}", client.now())});
    let restart = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});

    let mut targets = Vec::new();
    for id in workloads {
        let resource = Resource::v1(id.kind.pair());
        let cannot_restart = |error: ApiError| error.while_trying_to(&format!("restart {id}"));
        let Some(live) = client.get(&resource, &id.namespace, &id.name).await.map_err(cannot_restart)? else {
            continue;
        };
        client.patch(&resource, &live, restart.clone()).await.map_err(cannot_restart)?;
        reporter.object(&id, Action::Updated, "restarts, since its pods have no credentials");
        targets.push(Target {
            kind: KindRef::Exact(id.kind, "v1".into()),
            namespace: id.namespace,
            selection: NameOrSelector::Name(id.name),
            location: None,
        });
    }
    Ok(targets)
}

/// Returns the running pods that the injector's webhook would intercept and has not changed. Without the addon, there
/// are none.
async fn missed_pods(client: &Client) -> Result<Vec<Value>, ApiError> {
    let Some(configuration) = client.get(&Resource::v1(MUTATING), "", credentials::NAME).await? else {
        return Ok(Vec::new());
    };
    // Without a pod, this tells whether the webhook could intercept any pod in the namespace.
    let is_intercepted = |namespace: &Value, pod: Option<&Value>| {
        let request = Request::pod(namespace.name(), pod);
        configuration["webhooks"]
            .items()
            .iter()
            .any(|webhook| request.is_intercepted_by(webhook, &[namespace]))
    };
    let lacks_credentials = |pod: &Value| {
        pod.annotation(INJECTED_KEY).is_none()
            && pod.annotation(MIRROR_POD_ANNOTATION).is_none()
            && !pod.is_terminating()
    };

    let namespaces = client.list(&Resource::v1(kinds::NAMESPACE).in_namespace("")).await?;
    let mut missed = Vec::new();
    for namespace in namespaces.iter().filter(|namespace| is_intercepted(namespace, None)) {
        let running = Resource::v1(kinds::POD)
            .in_namespace(namespace.name())
            .with_fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods = client.list(&running).await?;
        missed.extend(
            pods.into_iter().filter(|pod| lacks_credentials(pod) && is_intercepted(namespace, Some(pod))),
        );
    }
    Ok(missed)
}

/// Returns other people's Secrets that have the name of one of the injector's. The injector leaves those alone.
async fn clashing_secrets(client: &Client) -> Vec<ObjectId> {
    let mut found = Vec::new();
    for name in credentials::SECRETS {
        let query =
            Resource::v1(kinds::SECRET).in_namespace("").named(name).with_labels(format!("!{INJECTED_KEY}"));
        found.extend(client.list(&query).await.unwrap_or_default().iter().map(ObjectId::of));
    }
    found
}

fn restartable_workload(pod: &Value) -> Option<ObjectId> {
    let is_restartable =
        |id: &ObjectId| matches!(id.kind.pair(), kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET);
    pod_spec::workload_of(pod).filter(is_restartable)
}
