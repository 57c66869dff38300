//! Applies a plan and watches targets against one shared view of the cluster, until all is ready at the
//! same time.
//!
//! One task owns every piece of state and wakes for three things: the view changed, a request was
//! answered, or the clock ticked. Requests run beside it, many at a time.

mod cluster;
mod diagnostics;
mod doctor;
mod preflight;
mod rollout;
mod run;
mod view;
mod watchlist;
mod window;

use std::time::Duration;

pub(crate) use cluster::Expected;
use settle_core::{
    Class, Error, Result,
    desired::Mark,
    event::Reporter,
    expectation::Expectation,
    inventory::Set,
    kinds,
    plan::{Addon, Plan},
};
use settle_kube::{Client, Discovery, Resource, StoredInventory, evidence};
use settle_providers::local::SIMULATED_LABEL;
use tokio::{task::JoinSet, time::timeout};
pub(crate) use watchlist::{Choice, Kind, Target};

use self::{
    cluster::ClusterCheck,
    doctor::Doctor,
    rollout::{Rollout, Setting},
    run::{Run, Steady},
    view::View,
    watchlist::{Purpose, Watchlist},
    window::Window,
};
use crate::{deadline::Deadline, readiness::Criteria};

pub(crate) const IN_FLIGHT: usize = 32;
/// For verdicts that change with time alone, and for retries.
const TICK: Duration = Duration::from_millis(100);
/// How long a run that has failed waits for its last requests.
const WIND_DOWN: Duration = Duration::from_secs(2);
const CLUSTER_WINDOW: Duration = Duration::from_secs(5);
/// How much of an API server's uptime is taken to have gone on starting.
const API_SERVER_STARTUP: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    /// Write what differs, and wait until all is ready.
    #[default]
    Settle,
    /// Write what differs, and wait only where the order needs it.
    Write,
    /// Write nothing, and wait until all is ready.
    Wait,
    /// Write nothing, and judge once.
    Look,
}

impl Mode {
    pub(crate) fn writing(wait: bool) -> Self {
        if wait { Self::Settle } else { Self::Write }
    }

    fn writes(self) -> bool {
        matches!(self, Self::Settle | Self::Write)
    }
}

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) mode: Mode,
    pub(crate) addons: Vec<Addon>,
    pub(crate) set: Option<Set>,
    /// Created if they are missing and the input does not define them.
    pub(crate) namespaces: Vec<String>,
    pub(crate) targets: Vec<Target>,
    /// What the targets must meet, in place of being ready.
    pub(crate) expectations: Vec<Expectation>,
    /// Judge the cluster too.
    pub(crate) cluster: Option<Expected>,
    pub(crate) criteria: Criteria,
}

/// Tells why the cluster cannot become ready, if its provider knows.
pub(crate) type Fault<'a> = &'a mut (dyn FnMut() -> Option<Error> + Send);

pub(crate) async fn settle(
    client: &Client,
    work: Work,
    deadline: Deadline,
    reporter: &Reporter,
    fault: Fault<'_>,
) -> Result<()> {
    let folder = work.criteria.diagnostics.clone();
    let outcome = prepare_and_run(client, work, deadline, reporter, fault).await;
    if let (Err(error), Some(folder)) = (&outcome, folder)
        && error.class != Class::Input
    {
        diagnostics::collect(client, error, &folder, reporter).await;
    }
    outcome
}

async fn prepare_and_run(
    client: &Client,
    mut work: Work,
    deadline: Deadline,
    reporter: &Reporter,
    fault: Fault<'_>,
) -> Result<()> {
    let mode = work.mode;
    work.cluster.take_if(|_| mode == Mode::Write);
    let addons = std::mem::take(&mut work.addons);
    let prepare = async {
        let load = async {
            let Some(set) = &work.set else { return Ok(None) };
            StoredInventory::load(client, set).await.map(Some)
        };
        let (discovery, mut inventory, stability, ()) = futures::try_join!(
            Discovery::fetch(client),
            load,
            stability(client, &work),
            detect_simulation(client, reporter)
        )?;
        let plan = Plan::new(addons, |kind| discovery.is_namespaced(kind), reporter)?;
        preflight::kinds(&plan, &discovery)?;
        let mut begun = Vec::new();
        if mode.writes() {
            begun =
                preflight::namespaces(client, &plan, work.set.as_ref(), &work.namespaces, reporter).await?;
            if let Some(inventory) = &mut inventory {
                preflight::record_intent(inventory, &plan, &discovery, reporter).await?;
            }
            reporter.planned(plan.objects.len());
        }
        Ok((discovery, plan, inventory, stability, begun))
    };
    let (discovery, plan, inventory, (window, steady), begun) = tokio::select! {
        prepared = deadline.bound_requests(client, prepare) => prepared?,
        error = await_fault(fault) => return Err(error),
    };

    work.criteria.strict &= mode != Mode::Write;
    let mut view = View::new(client, discovery, &work.criteria, reporter);
    let planned = || plan.objects.iter().map(|object| object.id.clone()).collect();
    let cluster = work.cluster.map(|expected| ClusterCheck::start(expected, planned(), &mut view));
    let mark = work.set.as_ref().map_or_else(Mark::unnamed, Set::mark);
    let remembered = inventory.as_ref().map(|stored| stored.get().clone()).unwrap_or_default();
    let mut run = Run {
        rollout: Rollout::start(plan, Setting { mark, remembered, begun, mode }, &mut view),
        watchlist: Watchlist::start(work.targets, Purpose::Asked(work.expectations), &mut view),
        doctor: Doctor::default(),
        one_look: mode == Mode::Look,
        view,
        cluster,
        window,
        steady,
        deadline,
    };
    let outcome = run.until_settled(fault).await;

    let Some(mut inventory) = inventory.filter(|_| mode.writes()) else { return outcome };
    let record = inventory.update(|inventory| run.rollout.record(inventory));
    match outcome {
        Ok(()) => deadline.bound_requests(client, record).await,
        Err(error) => {
            let _the_first_error_matters_more = timeout(WIND_DOWN, record).await;
            Err(error)
        }
    }
}

/// A window that was asked for covers everything, and is watched in full. The default covers only the
/// cluster, and is shortened by as long as that has visibly been stable.
async fn stability(client: &Client, work: &Work) -> Result<(Window, Steady)> {
    Ok(match (work.mode, work.criteria.stable_for, &work.cluster) {
        (Mode::Write | Mode::Look, ..) | (_, None, None) => (Window::new(Duration::ZERO), Steady::Everything),
        (_, Some(length), _) => (Window::new(length), Steady::Everything),
        (_, None, Some(_)) => {
            let uptime = evidence::uptime(client).await.unwrap_or_default();
            (Window::new(CLUSTER_WINDOW), Steady::Cluster(uptime.saturating_sub(API_SERVER_STARTUP)))
        }
    })
}

async fn await_fault(fault: Fault<'_>) -> Error {
    loop {
        match fault() {
            Some(error) => return error,
            None => tokio::time::sleep(TICK).await,
        }
    }
}

/// Anyone can point a kubeconfig at a local cluster, and must be told what its verdicts are worth.
async fn detect_simulation(client: &Client, reporter: &Reporter) -> Result<()> {
    let simulated = Resource::v1(kinds::NODE).within("").labelled(SIMULATED_LABEL);
    if !reporter.is_simulated() && client.any(&simulated).await.unwrap_or(false) {
        reporter.nodes_are_simulated();
    }
    Ok(())
}

/// The next of these tasks to finish. If there is none, this never returns. Safe to cancel.
async fn next<T: 'static>(tasks: &mut JoinSet<T>) -> T {
    match tasks.join_next().await {
        Some(Ok(output)) => output,
        Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
        None => std::future::pending().await,
    }
}
