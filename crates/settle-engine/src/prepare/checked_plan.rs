//! A plan together with what was read from the cluster to make it, and the steps that take it from there to a run.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use futures::FutureExt;
use settle_core::{
    Object, ObjectId, Result,
    chart::RecordUpdate,
    desired::OwnerLabel,
    event::Reporter,
    inventory::{Inventory, Member, Set},
    plan::{self, Plan, StepId},
    prune::PruneOptions,
};
use settle_kube::{Autoscalers, Client, Discovery, StoredHistory, StoredInventory, cache::Cache};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    former_readings::keep_former_readings,
    records::{first_inventory, load_digest_key},
    window::stability_window,
};
use crate::{
    apply::{ApplierOptions, Errand},
    deletion::Decider,
    dry_run::DryRun,
    event_loop::{EventLoop, environment},
    guard::RunGuard,
    history::Historian,
    options::{ApplyOptions, LogScope, RunContext, RunError, RunMode, RunOptions},
    preflight::{self, Comparison, EmptyFiles, Forecast},
    releases::{LeavingRelease, Recorder},
    run::{Run, RunSetup},
    view::{self, ClusterView},
    wait::StabilityWindow,
};

/// A run that is ready to start.
pub(crate) struct Prepared<'a> {
    pub(crate) event_loop: EventLoop<'a>,
    pub(crate) errands: UnboundedReceiver<Errand>,
    /// The set's inventory, if the run writes and so holds the set's lease.
    pub(crate) inventory: Option<StoredInventory>,
    /// The members of the set that have left the input and are to be pruned.
    pub(crate) to_prune: Vec<ObjectId>,
    /// The releases that have left the input.
    pub(crate) leaving: Vec<LeavingRelease>,
    pub(crate) recorder: Recorder,
    /// This is set if the run writes to a set.
    pub(crate) historian: Option<Historian>,
    /// If the run is sure to change the set, these are the steps that it is expected to write.
    pub(crate) changing: Option<Vec<StepId>>,
    /// Decides about those members.
    pub(crate) decider: Decider<'a>,
}

/// A plan that has passed the checks which need no write, with what was read from the cluster to make it.
pub(super) struct CheckedPlan {
    pub(super) mode: RunMode,
    pub(super) options: RunOptions,
    pub(super) plan: Plan,
    /// The objects of the addons that the run leaves out, if they have been read.
    other_objects: Option<Vec<Object>>,
    empty_files: EmptyFiles,
    pub(super) discovery: Discovery,
    /// The inventory as last read, with each member in its true scope.
    pub(super) inventory: Inventory,
    /// The set's history, once the run holds the lease. The run goes ahead even if it could not be read.
    pub(super) history: Option<Result<StoredHistory>>,
    leaving: Vec<LeavingRelease>,
    /// The namespace that holds the key for digests if there is no set.
    default_namespace: String,
    window: StabilityWindow,
}

impl CheckedPlan {
    pub(super) async fn new(context: RunContext<'_>, mode: RunMode, mut options: RunOptions) -> Result<Self> {
        let RunContext { client, reporter, .. } = context;
        // A saved plan and an earlier revision have not come from the sources, which would have said this.
        reporter.hide_decrypted(&options.bundle.decrypted().values);
        let (discovery, mut inventory, window, has_simulated_nodes) = futures::try_join!(
            Discovery::fetch(client),
            first_inventory(client, options.set.as_ref(), mode),
            async { Ok(stability_window(client, mode, &options).await) },
            async { Ok(options.has_simulated_nodes || preflight::finds_simulated_nodes(client).await) },
        )?;
        options.has_simulated_nodes = has_simulated_nodes;
        if has_simulated_nodes {
            reporter.nodes_are_simulated();
        }

        let default_namespace = options.bundle.default_namespace().to_owned();
        // Warnings about the order mean nothing to a run that writes nothing.
        let plan_reporter = if mode.writes() { reporter.clone() } else { Reporter::silent() };
        let mut addons = mem::take(&mut options.bundle.addons);
        keep_former_readings(client, &discovery, options.set.as_ref(), &mut addons).await;
        let empty_files = EmptyFiles::of(&addons);
        let resolve = |mut addons: Vec<_>| plan::resolve(&mut addons, |kind| discovery.is_namespaced(kind));
        let other_objects = options.bundle.other_addons.take().map(resolve).transpose()?;
        let plan = Plan::new(
            addons,
            |kind| discovery.is_namespaced(kind),
            &options.policy.skipped_webhooks,
            &plan_reporter,
        )?;
        preflight::check_kinds(&plan, &discovery)?;
        inventory.follow_releases(&plan);
        // A member is recorded with a namespace if its kind was unknown at the time.
        inventory.rescope(|kind| discovery.is_namespaced(kind));
        preflight::check_simulated_nodes(&plan, mode, &options)?;
        Ok(Self {
            mode,
            options,
            plan,
            other_objects,
            empty_files,
            discovery,
            inventory,
            history: None,
            leaving: Vec::new(),
            default_namespace,
            window,
        })
    }

    pub(super) fn owner_label(&self) -> OwnerLabel {
        self.options.set.as_ref().map_or_else(OwnerLabel::unnamed, Set::owner_label)
    }

    pub(super) async fn digest_key(&self, client: &Client, may_create: bool) -> Option<Vec<u8>> {
        load_digest_key(client, &self.plan, self.options.set.as_ref(), &self.default_namespace, may_create)
            .await
    }

    /// Takes the set's lease, if there is a set, and reads the inventory again, since another run may have held the lease.
    pub(super) async fn lock(
        &mut self,
        context: RunContext<'_>,
        guard: &RunGuard<'_>,
        only: &[String],
    ) -> Result<Option<StoredInventory>, RunError> {
        let Some(set) = &self.options.set else { return Ok(None) };
        guard.lock(set).await?;
        let history = StoredHistory::load(context.client, set).map(Ok);
        let read = async { futures::try_join!(StoredInventory::load(context.client, set), history) };
        let (stored, history) = context.bound_requests(read).await?;
        self.history = Some(history);
        if self.options.bundle.rendered_for.as_ref().is_some_and(|earlier| earlier != stored.get()) {
            return Err(RunError::InventoryChanged);
        }
        self.inventory = stored.get().clone();
        self.inventory.follow_releases(&self.plan);
        self.inventory.rescope(|kind| self.discovery.is_namespaced(kind));
        context.bound_requests(self.read_leaving_releases(context.client, only)).await?;
        Ok(Some(stored))
    }

    /// Finds out who has written last to each release that has left the input.
    pub(super) async fn read_leaving_releases(&mut self, client: &Client, only: &[String]) -> Result<()> {
        let dropped = self.inventory.dropped_releases(&self.plan, only);
        self.leaving = LeavingRelease::read_all(client, self.options.set.as_ref(), dropped).await?;
        Ok(())
    }

    /// Makes the changes to the inventory that must be stored before the first write.
    pub(super) fn record_intent(&self, inventory: &mut Inventory, apply: &ApplyOptions) {
        inventory.follow_releases(&self.plan);
        inventory.rescope(|kind| self.discovery.is_namespaced(kind));
        inventory.record_intent(&self.plan, self.other_objects.as_deref().unwrap_or_default());
        self.empty_files.record_in(inventory, &inventory.dropped(&self.plan, &apply.only, false));
        if !apply.prune {
            inventory.pass_over(&inventory.dropped(&self.plan, &apply.only, apply.delete_data));
        }
    }

    /// Returns the members that the run is to prune. It refuses a prune that an empty file has caused, and asks before
    /// whole addons are removed, unless they are among those that are `confirmed` already.
    pub(super) async fn members_to_prune(
        &self,
        context: RunContext<'_>,
        apply: &ApplyOptions,
        confirmed: &mut BTreeSet<String>,
    ) -> Result<Vec<ObjectId>, RunError> {
        if !apply.prune || self.inventory.dropped(&self.plan, &[], apply.delete_data).is_empty() {
            return Ok(Vec::new());
        }
        let mut inventory = self.inventory.clone();
        self.record_intent(&mut inventory, apply);
        let mut to_prune = inventory.dropped(&self.plan, &apply.only, apply.delete_data);
        to_prune.retain(|id| !apply.spared.contains(id));
        if !to_prune.is_empty() && !apply.only.is_empty() && self.other_objects.is_none() {
            return Err(RunError::NeedsOtherAddons);
        }
        self.empty_files.check(&inventory, &to_prune)?;
        let confirm = preflight::confirm_removed_addons(
            &self.plan,
            &inventory,
            &to_prune,
            apply.confirmation,
            confirmed,
        );
        *confirmed = context.deadline.bound("waiting for an answer", confirm).await?;
        Ok(to_prune)
    }

    pub(super) async fn dry_run_of<'a>(
        &'a self,
        client: &'a Client,
        apply: &ApplyOptions,
        to_prune: &'a [ObjectId],
    ) -> DryRun<'a> {
        DryRun {
            client,
            plan: &self.plan,
            discovery: &self.discovery,
            owner_label: self.owner_label(),
            adopt: apply.adopt,
            autoscalers: Arc::new(Autoscalers::of_run(&self.plan.objects, to_prune)),
            digest_key: self.digest_key(client, false).await,
            to_prune,
        }
    }

    /// Fails if the server would refuse any change. Returns what the run will do, and the key for digests if there is
    /// one already.
    pub(super) async fn dry_run(
        &self,
        context: RunContext<'_>,
        apply: &ApplyOptions,
        to_prune: &[ObjectId],
        cache: &mut Cache,
        takes_over_objects: bool,
    ) -> Result<(Forecast, Option<Vec<u8>>)> {
        if self.mode.needs_readiness() {
            // Each verdict needs its object's Namespace. Without that list, every object would be evaluated twice.
            for query in view::namespace_queries(self.plan.objects.iter().map(|object| &*object.id.namespace))
            {
                cache.watch(query);
            }
        }
        let dry_run = self.dry_run_of(context.client, apply, to_prune).await;
        let is_rehearsal = self.options.policy.rehearse;
        let Comparison { pending, matching_versions } =
            preflight::compare(&dry_run, cache, &self.inventory, is_rehearsal, takes_over_objects).await;
        let mut forecast = Forecast::default();
        if !pending.is_empty() || !to_prune.is_empty() {
            let mut decider = self.decider(context, to_prune, apply);
            forecast = preflight::check_changes(&dry_run, &pending, &mut decider, is_rehearsal).await?;
        }
        Ok((Forecast { matching_versions, ..forecast }, dry_run.digest_key))
    }

    /// Returns true if the run has something to do that no dry run shows: it adds a member, prunes one that no earlier run
    /// has kept, or makes a revision of a chart. It must be asked before the intent is recorded.
    pub(super) fn changes_members_or_releases(&self, to_prune: &[ObjectId]) -> bool {
        let members = &self.inventory.members;
        self.plan.objects.iter().any(|object| !members.contains_key(&object.id))
            || to_prune.iter().filter_map(|id| members.get(id)).any(|member| !member.needed && !member.spared)
            || self.plan.releases.values().any(|release| matches!(release.update, RecordUpdate::Deploy(_)))
    }

    pub(super) fn decider<'a>(
        &self,
        context: RunContext<'a>,
        to_prune: &[ObjectId],
        apply: &ApplyOptions,
    ) -> Decider<'a> {
        let manifests = self.plan.objects.iter().chain(self.other_objects.iter().flatten());
        let options = preflight::prune_options(
            self.options.set.as_ref(),
            &self.inventory,
            manifests,
            to_prune,
            &self.leaving,
            apply.delete_data,
        );
        let options = PruneOptions { is_rollback: apply.rollback_to.is_some(), ..options };
        Decider::new(context, self.discovery.clone(), options)
    }

    pub(super) fn applier_options(
        &self,
        to_prune: Vec<ObjectId>,
        digest_key: Option<Vec<u8>>,
    ) -> ApplierOptions {
        let completion =
            |(id, member): (&ObjectId, &Member)| member.completed.clone().map(|digest| (id.clone(), digest));
        ApplierOptions {
            mode: self.mode,
            owner_label: self.owner_label(),
            completed_jobs: self.inventory.members.iter().filter_map(completion).collect(),
            matching_versions: HashMap::new(),
            created_early: Vec::new(),
            to_prune,
            handovers: Vec::new(),
            digest_key,
            adopt: false,
            rehearse: self.options.policy.rehearse,
        }
    }

    /// Starts the run, which takes over whatever watches `cache` has.
    pub(super) fn start<'a>(
        mut self,
        context: RunContext<'a>,
        guard: &RunGuard<'_>,
        applier: ApplierOptions,
        cache: Cache,
        decider: Decider<'a>,
    ) -> Prepared<'a> {
        let RunOptions { targets, expectations, checks, cluster, policy, has_simulated_nodes, .. } =
            self.options;
        // The run can reuse its memory.
        drop(self.inventory);
        let (stores, watchers) = cache.into_parts();
        let view = ClusterView::new(environment(context.client), self.discovery, stores, has_simulated_nodes);
        let to_prune = applier.to_prune.clone();
        let recorder = Recorder::take_from(&mut self.plan);
        let setup = RunSetup {
            view,
            plan: self.plan,
            applier,
            targets,
            expectations,
            checks,
            cluster,
            policy,
            window: self.window,
            logs: if self.mode.writes() { context.logs } else { LogScope::None },
        };
        let run = Run::start(setup, context.reporter);
        let (event_loop, errands) = EventLoop::new(run, context, watchers, guard.probe_owner());
        Prepared {
            event_loop,
            errands,
            inventory: None,
            to_prune,
            leaving: self.leaving,
            recorder,
            historian: None,
            changing: None,
            decider,
        }
    }
}
