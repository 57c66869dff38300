//! The operations that the engine offers. Each prepares a run, hands it to the event loop, and cleans up.

use std::path::PathBuf;

use futures::FutureExt;
use settle_core::{
    Bundle, Class, Error, ObjectId, Result, chart::ReleaseId, event::Reporter, inventory::Set, plan::Addon,
    text::count,
};
use settle_kube::{Client, Discovery, StoredHistory, StoredInventory, digest_key};
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    apply_run::{Attempt, apply_and_record, unless_aborted},
    chart_tests,
    deletion::Decider,
    diagnose,
    diff::{self, Diff, DiffOptions},
    guard::RunGuard,
    options::{
        AbortCheck, ApplyOptions, Confirmation, Deadline, Interrupt, LogScope, RollbackOptions, RunContext,
        RunError, RunMode, RunOptions,
    },
    pacing::STATUS_OUTAGE_TIMEOUT,
    preflight,
    prepare::{Prepared, prepare_to_observe},
    prune::{self, Selection},
    releases::LeavingRelease,
    rollback,
};

/// Works on one cluster, within one deadline.
pub struct Engine<'a> {
    context: RunContext<'a>,
    interrupt: Interrupt,
}

impl<'a> Engine<'a> {
    pub fn new(client: &'a Client, deadline: Deadline, reporter: &'a Reporter) -> Self {
        Self {
            context: RunContext { client, deadline, reporter, logs: LogScope::None },
            interrupt: Interrupt::default(),
        }
    }

    /// Lets `interrupt` stop this engine's operations. Each then gives back its lease before it returns.
    pub fn with_interrupt(self, interrupt: &Interrupt) -> Self {
        Self { interrupt: interrupt.clone(), ..self }
    }

    /// Has this engine's runs report the logs of these pods as they come.
    pub fn with_logs(self, logs: LogScope) -> Self {
        Self { context: RunContext { logs, ..self.context }, ..self }
    }

    /// Writes the objects that differ from their manifests, in order, and waits until everything is ready at the same
    /// time. Then it prunes what has left the set.
    pub async fn apply(
        &self,
        options: RunOptions,
        apply: &ApplyOptions,
        abort: AbortCheck<'_>,
    ) -> Result<(), RunError> {
        self.introduce();
        let mut diagnostics = options.policy.diagnostics.clone();
        let for_rollback = options.without_input();
        let guard = RunGuard::new(self.context);
        let work = async {
            let Attempt { outcome, is_missing_from_history } =
                apply_and_record(self.context, &guard, options, apply, abort).await?;
            let Err(error) = outcome else { return Ok(()) };
            let Some(timeout) = apply.rollback_timeout else { return Err(error.into()) };
            if is_missing_from_history {
                return Err(rollback::not_rolled_back(error, "this run is not in the set's history").into());
            }
            // The rollback would remove the evidence.
            self.save_diagnostics(&error, diagnostics.take()).await;
            let context = RunContext { deadline: Deadline::after(timeout), ..self.context };
            Err(rollback::after_failure(context, &guard, for_rollback, apply, error, abort).await.into())
        };
        let outcome = guard.protect(&self.interrupt, Box::pin(work)).instrument(self.span("apply")).await;
        if let Err(RunError::Failed(error)) = &outcome {
            self.save_diagnostics(error, diagnostics).await;
        }
        outcome
    }

    /// Takes `set` back to an earlier revision, once `show` has shown the changes and the user has agreed. Of `options`,
    /// only what counts as ready matters.
    pub async fn roll_back(
        &self,
        set: &Set,
        options: &RunOptions,
        rollback: &RollbackOptions,
        show: &(dyn Fn(&Diff) + Sync),
        abort: AbortCheck<'_>,
    ) -> Result<()> {
        self.introduce();
        let guard = RunGuard::new(self.context);
        let base = RunOptions { set: Some(set.clone()), ..options.without_input() };
        let work = Box::pin(rollback::on_request(self.context, &guard, set, base, rollback, show, abort));
        let outcome = guard.protect(&self.interrupt, work).instrument(self.span("rollback")).await;
        if let Err(error) = &outcome {
            self.save_diagnostics(error, options.policy.diagnostics.clone()).await;
        }
        outcome
    }

    /// Waits until everything is as its manifest has it and is ready at the same time. It changes nothing.
    pub async fn wait(&self, options: RunOptions, abort: AbortCheck<'_>) -> Result<()> {
        self.observe(RunMode::Wait, options, abort).instrument(self.span("wait")).await
    }

    /// Looks once, and returns an error if anything is not ready now. It changes nothing.
    pub async fn status(&self, options: RunOptions) -> Result<()> {
        let started = Instant::now();
        let mut is_in_outage = || {
            let outage =
                self.context.client.outage().filter(|_| started.elapsed() > STATUS_OUTAGE_TIMEOUT)?;
            Some(Error::new(Class::NotReady, format!("not ready: {outage}")))
        };
        self.observe(RunMode::Status, options, &mut is_in_outage).instrument(self.span("status")).await
    }

    /// Watches a cluster that is thought to be ready. It returns an error as soon as anything is not ready or has
    /// drifted, and `Ok` if the deadline comes first. It changes nothing.
    pub async fn monitor(&self, options: RunOptions, abort: AbortCheck<'_>) -> Result<()> {
        let guard = RunGuard::new(self.context);
        let work = async {
            let prepare = prepare_to_observe(self.context, &guard, RunMode::Monitor, options);
            unless_aborted(prepare, abort).await?.event_loop.until_unready().await
        };
        Box::pin(work).instrument(self.span("monitor")).await
    }

    /// Returns what an apply of `bundle` would change. It changes nothing.
    pub async fn diff(&self, bundle: Bundle, options: &DiffOptions) -> Result<Diff, RunError> {
        let diff = diff::diff(self.context, bundle, options).map(Ok);
        self.context.bound_requests(diff).instrument(self.span("diff")).await?
    }

    /// Fails if an apply would be refused because its changes are not those that were reviewed. It changes nothing.
    pub async fn check_reviewed(&self, options: &RunOptions, apply: &ApplyOptions) -> Result<()> {
        let Some(reviewed) = &apply.reviewed else { return Ok(()) };
        Ok(diff::check_reviewed(self.context, options, apply, reviewed).instrument(self.span("diff")).await?)
    }

    /// Runs the test hooks of a Helm release, and reports their logs.
    pub async fn test(&self, release: &ReleaseId) -> Result<()> {
        self.introduce();
        let guard = RunGuard::new(self.context);
        let work = Box::pin(chart_tests::run(self.context, &guard, release));
        guard.protect(&self.interrupt, work).instrument(self.span("test")).await
    }

    /// Deletes the members of a set, and then its inventory.
    pub async fn delete(&self, set: &Set, confirmation: Confirmation, delete_data: bool) -> Result<()> {
        self.introduce();
        let RunContext { client, reporter, .. } = self.context;
        let inventory = self.context.bound_requests(StoredInventory::load(client, set)).await?;
        if !inventory.exists() {
            reporter.note(format!("there is nothing to delete: {} does not exist", set.parent));
            return Ok(());
        }
        let objects = count(inventory.get().members.len(), "object");
        confirmation
            .confirm(format!("delete the {objects} of {} from {}", set.parent.name, client.server()))
            .await?;
        let guard = RunGuard::new(self.context);
        let work = Box::pin(self.delete_members_and_records(&guard, set, delete_data));
        guard.protect(&self.interrupt, work).instrument(self.span("delete")).await
    }

    /// Deletes the objects of `addon`, which must belong to no set.
    pub async fn delete_objects(
        &self,
        addon: Addon,
        confirmation: Confirmation,
        delete_data: bool,
    ) -> Result<()> {
        self.introduce();
        let work = Box::pin(prune::delete_named(self.context, addon, confirmation, delete_data));
        work.instrument(self.span("delete")).await
    }

    /// Takes members out of a set, and leaves them in the cluster. If it takes all, it deletes the set's inventory.
    pub async fn forget(&self, set: &Set, selection: &Selection) -> Result<()> {
        self.introduce();
        let context = self.context;
        if !context.bound_requests(StoredInventory::load(context.client, set)).await?.exists() {
            return Err(Error::input(format!("there is nothing to forget: {} does not exist", set.parent)));
        }
        let guard = RunGuard::new(context);
        let work = async {
            let (mut inventory, discovery) = self.lock_and_read(&guard, set).await?;
            context
                .bound_requests(prune::forget(context, &discovery, set, &mut inventory, selection))
                .await?;
            match selection {
                Selection::All => self.delete_records(set, inventory).await,
                Selection::Objects(_) | Selection::Addons(_) => Ok(()),
            }
        };
        guard.protect(&self.interrupt, Box::pin(work)).instrument(self.span("forget")).await
    }

    /// Runs `wait` or `status`. A set is ready only if it also has nothing left to prune.
    async fn observe(&self, mode: RunMode, options: RunOptions, abort: AbortCheck<'_>) -> Result<()> {
        let diagnostics = options.policy.diagnostics.clone();
        let probes_routes = mode == RunMode::Wait && options.expectations.is_empty();
        // A run that writes nothing takes no lease and registers no probe webhook, so there is nothing to clean up.
        let guard = RunGuard::new(self.context);
        let work = async {
            let Prepared { mut event_loop, to_prune, mut decider, .. } =
                unless_aborted(prepare_to_observe(self.context, &guard, mode, options), abort).await?;
            if probes_routes {
                event_loop.until_ready_and_routed(abort).await?;
            } else {
                event_loop.until_ready(abort).await?;
            }
            prune::refuse_leftovers(decider.decide(&to_prune).await?)
        };
        let outcome = Box::pin(work).await;
        if let Err(error) = &outcome {
            self.save_diagnostics(error, diagnostics).await;
        }
        outcome
    }

    /// Deletes a set's objects, and then Settle's own records of it. The inventory goes last, so that a run which stops
    /// halfway can be run again.
    async fn delete_members_and_records(
        &self,
        guard: &RunGuard<'_>,
        set: &Set,
        delete_data: bool,
    ) -> Result<()> {
        let context = self.context;
        let (mut inventory, discovery) = self.lock_and_read(guard, set).await?;
        let members: Vec<ObjectId> = inventory.get().members.keys().cloned().collect();
        let releases = inventory.get().releases.keys().cloned().collect();
        let leaving =
            context.bound_requests(LeavingRelease::read_all(context.client, Some(set), releases)).await?;
        let options =
            preflight::prune_options(Some(set), inventory.get(), [], &members, &leaving, delete_data);
        let mut decider = Decider::new(context, discovery, options);
        context.bound_requests(preflight::check_rights_to_delete(&mut decider, &members)).await?;
        prune::prune(&mut decider, guard, &mut inventory, &members, &leaving).await?;

        let needed =
            inventory.get().members.values().filter(|member| member.needed && !member.spared).count();
        if needed > 0 {
            let objects = count(needed, "object");
            context.reporter.warn(format!(
                "the set still has {objects} that others need; run this again once they do not"
            ));
            return Ok(());
        }
        self.delete_records(set, inventory).await
    }

    async fn lock_and_read(&self, guard: &RunGuard<'_>, set: &Set) -> Result<(StoredInventory, Discovery)> {
        let client = self.context.client;
        guard.lock(set).await?;
        let read = async { futures::try_join!(StoredInventory::load(client, set), Discovery::fetch(client)) };
        self.context.bound_requests(read).await
    }

    async fn delete_records(&self, set: &Set, inventory: StoredInventory) -> Result<()> {
        let context = self.context;
        context.bound_requests(digest_key::delete(context.client, &digest_key::id(Some(set), ""))).await?;
        context.bound_requests(StoredHistory::delete(context.client, set)).await?;
        context.bound_requests(inventory.delete()).await
    }

    /// Writes the folder of `--diagnostics`, unless the input was at fault and the cluster has nothing to show.
    async fn save_diagnostics(&self, error: &Error, folder: Option<PathBuf>) {
        if let Some(folder) = folder
            && error.class != Class::Input
        {
            diagnose::folder::collect(self.context.client, error, &folder, self.context.reporter).await;
        }
    }

    /// An operation that writes first says which cluster and user it is using, unless its caller has done so.
    fn introduce(&self) {
        self.context.client.introduce(self.context.reporter);
    }

    fn span(&self, operation: &str) -> tracing::Span {
        tracing::debug_span!("run", operation, server = self.context.client.server())
    }
}
