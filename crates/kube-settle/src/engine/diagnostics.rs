//! `--diagnostics`: nodes, pods, events and logs as they were when a run failed, for CI to keep.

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

const TIME_LIMIT: Duration = Duration::from_secs(30);
const LOG_LINES: usize = 1000;
/// Those that are not ready come first.
const MAX_LOGGED_PODS: usize = 100;

/// Whatever goes wrong here is only a warning, since the run's own error matters more.
pub(super) async fn collect(client: &Client, error: &Error, folder: &Path, reporter: &Reporter) {
    match tokio::time::timeout(TIME_LIMIT, write_all(client, error, folder, reporter)).await {
        Ok(Ok(())) => reporter.note(format!("diagnostics are in {}", folder.display())),
        Ok(Err(trouble)) => reporter.warn(format!("diagnostics are incomplete: {trouble}")),
        Err(_) => reporter.warn("diagnostics are incomplete: the cluster took too long to answer"),
    }
}

async fn write_all(client: &Client, error: &Error, folder: &Path, reporter: &Reporter) -> Result<()> {
    write(&folder.join("error.json"), &format!("{:#}\n", json!(error)))?;
    if client.probe().await != Health::Ready {
        return Err(Error::failed("the API server is not ready"));
    }
    let involved = error
        .problems
        .iter()
        .flat_map(|problem| problem.causes.iter().map(|cause| &cause.object).chain([&problem.object]));
    let namespaces: BTreeSet<&str> = involved
        .map(|id| id.namespace.as_str())
        .filter(|name| !name.is_empty())
        .chain(["kube-system"])
        .collect();
    let list = async |kind: (&str, &str), namespaces: &BTreeSet<&str>| {
        let (resource, mut objects) = (Resource::v1(kind), Vec::new());
        for namespace in namespaces {
            match client.list(&resource.in_namespace(namespace)).await {
                Ok(more) => objects.extend(more),
                Err(error) => reporter.warn(format!("diagnostics leave something out: {error}")),
            }
        }
        objects
    };
    let (nodes, mut pods, events) = (
        list(kinds::NODE, &[""].into()).await,
        list(kinds::POD, &namespaces).await,
        list(("", "Event"), &namespaces).await,
    );

    let configs = pods
        .iter()
        .flat_map(|pod| pod_spec::config_refs(&pod["spec"], pod.namespace()))
        .map(|config| config.id);
    let secrets: BTreeSet<ObjectId> = configs.filter(|id| id.kind.pair() == kinds::SECRET).collect();
    let mask = evidence::mask(client, &secrets).await;
    pods.sort_by_key(|pod| pod.true_condition("Ready").is_some());
    for (name, objects) in [("nodes.json", &nodes), ("pods.json", &pods), ("events.json", &events)] {
        let items: Vec<Value> = objects.iter().map(|object| scrub(object.clone(), &mask)).collect();
        write(
            &folder.join(name),
            &format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": items})),
        )?;
    }
    let logs: Vec<_> =
        pods.iter().take(MAX_LOGGED_PODS).map(|pod| write_logs(client, pod, &mask, folder)).collect();
    stream::iter(logs).buffer_unordered(8).try_collect().await
}

async fn write_logs(client: &Client, pod: &Value, mask: &Mask, folder: &Path) -> Result<()> {
    let id = ObjectId::of(pod);
    for status in pod_spec::container_statuses(pod) {
        let container = status["name"].text();
        let stem = format!("{}_{}_{container}", id.namespace, id.name);
        for (previous, suffix) in [(false, "log"), (true, "previous.log")] {
            if !stem.contains('/')
                && (!previous || status["restartCount"].int() > 0)
                && let Some(text) = evidence::log(
                    client,
                    &id,
                    &Log { container: container.into(), previous },
                    LOG_LINES,
                    mask,
                )
                .await
            {
                write(&folder.join("logs").join(format!("{stem}.{suffix}")), &text)?;
            }
        }
    }
    Ok(())
}

/// People put passwords in plain variables and arguments too, so only their names are kept.
fn scrub(mut object: Value, mask: &Mask) -> Value {
    for (holder, key) in [
        ("/metadata", "managedFields"),
        ("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration"),
    ] {
        object.pointer_mut(holder).and_then(Value::as_object_mut).map(|fields| fields.remove(key));
    }
    for list in ["/spec/initContainers", "/spec/containers", "/spec/ephemeralContainers"] {
        let containers = object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers {
            let variables = container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            variables
                .filter_map(|variable| variable.get_mut("value"))
                .for_each(|value| *value = MASKED.into());
            for (list, programs) in [("command", 1), ("args", 0)] {
                for word in
                    container.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().skip(programs)
                {
                    *word = match word.text().split_once('=') {
                        Some((flag, _)) if flag.starts_with("--") => format!("{flag}={MASKED}").into(),
                        None if word.text().starts_with("--") => continue,
                        _ => MASKED.into(),
                    };
                }
            }
        }
    }
    mask.json(&mut object);
    object
}

fn write(path: &Path, text: &str) -> Result<()> {
    files::create_private_dir(path.parent().unwrap_or(path))?;
    files::write_private(path, text)
}
