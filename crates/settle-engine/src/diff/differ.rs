//! Asks the cluster what each write of a plan would do, and what a prune would delete.

use std::sync::Arc;

use futures::future::try_join_all;
use settle_core::{
    Bundle, Error, ObjectId, Problem, Result,
    change::sharing,
    chart::Release,
    handover::Handover,
    inventory::Inventory,
    plan::{self, Plan},
    prune::{PruneDecision, PruneOptions},
    rehearsal,
    text::count,
};
use settle_kube::{Autoscalers, Client, Discovery, Lookup, release_records};

use super::{
    basis,
    object_diff::{Diff, DiffKind, ObjectDiff},
    options::{DiffOptions, Pruning},
    writes::{self, Omissions, Writes},
};
use crate::{
    deletion::{Candidate, Decider},
    dry_run::{DryRun, Prediction, Review, review},
    options::{RunContext, RunError},
    preflight::{self, EmptyFiles},
    prepare::{keep_former_readings, load_digest_key, read_inventory},
    prune::{self, ChartHooks},
    releases::LeavingRelease,
};

/// Returns what applying `bundle` would change, or an error if an apply would be refused.
pub(crate) async fn diff(
    context: RunContext<'_>,
    mut bundle: Bundle,
    options: &DiffOptions,
) -> Result<Diff, RunError> {
    let client = context.client;
    context.reporter.hide_decrypted(&bundle.decrypted().values);
    let set = options.set.as_ref();
    let (discovery, mut inventory) =
        futures::try_join!(Discovery::fetch(client), read_inventory(client, set))?;
    if options.rehearse && !options.has_simulated_nodes {
        preflight::check_rehearsal(true, preflight::finds_simulated_nodes(client).await)?;
    }
    keep_former_readings(client, &discovery, set, &mut bundle.addons).await;
    let default_namespace = bundle.default_namespace().to_owned();
    let empty_files = EmptyFiles::of(&bundle.addons);
    let is_namespaced = |kind: &_| discovery.is_namespaced(kind);
    let other_objects =
        bundle.other_addons.map(|mut addons| plan::resolve(&mut addons, is_namespaced)).transpose()?;
    let plan = Plan::new(bundle.addons, is_namespaced, &options.skipped_webhooks, context.reporter)?;
    preflight::check_kinds(&plan, &discovery)?;
    preflight::check_releases(&plan, options.adopt)?;
    inventory.follow_releases(&plan);
    inventory.rescope(is_namespaced);
    let leaving =
        LeavingRelease::read_all(client, set, inventory.dropped_releases(&plan, &options.only)).await?;

    let mut intended = inventory.clone();
    intended.record_intent(&plan, other_objects.as_deref().unwrap_or_default());
    let (to_prune, passed_over) = dropped_members(&intended, &plan, options);
    if !to_prune.is_empty() && !options.only.is_empty() && other_objects.is_none() {
        return Err(RunError::NeedsOtherAddons);
    }
    empty_files.check(&intended, &to_prune)?;
    let manifests = plan.objects.iter().chain(other_objects.iter().flatten());
    let prune_options =
        preflight::prune_options(set, &inventory, manifests, &to_prune, &leaving, options.delete_data);
    let prune_options = PruneOptions { is_rollback: options.is_rollback, ..prune_options };
    let dry_run = DryRun {
        client,
        plan: &plan,
        discovery: &discovery,
        owner_label: prune_options.owner_label.clone(),
        adopt: options.adopt,
        autoscalers: Arc::new(Autoscalers::of_run(&plan.objects, &to_prune)),
        digest_key: load_digest_key(client, &plan, set, &default_namespace, false).await,
        to_prune: &to_prune,
    };
    let mut decider = Decider::new(context, discovery.clone(), prune_options);
    let (Writes { diffs: mut objects, live_secrets }, handovers) =
        of_writes(&dry_run, &mut decider, &inventory, options.rehearse).await?;

    let candidates = decider.decide(&to_prune).await?;
    for chart in ChartHooks::of_removed_charts(&candidates, &leaving, &intended, &to_prune)? {
        objects.extend(chart.outstanding()?.iter().map(ObjectDiff::of_delete_hook));
    }
    let live = live_secrets.iter().chain(candidates.iter().map(|candidate| &candidate.live));
    let manifests = plan.objects.iter().chain(other_objects.iter().flatten()).map(|object| &object.body);
    ObjectDiff::mask_copies(&mut objects, manifests.chain(live));
    objects.extend(candidates.into_iter().map(|candidate| of_leaving(candidate, &plan, &handovers)));
    let stays = |id| ObjectDiff::unplanned(id, DiffKind::Keep, "--prune deletes it", String::new());
    objects.extend(passed_over.iter().map(stays));
    let records: Vec<_> = plan.releases.values().map(|release| of_record(client, release)).collect();
    objects.extend(try_join_all(records).await?.into_iter().flatten());
    prune::warn_of_foreign_releases(&leaving, context.reporter);
    Ok(Diff { plan, objects })
}

/// Returns the members that have left the input: those that would be pruned, and those that only `--prune` would delete.
fn dropped_members(
    inventory: &Inventory,
    plan: &Plan,
    options: &DiffOptions,
) -> (Vec<ObjectId>, Vec<ObjectId>) {
    let dropped = inventory.dropped(plan, &options.only, options.delete_data);
    dropped.into_iter().filter(|id| !options.spared.contains(id)).partition(|id| match options.pruning {
        Pruning::All => true,
        Pruning::None => false,
        Pruning::UnlessPassedOver => !inventory.members[id].passed_over,
    })
}

/// Dry-runs the plan's objects, and describes their writes. It fails if any would be refused.
async fn of_writes(
    dry_run: &DryRun<'_>,
    decider: &mut Decider<'_>,
    inventory: &Inventory,
    is_rehearsal: bool,
) -> Result<(Writes, Vec<Handover>)> {
    let objects = &dry_run.plan.objects;
    let lookup = |step: usize| dry_run.discovery.find(&objects[step].id.kind, Some(objects[step].version()));
    let omission = |step: usize| {
        let object = &objects[step];
        let reason = match lookup(step) {
            Lookup::Served(_) => rehearsal::omission(object),
            _ => rehearsal::omission_of_kind(&object.id.kind, objects),
        };
        Some((step, reason?))
    };
    let mut omissions: Omissions = (0..objects.len()).filter(|_| is_rehearsal).filter_map(omission).collect();
    let steps = (0..objects.len()).filter(|step| !omissions.contains_key(step)).collect();

    let predictions = dry_run.predict(&steps).await;
    let Review { mut problems, hint, handovers } = review(dry_run, &predictions, decider).await?;
    for (&step, prediction) in &predictions {
        match (lookup(step), prediction) {
            (Lookup::Unavailable, _) => {
                let (object, reason) = (&objects[step], "its APIService does not answer".into());
                problems.push(Problem::new(object.id.clone(), Some(object.location.clone()), reason));
            }
            (Lookup::Served(_), Prediction::Unknown) if is_rehearsal => {
                omissions.insert(step, "not applied, since it needs a webhook that no pod could serve");
            }
            _ => {}
        }
    }
    Error::failed(format!("an apply would be refused for {}", count(problems.len(), "object")))
        .maybe_hint(hint)
        .unless_empty(problems)?;
    let writes =
        writes::describe(decider.context, dry_run, predictions, inventory, &handovers, &omissions).await?;
    Ok((writes, handovers))
}

/// Describes the write of Helm's record of a release, if there would be one.
async fn of_record(client: &Client, release: &Release) -> Result<Option<ObjectDiff>> {
    let Some(diff) = ObjectDiff::of_record(release) else { return Ok(None) };
    let history = release_records::unsuperseded(client, &release.id).await?;
    Ok(Some(ObjectDiff { basis: basis::of_release(&history), ..diff }))
}

/// Describes what would happen to a member that has left the input.
fn of_leaving(
    Candidate { id, live, decision, .. }: Candidate,
    plan: &Plan,
    handovers: &[Handover],
) -> ObjectDiff {
    let (kind, reason) = match (decision, handovers.iter().find(|handover| handover.from == id)) {
        (PruneDecision::Keep(keep), _) => (DiffKind::Keep, keep.reason),
        (PruneDecision::Release, _) => (DiffKind::Update, sharing::RELEASE_REASON.into()),
        (PruneDecision::Delete, None) => (DiffKind::Prune, String::new()),
        (PruneDecision::Delete, Some(Handover { to, of, .. })) => {
            let condition = if of.is_between_pods() { " if" } else { ", since" };
            (
                DiffKind::Prune,
                format!("goes first{condition} {} needs its {of}", plan.objects[*to].id.short()),
            )
        }
    };
    ObjectDiff {
        basis: basis::of_deletion(&live),
        ..ObjectDiff::unplanned(&id, kind, &reason, String::new())
    }
}
