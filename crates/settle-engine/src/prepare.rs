//! Turns a caller's options into a run. Every check that can refuse the input comes before the first change.

use std::{collections::BTreeSet, mem, time::Duration};

use settle_core::{
    ObjectId, Result, config_digest,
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

use crate::{
    apply::ApplierOptions,
    event_loop::{EventLoop, environment},
    guard::RunGuard,
    options::{ApplyOptions, RunContext, RunError, RunMode, RunOptions},
    preflight,
    run::{Run, RunSetup},
    view::ClusterView,
    wait::{StabilityScope, StabilityWindow},
};

/// How long a cluster must be ready without a break, unless the user says otherwise.
const CLUSTER_STABILITY_WINDOW: Duration = Duration::from_secs(5);
/// How much of an API server's uptime is taken to have gone on starting, and so does not count as stable.
const API_SERVER_STARTUP_TIME: Duration = Duration::from_secs(5);

/// A run that is ready to start.
pub(crate) struct Prepared<'a> {
    pub(crate) event_loop: EventLoop<'a>,
    /// The set's inventory, if the run writes and so holds the set's lease.
    pub(crate) inventory: Option<StoredInventory>,
    /// The members of the set that have left the input and are to be pruned.
    pub(crate) to_prune: Vec<ObjectId>,
}

/// A plan that has passed the checks which need no write, with what was read from the cluster to make it.
struct CheckedPlan {
    mode: RunMode,
    options: RunOptions,
    plan: Plan,
    discovery: Discovery,
    /// The inventory as last read, with each member in its true scope.
    inventory: Inventory,
    /// The namespace that holds the key for digests if there is no set.
    default_namespace: String,
    window: StabilityWindow,
}

/// Prepares a run that writes nothing.
pub(crate) async fn prepare_to_observe<'a>(
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
    mode: RunMode,
    options: RunOptions,
) -> Result<Prepared<'a>> {
    let prepare = async {
        let checked = CheckedPlan::new(context, mode, options).await?;
        let to_prune = checked.inventory.dropped(&checked.plan, &[], false);
        let applier = checked.applier_options(context.client, to_prune.clone()).await;
        Ok(Prepared { event_loop: checked.start(context, guard, applier), inventory: None, to_prune })
    };
    context.bound_requests(prepare).await
}

/// Prepares a run that writes. If it has a set, this takes the set's lease and records the plan's objects in the
/// inventory before the plan starts, so that the next run knows of them even if this one is killed. Only the namespaces
/// that `check_namespaces` returns are created before that.
pub(crate) async fn prepare_to_apply<'a>(
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
    mut options: RunOptions,
    apply: &ApplyOptions,
) -> Result<Prepared<'a>, RunError> {
    let RunContext { client, reporter, .. } = context;
    let mode = if apply.wait { RunMode::ApplyAndWait } else { RunMode::ApplyOnly };
    if !apply.wait {
        options.cluster = None;
        options.policy.strict = false;
    }
    let mut checked = context.bound_requests(CheckedPlan::new(context, mode, options)).await?;

    let before_lock = async {
        let CheckedPlan { plan, discovery, inventory, options, .. } = &checked;
        if !apply.adopt {
            preflight::check_ownership(client, plan, discovery, &checked.owner_label(), inventory).await?;
        }
        let confirmed = confirm_removed_addons(plan, inventory, apply, &BTreeSet::new()).await?;
        let namespaces =
            preflight::check_namespaces(client, plan, options.set.as_ref(), &options.bundle.namespaces);
        // A run that was killed may have left its probe webhooks behind.
        let (namespaces, ()) = futures::join!(namespaces, webhook_probe::delete_probes(client, None));
        let created_early = preflight::create_namespaces(context, plan, &namespaces?).await?;
        Ok((confirmed, created_early))
    };
    let (confirmed, created_early) = context.bound_requests(before_lock).await?;

    let mut inventory = None;
    let mut to_prune = Vec::new();
    if let Some(set) = &checked.options.set {
        guard.lock(set).await?;
        // Another run may have held the lease, so the inventory is read again.
        let mut stored = context.bound_requests(StoredInventory::load(client, set)).await?;
        if checked.options.bundle.rendered_for.as_ref().is_some_and(|earlier| earlier != stored.get()) {
            return Err(RunError::InventoryChanged);
        }
        context
            .bound_requests(confirm_removed_addons(&checked.plan, stored.get(), apply, &confirmed))
            .await?;
        let record_intent = stored.update(|inventory| {
            inventory.rescope(|kind| checked.discovery.is_namespaced(kind));
            inventory.record_intent(&checked.plan);
        });
        context.bound_requests(record_intent).await?;
        to_prune = members_to_prune(&checked.plan, stored.get(), apply, reporter);
        checked.inventory = stored.get().clone();
        inventory = Some(stored);
    }
    reporter.planned(checked.plan.objects.len());

    let applier =
        context.bound_requests(async { Ok(checked.applier_options(client, to_prune.clone()).await) }).await?;
    let applier = ApplierOptions { created_early, adopt: apply.adopt, ..applier };
    Ok(Prepared { event_loop: checked.start(context, guard, applier), inventory, to_prune })
}

/// Returns the key for the digests of Secrets, if any workload of the plan reads a Secret. Without a set, the key is
/// kept in `default_namespace`.
pub(crate) async fn load_digest_key(
    client: &Client,
    plan: &Plan,
    set: Option<&Set>,
    default_namespace: &str,
    may_create: bool,
) -> Option<Vec<u8>> {
    let mut configs = plan
        .objects
        .iter()
        .filter_map(config_digest::references)
        .flat_map(|references| references.into_keys());
    if !configs.any(|config| config.kind.pair() == kinds::SECRET) {
        return None;
    }
    digest_key::load(client, &digest_key::id(set, default_namespace), may_create).await
}

/// Reads a set's inventory, or returns an empty one if there is no set.
pub(crate) async fn read_inventory(client: &Client, set: Option<&Set>) -> Result<Inventory> {
    match set {
        Some(set) => Ok(StoredInventory::load(client, set).await?.get().clone()),
        None => Ok(Inventory::default()),
    }
}

impl CheckedPlan {
    async fn new(context: RunContext<'_>, mode: RunMode, mut options: RunOptions) -> Result<Self> {
        let RunContext { client, reporter, .. } = context;
        let (discovery, mut inventory, window, has_simulated_nodes) = futures::try_join!(
            Discovery::fetch(client),
            read_inventory(client, options.set.as_ref()),
            async { Ok(stability_window(client, mode, &options).await) },
            async { Ok(options.has_simulated_nodes || finds_simulated_nodes(client).await) },
        )?;
        options.has_simulated_nodes = has_simulated_nodes;
        if has_simulated_nodes {
            reporter.nodes_are_simulated();
        }
        // A member is recorded with a namespace if its kind was unknown at the time.
        inventory.rescope(|kind| discovery.is_namespaced(kind));

        let default_namespace = options.bundle.default_namespace().to_owned();
        // Warnings about the order mean nothing to a run that writes nothing.
        let plan_reporter = if mode.writes() { reporter.clone() } else { Reporter::silent() };
        let addons = mem::take(&mut options.bundle.addons);
        let plan = Plan::new(
            addons,
            |kind| discovery.is_namespaced(kind),
            &options.policy.skipped_webhooks,
            &plan_reporter,
        )?;
        preflight::check_kinds(&plan, &discovery)?;
        preflight::check_simulated_nodes(&plan, mode, &options.policy, has_simulated_nodes)?;
        Ok(Self { mode, options, plan, discovery, inventory, default_namespace, window })
    }

    fn owner_label(&self) -> OwnerLabel {
        self.options.set.as_ref().map_or_else(OwnerLabel::unnamed, Set::owner_label)
    }

    async fn applier_options(&self, client: &Client, to_prune: Vec<ObjectId>) -> ApplierOptions {
        let set = self.options.set.as_ref();
        ApplierOptions {
            mode: self.mode,
            owner_label: self.owner_label(),
            inventory: self.inventory.clone(),
            created_early: Vec::new(),
            to_prune,
            digest_key: load_digest_key(client, &self.plan, set, &self.default_namespace, self.mode.writes())
                .await,
            adopt: false,
            rehearse: self.options.policy.rehearse,
        }
    }

    fn start<'a>(
        self,
        context: RunContext<'a>,
        guard: &RunGuard<'_>,
        applier: ApplierOptions,
    ) -> EventLoop<'a> {
        let RunOptions { targets, expectations, cluster, policy, has_simulated_nodes, .. } = self.options;
        let view = ClusterView::new(environment(context.client), self.discovery, has_simulated_nodes);
        let setup = RunSetup {
            view,
            plan: self.plan,
            applier,
            targets,
            expectations,
            cluster,
            policy,
            window: self.window,
        };
        EventLoop::new(Run::start(setup, context.reporter), context, guard.probe_owner())
    }
}

/// Asks the user before whole addons are removed, unless they have `confirmed` those already. Returns those addons.
async fn confirm_removed_addons(
    plan: &Plan,
    inventory: &Inventory,
    apply: &ApplyOptions,
    confirmed: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let still_required = required_config(&plan.objects);
    let mut removed = BTreeSet::new();
    for id in inventory.dropped(plan, &apply.only, false) {
        let addon = &inventory.members[&id].addon;
        if !addon.is_empty() && !still_required.contains_key(&id) {
            removed.insert(addon.clone());
        }
    }
    removed.retain(|addon| !plan.objects.iter().any(|object| *object.addon == **addon));
    if !removed.is_subset(confirmed) {
        let noun = if removed.len() == 1 { "addon" } else { "addons" };
        let names: Vec<&str> = removed.iter().map(String::as_str).collect();
        apply.confirmation.confirm(format!("remove the {noun} {}", names.join(", "))).await?;
    }
    Ok(removed)
}

/// Returns the members that have left the input, if they are to be pruned. Otherwise it warns that they stay.
fn members_to_prune(
    plan: &Plan,
    inventory: &Inventory,
    apply: &ApplyOptions,
    reporter: &Reporter,
) -> Vec<ObjectId> {
    let dropped = inventory.dropped(plan, &apply.only, apply.delete_data);
    if apply.prune {
        return dropped;
    }
    if let Some(example) = dropped.first() {
        let how_many = count(dropped.len(), "object");
        reporter.warn(format!(
            "the input no longer has {how_many} of this set, such as {example}; --prune deletes them"
        ));
    }
    Vec::new()
}

/// Returns the stability window of a run. One that the user asks for covers everything. The default covers only the
/// cluster, and only if the cluster is checked.
async fn stability_window(client: &Client, mode: RunMode, options: &RunOptions) -> StabilityWindow {
    if !matches!(mode, RunMode::ApplyAndWait | RunMode::Wait) {
        return StabilityWindow::none();
    }
    match options.policy.stable_for {
        Some(length) => StabilityWindow::new(length, StabilityScope::Everything),
        None if options.cluster.is_some() => {
            let uptime = evidence::uptime(client).await.unwrap_or_default();
            let scope =
                StabilityScope::Cluster { api_server_uptime: uptime.saturating_sub(API_SERVER_STARTUP_TIME) };
            StabilityWindow::new(CLUSTER_STABILITY_WINDOW, scope)
        }
        None => StabilityWindow::none(),
    }
}

/// Returns true if any node is labelled as simulated. Anyone can point a kubeconfig at a local cluster, and must then be
/// told what its verdicts are worth.
async fn finds_simulated_nodes(client: &Client) -> bool {
    let simulated = Resource::v1(kinds::NODE).in_namespace("").with_labels(SIMULATED_LABEL);
    client.any(&simulated).await.unwrap_or(false)
}
