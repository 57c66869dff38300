//! Runs a release's test hooks, as `helm test` does, and reports their logs.

use settle_core::{Error, Result, chart::ReleaseId, mask::Mask};
use settle_kube::release_records;
use tokio::time::Instant;

use crate::{
    guard::RunGuard,
    options::RunContext,
    prepare::Prepared,
    prune::{self, TEST},
};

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
        prune::prepare_hooks(TEST, tests, &release.namespace, context, guard).await?;
    event_loop.run.logs.also_mask(&Mask::of_secrets(objects.iter().map(|object| &object.body)));
    let outcome = event_loop.until_ready(&mut || None).await;

    let spent = event_loop.run.applier.retire_hooks(outcome.is_ok(), Instant::now());
    for id in &spent {
        decider.options.wanted.remove(id);
    }
    outcome.and(prune::delete_hook_objects(&decider, &spent).await)
}
