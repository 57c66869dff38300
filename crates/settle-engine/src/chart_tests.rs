//! Runs a release's test hooks, as `helm test` does, and reports their logs.

use serde_json::Value;
use settle_core::{
    Error, Json, Object, ObjectId, Result,
    chart::{self, ReleaseId},
    diagnosis::Log,
    kinds, pod_spec,
};
use settle_kube::{Client, Resource, evidence, release_records};
use tokio::time::{Instant, timeout};

use crate::{
    guard::RunGuard,
    options::RunContext,
    pacing::WIND_DOWN_TIMEOUT,
    prepare::Prepared,
    prune::{self, TEST},
};

/// How many lines from the end of each container's log are shown.
const MAX_LOG_LINES: usize = 1000;

/// Runs the tests one by one, and stops at the first that fails.
pub(crate) async fn run(context: RunContext<'_>, guard: &RunGuard<'_>, release: &ReleaseId) -> Result<()> {
    let RunContext { client, reporter, .. } = context;
    let history =
        context.bound_requests(async { Ok(release_records::history(client, release).await?) }).await?;
    let Some(record) = history.installed().last() else {
        return Err(
            Error::input(format!("there is no {release}")).hint("`helm list -A` shows those that there are")
        );
    };
    let objects = record.documents()?.objects;
    let run = format!("{TEST}-{}", client.now().as_millisecond());
    let tests = prune::stored_hooks(&objects, TEST, &release.namespace, &run)?;
    if tests.is_empty() {
        reporter.warn(format!("the {release} has no tests"));
        return Ok(());
    }

    let Prepared { mut event_loop, mut decider, .. } =
        prune::prepare_hooks(TEST, tests.clone(), &release.namespace, context, guard).await?;
    let outcome = event_loop.until_ready(&mut || None).await;
    let _ = timeout(WIND_DOWN_TIMEOUT, report_logs(context, &tests, &objects)).await;

    let spent = event_loop.run.applier.retire_hooks(outcome.is_ok(), Instant::now());
    for id in &spent {
        decider.options.wanted.remove(id);
    }
    outcome.and(prune::delete_hook_objects(&decider, &spent).await)
}

/// Reports the log of each container that these tests have run, without the values of the release's Secrets and of
/// those that its pod reads.
async fn report_logs(
    RunContext { client, reporter, .. }: RunContext<'_>,
    tests: &[Object],
    release: &[Object],
) {
    for test in tests {
        for pod in pods_of(client, test).await.unwrap_or_default() {
            let id = ObjectId::of(&pod);
            let configs = pod_spec::config_refs(&pod["spec"], &id.namespace);
            let secrets: Vec<&ObjectId> = configs
                .iter()
                .map(|config| &config.id)
                .filter(|config| config.kind.pair() == kinds::SECRET)
                .collect();
            let mut mask = evidence::mask(client, secrets).await;
            for secret in release.iter().filter(|object| object.id.kind.pair() == kinds::SECRET) {
                mask.add(&secret.body);
            }
            for container in pod_spec::containers(&pod["spec"]) {
                let log = Log { container: container["name"].text().into(), previous: false };
                if let Some(text) = evidence::log(client, &id, &log, MAX_LOG_LINES, &mask).await {
                    reporter.log(&id, &log.container, text);
                }
            }
        }
    }
}

/// Returns the pods of a test, unless it is neither a Pod nor a Job, or is left from an earlier run.
async fn pods_of(client: &Client, test: &Object) -> Option<Vec<Value>> {
    let ObjectId { kind, namespace, name } = &test.id;
    if !matches!(kind.pair(), kinds::POD | kinds::JOB) {
        return None;
    }
    let live = client.get(&Resource::v1(kind.pair()), namespace, name).await.ok()??;
    if !chart::is_same_run(&test.body, &live) {
        return None;
    }
    if kind.pair() == kinds::POD {
        return Some(vec![live]);
    }
    let of_job = format!("batch.kubernetes.io/controller-uid={}", live.uid());
    client.list(&Resource::v1(kinds::POD).in_namespace(namespace).with_labels(of_job)).await.ok()
}
