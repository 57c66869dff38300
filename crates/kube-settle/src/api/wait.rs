//! `settle wait` and `settle status`, which give verdicts on what is in a cluster and change nothing.

use std::path::Path;

use settle_core::{
    Error, Result,
    event::{Event, Reporter, Summary},
    phase::Phase,
};
use settle_engine::{ClusterRequirements, DEFAULT_TIMEOUT, Deadline, Engine, RunOptions};
use settle_sources::ManifestFile;

use super::{
    manifests::{ClusterRequestFor, Manifests},
    targets,
};
use crate::{
    cluster::{ManagedCluster, parse_file, warn_of_missed_pods},
    request::{Converge, Wait, WaitMode},
};

/// Waits until the targets are ready at the same time. It changes nothing.
pub async fn wait(request: &Wait, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    run(request, WaitMode::UntilReady, &refuse_cluster_file, &Reporter::new(on_event)).await
}

/// Looks at the targets once. If they are not ready now, the error's class is [`NotReady`](crate::Class::NotReady).
pub async fn status(request: &Wait, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    run(request, WaitMode::Once, &refuse_cluster_file, &Reporter::new(on_event)).await
}

/// Does the work of [`wait`] or [`status`], and ends the stream of events.
pub(crate) async fn run(
    request: &Wait,
    mode: WaitMode,
    cluster_request_for: ClusterRequestFor<'_>,
    reporter: &Reporter,
) -> Result<Summary> {
    // A timeout of zero asks for one look, which must still be given time.
    let (mode, timeout) =
        if request.timeout.is_zero() { (WaitMode::Once, DEFAULT_TIMEOUT) } else { (mode, request.timeout) };
    let deadline = Deadline::after(timeout);
    let mut phase = None;
    let work = async {
        if mode == WaitMode::Once && request.readiness.stable_for.is_some_and(|window| !window.is_zero()) {
            return Err(
                Error::input("one look cannot show --stable-for").hint("use `settle wait` with a timeout")
            );
        }
        let sources = Manifests::from(request).read(deadline, reporter).await?;
        match settle_sources::cluster_file(&sources)? {
            Some(path) => {
                let converge = cluster_request(request, cluster_request_for(path)?)?;
                check_cluster_file(&converge, &sources[0], mode, &mut phase, reporter).await
            }
            None => check_targets(request, sources, mode, deadline, reporter).await,
        }
    };
    let outcome = Box::pin(work).await;
    reporter.finish(outcome, phase)
}

fn refuse_cluster_file(_: &Path) -> Result<Converge> {
    Err(Error::input("this is a cluster file, not a manifest").hint("pass it to `converge`"))
}

/// Returns the request for a cluster file, with the readiness settings of `request`.
fn cluster_request(request: &Wait, converge: Converge) -> Result<Converge> {
    if !request.targets.is_empty() || request.selector.is_some() || !request.conditions.is_empty() {
        return Err(Error::input("a cluster file cannot be combined with other targets, or with --for"));
    }
    let timeout = converge.timeout.filter(|timeout| !timeout.is_zero());
    Ok(Converge { readiness: request.readiness.clone(), timeout, ..converge })
}

/// Checks the cluster of a cluster file. It sets `phase` if it gets as far as reading the cluster's stored status.
async fn check_cluster_file(
    request: &Converge,
    source: &ManifestFile,
    mode: WaitMode,
    phase: &mut Option<Phase>,
    reporter: &Reporter,
) -> Result<()> {
    let file = parse_file(request, source, reporter)?;
    let mut cluster = ManagedCluster::new(request, &file, reporter)?;
    let mut reconciler = cluster.open_read_only().await?;
    let outcome = cluster.status(&mut reconciler, mode).await.map_err(|error| reporter.redact(error));
    *phase = Some(reconciler.report_status(outcome.clone()));
    outcome
}

/// Checks the objects that the request names, or the whole cluster if it names none.
async fn check_targets(
    request: &Wait,
    sources: Vec<ManifestFile>,
    mode: WaitMode,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<()> {
    let mut expectations = targets::expectations(request)?;
    let policy = request.readiness.policy(None)?;
    let objects =
        if sources.is_empty() { Vec::new() } else { settle_sources::decode(sources, reporter)?.objects };
    let client = Manifests::from(request).connect(deadline, reporter).await?;
    let mut targets = targets::of(request, objects, &client)?;

    let is_whole_cluster = targets.is_empty();
    let mut cluster = request.readiness.required_counts();
    if is_whole_cluster {
        if !expectations.is_empty() {
            return Err(Error::input("--for needs objects to apply to")
                .hint("name them as KIND/NAME, or with -l or -f"));
        }
        cluster = Some(ClusterRequirements {
            needs_a_node: cluster.is_none(),
            ..request.readiness.whole_cluster()
        });
    }

    let checks = targets::take_checks(&mut targets, &mut expectations)?;
    let options = RunOptions { targets, expectations, checks, cluster, policy, ..RunOptions::default() };
    let engine = Engine::new(&client, deadline, reporter);
    if mode == WaitMode::UntilReady {
        return engine.wait(options, &mut || None).await;
    }
    let outcome = engine.status(options).await;
    if is_whole_cluster {
        warn_of_missed_pods(&client, reporter).await;
    }
    outcome
}
