//! Runs a plan against one shared view of the cluster, until all is ready at the same time.
//!
//! One task owns every piece of state and wakes for three things: the cache changed, a request was
//! answered, or the clock ticked. Requests run beside it, many at a time.

mod cluster;
mod preflight;
mod rollout;
mod view;

use std::time::Duration;

use settle_core::{
    Error, Result,
    desired::Mark,
    event::Reporter,
    inventory::Set,
    plan::{Addon, Plan},
    text::count,
};
use settle_kube::{Client, Discovery, Health, Resource, StoredInventory};
use settle_providers::local::SIMULATED_LABEL;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};

use self::{
    cluster::ClusterCheck,
    rollout::{Rollout, Setting},
    view::View,
};
use crate::deadline::{Deadline, outage};

pub(crate) const IN_FLIGHT: usize = 32;
/// For verdicts that change with time alone, and for retries.
const TICK: Duration = Duration::from_millis(100);
/// How long a run that has failed waits for its last requests.
const WIND_DOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) addons: Vec<Addon>,
    pub(crate) set: Option<Set>,
    /// Created if they are missing and the input does not define them.
    pub(crate) namespaces: Vec<String>,
    /// Judge the cluster too, and expect this many nodes.
    pub(crate) nodes: Option<usize>,
    pub(crate) wait: bool,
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
    let Work { addons, set, namespaces, nodes, wait } = work;
    let prepare = async {
        let load = async {
            let Some(set) = &set else { return Ok(None) };
            StoredInventory::load(client, set).await.map(Some)
        };
        let (discovery, mut inventory, ()) =
            futures::try_join!(Discovery::fetch(client), load, detect_simulation(client, reporter))?;
        let plan = Plan::new(addons, |kind| discovery.is_namespaced(kind), reporter)?;
        preflight::kinds(&plan, &discovery)?;
        let begun = preflight::namespaces(client, &plan, set.as_ref(), &namespaces, reporter).await?;
        if let Some(inventory) = &mut inventory {
            preflight::record_intent(inventory, &plan, &discovery, reporter).await?;
        }
        Ok((discovery, plan, inventory, begun))
    };
    let (discovery, plan, mut inventory, begun) = tokio::select! {
        prepared = deadline.bound_requests(client, prepare) => prepared?,
        error = await_fault(fault) => return Err(error),
    };

    reporter.planned(plan.objects.len());
    let mut view = View::new(client, discovery, reporter);
    let mark = set.as_ref().map_or_else(Mark::unnamed, Set::mark);
    let remembered = inventory.as_ref().map(|stored| stored.get().clone()).unwrap_or_default();
    let rollout = Rollout::start(plan, Setting { mark, remembered, begun, wait }, &mut view);
    let mut run = Run { view, rollout, cluster: nodes.map(ClusterCheck::new), deadline };
    let outcome = run.until_settled(fault).await;

    let Some(inventory) = &mut inventory else { return outcome };
    let record = inventory.update(|inventory| run.rollout.record(inventory));
    match outcome {
        Ok(()) => deadline.bound_requests(client, record).await,
        Err(error) => {
            let _the_first_error_matters_more = timeout(WIND_DOWN, record).await;
            Err(error)
        }
    }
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
    let simulated = Resource::v1(("", "Node")).within("").labelled(SIMULATED_LABEL);
    if !reporter.is_simulated() && client.any(&simulated).await.unwrap_or(false) {
        reporter.nodes_are_simulated();
    }
    Ok(())
}

struct Run {
    view: View,
    rollout: Rollout,
    cluster: Option<ClusterCheck>,
    deadline: Deadline,
}

impl Run {
    async fn until_settled(&mut self, fault: Fault<'_>) -> Result<()> {
        let mut health = self.view.client.health();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(cluster) = &mut self.cluster {
                cluster.update(&mut self.view);
            }
            if self.rollout.has_failed() {
                self.rollout.wind_down(&mut self.view, Instant::now() + WIND_DOWN).await;
                return Err(self.rollout.failure(&self.view));
            }
            let is_away = matches!(*health.borrow_and_update(), Health::Away(_));
            if !is_away
                && self.rollout.is_settled(&self.view)
                && self.cluster.as_ref().is_none_or(ClusterCheck::is_ready)
            {
                return fault().map_or(Ok(()), Err);
            }
            tokio::select! {
                () = sleep_until(self.deadline.at) => return Err(self.missed()),
                changes = self.view.cache.changed() => self.rollout.on_changes(&changes, &mut self.view),
                answer = self.rollout.answer() => self.rollout.on_answer(answer, &mut self.view),
                _ = health.changed() => {}
                _ = ticks.tick() => {
                    fault().map_or(Ok(()), Err)?;
                    self.rollout.on_tick(&mut self.view);
                }
            }
        }
    }

    fn missed(&self) -> Error {
        let problems = self.rollout.problems(&self.view);
        let cluster = self.cluster.as_ref().and_then(ClusterCheck::shortfall);
        let objects = (!problems.is_empty())
            .then(|| format!("{} of {}", problems.len(), count(self.rollout.len(), "object")));
        let mut causes = outage(&self.view.client).into_iter().chain(objects).chain(cluster);
        let mut error = self
            .deadline
            .missed(&causes.next().unwrap_or_else(|| "the cluster could not be observed".into()));
        error.details = causes.collect();
        error.hint = self.rollout.hint(&problems);
        error.problems = problems;
        error
    }
}
