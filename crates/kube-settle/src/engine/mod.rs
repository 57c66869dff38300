//! Applies a plan and watches targets against one shared view of the cluster, until all is ready at the
//! same time.
//!
//! One task owns every piece of state and wakes for three things: the view changed, a request was
//! answered, or the clock ticked. Requests run beside it, many at a time.

mod cluster;
mod diagnostics;
mod doctor;
mod holdings;
pub(crate) mod preflight;
mod prepare;
mod rollout;
mod routes;
mod run;
mod view;
mod watchlist;
mod window;

use std::time::Duration;

pub(crate) use cluster::ClusterRequirements;
pub(crate) use holdings::{CLEANUP_TIMEOUT, RunGuard};
pub(crate) use prepare::key_for;
use settle_core::{
    Class, Error, Result,
    event::Reporter,
    expectation::Expectation,
    inventory::{Inventory, Set},
    plan::Addon,
    prune::{PruneOptions, required_config},
};
use settle_kube::Client;
use tokio::{task::JoinSet, time::timeout};
pub(crate) use watchlist::{KindRef, NameOrSelector, Target};

use self::prepare::{Prepared, prepare};
use crate::{
    consent::Confirmation, deadline::Deadline, interrupt::Interrupt, readiness::ReadinessPolicy,
    removal::Pruner,
};

pub(crate) const OUTDATED: &str = "another run has changed the cluster meanwhile";
pub(crate) const IN_FLIGHT: usize = 32;
/// For verdicts that change with time alone, and for retries.
const TICK: Duration = Duration::from_millis(100);
/// How long a run that has failed waits for its last requests.
const WIND_DOWN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum RunMode {
    /// Write what differs, and wait until all is ready.
    #[default]
    ApplyAndWait,
    /// Write what differs, and wait only where the order needs it.
    ApplyOnly,
    /// Write nothing, and wait until all is ready.
    Wait,
    /// Write nothing, and judge once.
    Status,
    /// Write nothing, and end as soon as anything is not ready, or has drifted.
    Monitor,
}

impl RunMode {
    pub(crate) fn writing(wait: bool) -> Self {
        if wait { Self::ApplyAndWait } else { Self::ApplyOnly }
    }

    fn writes(self) -> bool {
        matches!(self, Self::ApplyAndWait | Self::ApplyOnly)
    }
}

#[derive(Default)]
pub(crate) struct RunOptions {
    pub(crate) mode: RunMode,
    pub(crate) addons: Vec<Addon>,
    pub(crate) set: Option<Set>,
    /// Created if they are missing and the input does not define them.
    pub(crate) namespaces: Vec<String>,
    pub(crate) targets: Vec<Target>,
    /// What the targets must meet, in place of being ready.
    pub(crate) expectations: Vec<Expectation>,
    /// Judge the cluster too.
    pub(crate) cluster: Option<ClusterRequirements>,
    pub(crate) criteria: ReadinessPolicy,
    /// The namespace that holds the key for digests, if there is no set.
    pub(crate) home: String,
    /// Delete the set's members that the addons no longer have.
    pub(crate) prune: bool,
    /// If any addons are named, only their members are pruned.
    pub(crate) only: Vec<String>,
    /// The inventory that the addons were rendered for. If it is another by the time that the lease is held,
    /// the run ends as [`OUTDATED`].
    pub(crate) rendered_for: Option<Inventory>,
    pub(crate) deletes_data: bool,
    pub(crate) adopt: bool,
    /// To the removal of whole addons.
    pub(crate) consent: Confirmation,
    pub(crate) interrupt: Interrupt,
}

/// Tells why the cluster cannot become ready, if its provider knows.
pub(crate) type AbortCheck<'a> = &'a mut (dyn FnMut() -> Option<Error> + Send);

pub(crate) async fn settle(
    client: &Client,
    work: RunOptions,
    deadline: Deadline,
    reporter: &Reporter,
    fault: AbortCheck<'_>,
) -> Result<()> {
    let (folder, interrupt, holdings) =
        (work.criteria.diagnostics.clone(), work.interrupt.clone(), RunGuard::new(client));
    let outcome = holdings
        .guard(&interrupt, Box::pin(prepare_and_run(client, work, &holdings, deadline, reporter, fault)))
        .await;
    if let (Err(error), Some(folder)) = (&outcome, folder)
        && error.class != Class::Input
        && error.message != OUTDATED
    {
        diagnostics::collect(client, error, &folder, reporter).await;
    }
    outcome
}

async fn prepare_and_run(
    client: &Client,
    mut work: RunOptions,
    holdings: &RunGuard,
    deadline: Deadline,
    reporter: &Reporter,
    fault: AbortCheck<'_>,
) -> Result<()> {
    if work.mode == RunMode::ApplyOnly {
        (work.cluster, work.criteria.strict) = (None, false);
    }
    let proves_routes =
        matches!(work.mode, RunMode::ApplyAndWait | RunMode::Wait) && work.expectations.is_empty();
    let releases: Vec<_> =
        work.addons.iter().filter_map(|addon| Some((addon.name.clone(), addon.release.clone()?))).collect();
    let Prepared { mut run, inventory, mut to_prune } = tokio::select! {
        prepared = deadline.bound_requests(client, Box::pin(prepare(client, &mut work, holdings, deadline, reporter))) => prepared?,
        error = await_fault(fault) => return Err(error),
    };
    let mut outcome = run.until_settled(fault).await;
    if outcome.is_ok() && proves_routes {
        outcome = run.until_routed(fault).await;
    }

    let Some(set) = &work.set else { return outcome };
    let spent = run.rollout.retire_hooks(outcome.is_ok());
    let staying = run.rollout.ids().filter(|id| !spent.contains(id)).chain([&set.parent]).cloned().collect();
    let terms = PruneOptions {
        owner_label: set.owner_label(),
        deletes_data: work.deletes_data,
        staying,
        required: required_config(run.rollout.objects()),
    };
    let removal = Pruner { client, discovery: &run.view.discovery, terms, deadline, reporter };
    let Some(mut inventory) = inventory else {
        outcome?;
        return removal.refuse_leftovers(&to_prune).await;
    };
    let record = inventory.update(|inventory| run.rollout.record(inventory));
    if let Err(error) = outcome {
        let _the_first_error_matters_more = timeout(WIND_DOWN, record).await;
        let _and_more_than_this = timeout(WIND_DOWN, removal.run(&mut inventory, &spent)).await;
        return Err(error);
    }
    deadline.bound_requests(client, record).await?;
    // What is old goes only once what is new works, and that must then still work.
    to_prune.extend(spent);
    if !to_prune.is_empty() {
        removal.run(&mut inventory, &to_prune).await?;
        run.catch_up();
        run.until_settled(fault).await?;
    }
    deadline
        .bound_requests(client, inventory.update(|inventory| inventory.releases.extend(releases.clone())))
        .await
}

async fn await_fault(fault: AbortCheck<'_>) -> Error {
    loop {
        match fault() {
            Some(error) => return error,
            None => tokio::time::sleep(TICK).await,
        }
    }
}

/// The next of these tasks to finish. If there is none, this never returns. Safe to cancel.
async fn next<T: 'static>(tasks: &mut JoinSet<T>) -> T {
    match tasks.join_next().await {
        Some(Ok(output)) => output,
        Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
        None => std::future::pending().await,
    }
}
