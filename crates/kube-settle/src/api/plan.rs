//! `settle plan` and `settle template`, which work out what an apply or an `up` would do, and change nothing.

use std::path::Path;

use settle_core::{
    Class, Error, Object, Result,
    event::Reporter,
    plan::{self, Plan},
    saved_plan::{PlanFlags, SavedPlan},
    sops::marks,
    text::count,
};
use settle_engine::{Deadline, Diff, DiffOptions, Engine, Pruning, RunError};
use settle_kube::StoredInventory;

use super::{manifests::ClusterRequestFor, subject::Subject};
use crate::request::{Apply, Converge};

/// The choices of a plan that an apply does not have.
pub(crate) struct PlanOptions {
    /// The addons of a cluster file to plan for, or none for all.
    pub(crate) only: Vec<String>,
    /// No cluster is asked.
    pub(crate) is_offline: bool,
    pub(crate) is_to_be_saved: bool,
    /// It stands in for a run, and so shows a prune only if that run would prune.
    pub(crate) is_dry_run: bool,
}

/// The result of planning.
pub(crate) struct Planned {
    /// The name of the set, if there is one.
    pub(crate) name: Option<String>,
    /// The changes to the cluster itself.
    pub(crate) operations: Vec<String>,
    pub(crate) preview: Preview,
    pub(crate) to_save: Option<SavedPlan>,
}

/// What is known of the changes to the objects.
pub(crate) enum Preview {
    /// No cluster was asked, so only the order is known.
    Order(Plan),
    Diff(Diff),
    /// The cluster is stopped, so its objects cannot be compared.
    Unavailable,
}

/// Returns what `request` would change. If it names a cluster file, the changes to the cluster itself are reported as
/// events first.
pub(crate) async fn run(
    request: &Apply,
    options: &PlanOptions,
    cluster_request_for: ClusterRequestFor<'_>,
    reporter: &Reporter,
) -> Result<Planned> {
    let deadline = Deadline::after(request.timeout);
    let limited = |path: &Path| Ok(Converge { only: options.only.clone(), ..cluster_request_for(path)? });
    let subject = Subject::read(request, options.is_offline, &limited, deadline, reporter).await?;
    if !options.only.is_empty() && subject.cluster_file.is_none() {
        return Err(Error::input("--only needs a cluster file").hint("it names the addons of one"));
    }
    let flags = PlanFlags {
        prune: request.prune || request.chart.is_some() || subject.cluster_file.is_some(),
        adopt: request.adopt,
        delete_data: request.delete_data,
        rehearse: request.readiness.rehearse,
        only: options.only.clone(),
        skip_webhooks: request.readiness.skip_webhooks.clone(),
    };
    let mut to_save = match options.is_to_be_saved {
        true => Some(without_changes(&subject, &flags, request, deadline).await?),
        false => None,
    };

    let name = subject.set.as_ref().map(|set| set.name().into());
    let operations = subject.cluster_file.iter().flat_map(|file| file.plan.operations.clone()).collect();
    let preview = preview(subject, flags, options, deadline, reporter).await?;
    if let (Some(to_save), Preview::Diff(diff)) = (&mut to_save, &preview) {
        to_save.changes = diff.reviewed_changes();
    }
    Ok(Planned { name, operations, preview, to_save })
}

/// Returns the objects that `request` would apply, each in its namespace. With `is_offline`, they are those of a first
/// install.
pub(crate) async fn objects(
    request: &Apply,
    is_offline: bool,
    cluster_request_for: ClusterRequestFor<'_>,
    reporter: &Reporter,
) -> Result<Vec<Object>> {
    let deadline = Deadline::after(request.timeout);
    let mut subject = Subject::read(request, is_offline, cluster_request_for, deadline, reporter).await?;
    if subject.is_stopped() {
        return Err(Error::new(Class::NotReady, "the cluster is stopped"));
    }
    if let (Some(client), Some(set), Some(_)) = (&subject.client, &subject.set, &subject.bundle.rendered_for)
    {
        // Without the right to read it, the charts have been rendered as for a first install.
        deadline.bound_requests(client, StoredInventory::load(client, set)).await?;
    }
    let mut objects = plan::resolve(&mut subject.bundle.addons, |_| None)?;
    let withheld =
        objects.iter_mut().map(|object| marks::withhold(&mut object.body)).filter(|has_any| *has_any).count();
    if withheld > 0 {
        reporter.warn(format!(
            "the values that SOPS has encrypted are withheld, so {} cannot be applied as shown",
            count(withheld, "object")
        ));
    }
    Ok(objects)
}

async fn preview(
    subject: Subject,
    flags: PlanFlags,
    options: &PlanOptions,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<Preview> {
    if subject.is_stopped() {
        return Ok(Preview::Unavailable);
    }
    let Subject { bundle, set, client, cluster_file } = subject;
    let Some(client) = client else {
        let plan = Plan::new(bundle.addons, |_| None, &flags.skip_webhooks, reporter)?;
        return Ok(match options.is_offline {
            true => Preview::Order(plan),
            false => Preview::Diff(Diff::of_new_cluster(plan, flags.rehearse)),
        });
    };
    let diff_options = DiffOptions {
        set,
        pruning: match (flags.prune, options.is_to_be_saved || options.is_dry_run) {
            (true, _) => Pruning::All,
            (false, true) => Pruning::None,
            (false, false) => Pruning::UnlessPassedOver,
        },
        only: flags.only,
        adopt: flags.adopt,
        delete_data: flags.delete_data,
        skipped_webhooks: flags.skip_webhooks,
        rehearse: flags.rehearse,
        has_simulated_nodes: cluster_file.as_ref().is_some_and(|file| file.has_simulated_nodes),
        ..DiffOptions::default()
    };
    let diff = Engine::new(&client, deadline, reporter).diff(bundle, &diff_options).await;
    match (diff, cluster_file.and_then(|file| file.error_in_other_addons)) {
        (Err(RunError::NeedsOtherAddons), Some(error)) => Err(error),
        (diff, _) => Ok(Preview::Diff(diff?)),
    }
}

/// Returns the plan to save for `subject`, as far as that is known before the diff.
async fn without_changes(
    subject: &Subject,
    flags: &PlanFlags,
    request: &Apply,
    deadline: Deadline,
) -> Result<SavedPlan> {
    let Subject { bundle, set, client, cluster_file } = subject;
    if subject.is_stopped() {
        return Err(Error::new(Class::NotReady, "cannot save a plan while the cluster is stopped"));
    }
    let cluster = match client {
        Some(client) => Some(deadline.bound_requests(client, client.identity()).await?),
        None if cluster_file.as_ref().is_some_and(|file| file.has_charts) => {
            return Err(Error::input("cannot save a plan with charts for a cluster that does not exist yet")
                .hint("a chart is rendered for its cluster; bring that up first, or leave the charts out with --only"));
        }
        None => None,
    };
    Ok(SavedPlan {
        cluster,
        set: set.clone(),
        bundle: bundle.clone(),
        flags: flags.clone(),
        commit: request.origin.commit().await,
        changes: Vec::new(),
        cluster_file: cluster_file.as_ref().map(|file| file.plan.clone()),
    })
}
