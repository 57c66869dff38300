//! Writes the folder of `--diagnostics`: nodes, pods, events and logs as they were when a run failed, for CI to keep.

use std::{collections::BTreeSet, path::Path, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Error, Json, ObjectId, Result,
    diagnosis::Log,
    event::Reporter,
    kinds,
    mask::{MASKED, Mask},
    pod_spec,
};
use settle_io::files;
use settle_kube::{Client, Health, Resource, evidence};

/// The run's own deadline may have passed, so collecting has a time limit of its own.
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(30);
const LOG_LINES: usize = 1000;
/// The logs of at most this many pods are saved, starting with those that are not ready.
const MAX_LOGGED_PODS: usize = 100;
const LOGS_IN_FLIGHT: usize = 8;

/// Fills `folder`. Whatever goes wrong here is only a warning, since the run's own `error` matters more.
pub(crate) async fn collect(client: &Client, error: &Error, folder: &Path, reporter: &Reporter) {
    match tokio::time::timeout(COLLECTION_TIMEOUT, write_all(client, error, folder, reporter)).await {
        Ok(Ok(())) => reporter.note(format!("diagnostics are in {}", folder.display())),
        Ok(Err(trouble)) => reporter.warn(format!("diagnostics are incomplete: {trouble}")),
        Err(_) => reporter.warn("diagnostics are incomplete: the cluster took too long to answer"),
    }
}

async fn write_all(client: &Client, error: &Error, folder: &Path, reporter: &Reporter) -> Result<()> {
    write(&folder.join("error.json"), &format!("{:#}\n", json!(reporter.redact(error.clone()))))?;
    if client.check_health().await != Health::Ready {
        return Err(Error::failed("the API server is not ready"));
    }
    let namespaces = involved_namespaces(error);
    let nodes = list(client, kinds::NODE, &[""], reporter).await;
    let mut pods = list(client, kinds::POD, &namespaces, reporter).await;
    let events = list(client, ("", "Event"), &namespaces, reporter).await;

    let secrets: BTreeSet<ObjectId> = pods
        .iter()
        .flat_map(|pod| pod_spec::config_refs(&pod["spec"], pod.namespace()))
        .map(|config| config.id)
        .filter(|id| id.kind.pair() == kinds::SECRET)
        .collect();
    let mut mask = evidence::mask(client, &secrets).await;
    mask.extend(&reporter.decrypted_mask());

    pods.sort_by_key(|pod| pod.true_condition("Ready").is_some());
    for (name, objects) in [("nodes.json", &nodes), ("pods.json", &pods), ("events.json", &events)] {
        let items: Vec<Value> = objects.iter().map(|object| scrub(object.clone(), &mask)).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        write(&folder.join(name), &format!("{list:#}\n"))?;
    }
    let logs: Vec<_> =
        pods.iter().take(MAX_LOGGED_PODS).map(|pod| write_logs(client, pod, &mask, folder)).collect();
    stream::iter(logs).buffer_unordered(LOGS_IN_FLIGHT).try_collect().await
}

/// Returns `kube-system`, and the namespace of every object that the error names.
fn involved_namespaces(error: &Error) -> Vec<&str> {
    let mut namespaces = BTreeSet::from(["kube-system"]);
    for problem in &error.problems {
        namespaces.insert(&problem.object.namespace);
        namespaces.extend(problem.causes.iter().map(|cause| cause.object.namespace.as_str()));
    }
    namespaces.into_iter().filter(|namespace| !namespace.is_empty()).collect()
}

async fn list(client: &Client, kind: (&str, &str), namespaces: &[&str], reporter: &Reporter) -> Vec<Value> {
    let mut objects = Vec::new();
    for namespace in namespaces {
        match client.list(&Resource::v1(kind).in_namespace(namespace)).await {
            Ok(more) => objects.extend(more),
            Err(error) => reporter.warn(format!("diagnostics leave something out: {error}")),
        }
    }
    objects
}

async fn write_logs(client: &Client, pod: &Value, mask: &Mask, folder: &Path) -> Result<()> {
    let id = ObjectId::of(pod);
    for status in pod_spec::container_statuses(pod) {
        let container = status["name"].text();
        let stem = format!("{}_{}_{container}", id.namespace, id.name);
        // Names come from the server, and must not lead out of the folder.
        if stem.contains('/') {
            continue;
        }
        for (previous, suffix) in [(false, "log"), (true, "previous.log")] {
            if previous && status["restartCount"].int() == 0 {
                continue;
            }
            let log = Log { container: container.into(), previous };
            if let Some(text) = evidence::log(client, &id, &log, LOG_LINES, mask).await {
                write(&folder.join("logs").join(format!("{stem}.{suffix}")), &text)?;
            }
        }
    }
    Ok(())
}

/// Removes from an object whatever may be a secret, and the bulky `managedFields`.
fn scrub(mut object: Value, mask: &Mask) -> Value {
    for (map, key) in [
        ("/metadata", "managedFields"),
        ("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration"),
    ] {
        if let Some(Value::Object(map)) = object.pointer_mut(map) {
            map.remove(key);
        }
    }
    for list in ["/spec/initContainers", "/spec/containers", "/spec/ephemeralContainers"] {
        for container in items_mut(object.pointer_mut(list)) {
            scrub_container(container);
        }
    }
    mask.json(&mut object);
    object
}

/// Removes a container's arguments and the values of its variables, because people put passwords in those too. The
/// program and the names of the variables are kept.
fn scrub_container(container: &mut Value) {
    for variable in items_mut(container.get_mut("env")) {
        if let Some(value) = variable.get_mut("value") {
            *value = MASKED.into();
        }
    }
    for argument in items_mut(container.get_mut("command")).skip(1) {
        scrub_argument(argument);
    }
    for argument in items_mut(container.get_mut("args")) {
        scrub_argument(argument);
    }
}

fn scrub_argument(argument: &mut Value) {
    let text = argument.text();
    if !text.starts_with("--") {
        *argument = MASKED.into();
    } else if let Some((flag, _value)) = text.split_once('=') {
        *argument = format!("{flag}={MASKED}").into();
    }
}

fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn write(path: &Path, text: &str) -> Result<()> {
    files::create_private_dir(path.parent().unwrap_or(path))?;
    files::write_private(path, text)
}
