//! From addons to a run: everything that can refuse the input comes before anything that changes the cluster.

use std::{collections::BTreeSet, time::Duration};

use settle_core::{
    Error, ObjectId, Result, config_digest,
    desired::OwnerLabel,
    event::Reporter,
    inventory::{Inventory, Set},
    kinds,
    plan::Plan,
    prune::required_config,
    simulated_nodes::SIMULATED_LABEL,
    text::count,
};
use settle_kube::{Client, Discovery, Resource, StoredInventory, digest_key, evidence, webhook_probe};
use settle_providers::Approval;

use super::{
    OUTDATED, RunMode, RunOptions,
    cluster::ClusterCheck,
    doctor::Diagnoser,
    holdings::RunGuard,
    preflight,
    rollout::{Applier, ApplyOptions},
    run::{EventLoop, StabilityScope},
    view::ClusterView,
    watchlist::{Purpose, Waiter},
    window::StabilityWindow,
};
use crate::deadline::Deadline;

const CLUSTER_WINDOW: Duration = Duration::from_secs(5);
/// How much of an API server's uptime is taken to have gone on starting.
const API_SERVER_STARTUP: Duration = Duration::from_secs(5);

pub(super) struct Prepared {
    pub(super) run: EventLoop,
    /// Only if the run is to write it.
    pub(super) inventory: Option<StoredInventory>,
    pub(super) to_prune: Vec<ObjectId>,
}

pub(super) async fn prepare(
    client: &Client,
    work: &mut RunOptions,
    holdings: &RunGuard,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<Prepared> {
    let (mode, addons) = (work.mode, std::mem::take(&mut work.addons));
    let (discovery, mut inventory, (window, steady), ()) = futures::try_join!(
        Discovery::fetch(client),
        load(client, work),
        stability(client, work),
        detect_simulation(client, reporter)
    )?;
    let (silent, skipped) = (Reporter::silent(), &work.criteria.skipped_webhooks);
    let plan = Plan::new(
        addons,
        |kind| discovery.is_namespaced(kind),
        skipped,
        if mode.writes() { reporter } else { &silent },
    )?;
    preflight::kinds(&plan, &discovery)?;
    preflight::simulation(&plan, work, reporter)?;

    let owner_label = work.set.as_ref().map_or_else(OwnerLabel::unnamed, Set::owner_label);
    let known = |stored: &Option<StoredInventory>| {
        let mut known = stored.as_ref().map(|stored| stored.get().clone()).unwrap_or_default();
        // A member is recorded with a namespace if its kind was unknown at the time.
        known.rescope(|kind| discovery.is_namespaced(kind));
        known
    };
    let (mut begun, mut dropped) = (Vec::new(), Vec::new());
    if mode.writes() {
        if !work.adopt {
            preflight::ownership(client, &plan, &discovery, &owner_label, &known(&inventory)).await?;
        }
        let agreed = agree_to_remove(work, &plan, &known(&inventory), &BTreeSet::new()).await?;
        let namespaces = preflight::namespaces(client, &plan, work.set.as_ref(), &work.namespaces, reporter);
        begun = futures::join!(namespaces, webhook_probe::delete_probes(client, None)).0?;
        if let Some(set) = &work.set {
            holdings.lock(set, deadline, reporter).await?;
            let stored = inventory.insert(StoredInventory::load(client, set).await?);
            if work.rendered_for.as_ref().is_some_and(|earlier| earlier != stored.get()) {
                return Err(Error::failed(OUTDATED));
            }
            agree_to_remove(work, &plan, stored.get(), &agreed).await?;
            let intend = |inventory: &mut Inventory| {
                inventory.rescope(|kind| discovery.is_namespaced(kind));
                inventory.intend(&plan);
            };
            stored.update(intend).await?;
            dropped = stored.get().dropped(&plan, &work.only, work.deletes_data);
        }
        if let Some(example) = dropped.first().filter(|_| !work.prune) {
            let how_many = count(dropped.len(), "object");
            reporter.warn(format!(
                "the input no longer has {how_many} of this set, such as {example}; --prune deletes them"
            ));
            dropped.clear();
        }
        reporter.planned(plan.objects.len());
    } else if work.prune {
        dropped = known(&inventory).dropped(&plan, &[], false);
    }
    let digest_key = key_for(client, &plan, work.set.as_ref(), &work.home, mode.writes()).await;

    let mut view =
        ClusterView::new(client, discovery.clone(), &work.criteria, holdings.twins.clone(), reporter);
    let not_the_clusters = || plan.objects.iter().map(|object| &object.id).chain(&dropped).cloned().collect();
    let cluster =
        work.cluster.take().map(|expected| ClusterCheck::start(expected, not_the_clusters(), &mut view));
    let setting = ApplyOptions {
        mode,
        owner_label,
        remembered: known(&inventory),
        begun,
        dropped: dropped.clone(),
        digest_key,
        adopt: work.adopt,
        rehearse: work.criteria.rehearse,
    };
    let (targets, expectations) = (std::mem::take(&mut work.targets), std::mem::take(&mut work.expectations));
    let run = EventLoop {
        rollout: Applier::start(plan, setting, &mut view),
        watchlist: Waiter::start(targets, Purpose::Asked(expectations), &mut view),
        doctor: Diagnoser::default(),
        mode,
        view,
        cluster,
        window,
        steady,
        deadline,
    };
    Ok(Prepared { run, inventory: inventory.filter(|_| mode.writes()), to_prune: dropped })
}

async fn load(client: &Client, work: &RunOptions) -> Result<Option<StoredInventory>> {
    let Some(set) = &work.set else { return Ok(None) };
    StoredInventory::load(client, set).await.map(Some)
}

/// Asks before whole addons go, unless they are among those `agreed` already. Returns them.
async fn agree_to_remove(
    work: &RunOptions,
    plan: &Plan,
    inventory: &Inventory,
    agreed: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let required = required_config(&plan.objects);
    let addons = inventory
        .dropped(plan, &work.only, false)
        .into_iter()
        .filter(|id| !required.contains_key(id))
        .map(|id| inventory.members[&id].addon.clone());
    let mut addons: BTreeSet<String> = addons.filter(|addon| !addon.is_empty()).collect();
    addons.retain(|addon| !plan.objects.iter().any(|object| *object.addon == **addon));
    if !addons.is_subset(agreed) {
        let (noun, names) = (
            if addons.len() == 1 { "addon" } else { "addons" },
            Vec::from_iter(addons.iter().cloned()).join(", "),
        );
        work.consent.to(format!("remove the {noun} {names}")).await?;
    }
    Ok(addons)
}

/// The key for digests, if any workload reads a Secret.
pub(crate) async fn key_for(
    client: &Client,
    plan: &Plan,
    set: Option<&Set>,
    home: &str,
    may_create: bool,
) -> Option<Vec<u8>> {
    let mut configs = plan
        .objects
        .iter()
        .filter_map(config_digest::references)
        .flat_map(|references| references.into_keys());
    configs.find(|config| config.kind.pair() == kinds::SECRET)?;
    digest_key::load(client, &digest_key::id(set, home), may_create).await
}

/// A window that was asked for covers everything, and is watched in full. The default covers only the
/// cluster, and is shortened by as long as that has visibly been stable.
async fn stability(client: &Client, work: &RunOptions) -> Result<(StabilityWindow, StabilityScope)> {
    Ok(match (work.mode, work.criteria.stable_for, &work.cluster) {
        (RunMode::ApplyOnly | RunMode::Status | RunMode::Monitor, ..) | (_, None, None) => {
            (StabilityWindow::new(Duration::ZERO), StabilityScope::Everything)
        }
        (_, Some(length), _) => (StabilityWindow::new(length), StabilityScope::Everything),
        (_, None, Some(_)) => {
            let uptime = evidence::uptime(client).await.unwrap_or_default();
            (
                StabilityWindow::new(CLUSTER_WINDOW),
                StabilityScope::Cluster(uptime.saturating_sub(API_SERVER_STARTUP)),
            )
        }
    })
}

/// Anyone can point a kubeconfig at a local cluster, and must be told what its verdicts are worth.
async fn detect_simulation(client: &Client, reporter: &Reporter) -> Result<()> {
    let simulated = Resource::v1(kinds::NODE).in_namespace("").with_labels(SIMULATED_LABEL);
    if !reporter.is_simulated() && client.any(&simulated).await.unwrap_or(false) {
        reporter.nodes_are_simulated();
    }
    Ok(())
}
