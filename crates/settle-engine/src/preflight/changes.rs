//! Refuses a run if the server would refuse any of its changes.

use std::collections::{BTreeSet, HashMap};

use settle_core::{
    Error, Json, Result, desired::Desired, event::Action, handover::Handover, inventory::Inventory, kinds,
    plan::StepId, rehearsal, text::count,
};
use settle_kube::{Lookup, cache::Cache, evidence};

use crate::{
    apply::WatchQueries,
    deletion::Decider,
    dry_run::{DryRun, Prediction, Review, review},
};

/// A first install of more objects than this, none of which exists yet, is not dry-run. That would take nearly as long
/// again, and there is nothing that a refusal halfway could leave half changed.
const MAX_CHECKED_FIRST_INSTALL: usize = 200;

/// How the objects of a plan compare with the cluster.
#[derive(Default)]
pub(crate) struct Comparison {
    /// The steps whose objects may need a write.
    pub(crate) pending: BTreeSet<StepId>,
    /// The resource version of each object that matches its manifest. The run need not compare that version again.
    pub(crate) matching_versions: HashMap<StepId, Box<str>>,
}

/// Compares each object with the cluster. It fills `cache` with the watches that the run will use, so that this costs no
/// request of its own.
pub(crate) async fn compare(
    dry_run: &DryRun<'_>,
    cache: &mut Cache,
    inventory: &Inventory,
    is_rehearsal: bool,
    takes_over_objects: bool,
) -> Comparison {
    let objects = &dry_run.plan.objects;
    let queries = WatchQueries::new(dry_run.plan, &dry_run.owner_label);
    let mut stores = Vec::new();
    for object in objects {
        stores.push(match dry_run.discovery.find(&object.id.kind, Some(object.version())) {
            Lookup::Served(resource) => Some(cache.watch(queries.for_object(&object.id, resource))),
            Lookup::Missing | Lookup::Unavailable => None,
        });
    }
    cache.until_listed().await;

    let live = |step: StepId| cache[stores[step]?].peek(&objects[step].id.namespace, &objects[step].id.name);
    let is_first_install = inventory.members.is_empty()
        && !takes_over_objects
        && (0..objects.len()).all(|step| live(step).is_none());
    if is_first_install && objects.len() > MAX_CHECKED_FIRST_INSTALL {
        return Comparison::default();
    }
    let mut comparison = Comparison::default();
    for (step, object) in objects.iter().enumerate() {
        if is_rehearsal && rehearsal::omission(object).is_some() {
            continue;
        }
        let mut desired = Desired::new(object, &object.id.namespace, &dry_run.owner_label);
        desired.digest_key.clone_from(&dry_run.digest_key);
        let completed = || inventory.members.get(&object.id)?.completed.as_deref();
        match live(step) {
            Some(live) if desired.is_met_by(&live) => {
                comparison.matching_versions.insert(step, live["metadata"]["resourceVersion"].text().into());
            }
            None if completed() == Some(desired.digest()) => {}
            _ => _ = comparison.pending.insert(step),
        }
    }
    comparison
}

/// What the dry runs say about a run that may go ahead.
#[derive(Default)]
pub(crate) struct Forecast {
    pub(crate) handovers: Vec<Handover>,
    /// The steps whose objects the run will write, or try to.
    pub(crate) changing: Vec<StepId>,
    /// See [`Comparison`].
    pub(crate) matching_versions: HashMap<StepId, Box<str>>,
}

/// Dry-runs these steps. It returns one error with every refusal that would last, if there is any.
pub(crate) async fn check_changes(
    dry_run: &DryRun<'_>,
    steps: &BTreeSet<StepId>,
    decider: &mut Decider<'_>,
    is_rehearsal: bool,
) -> Result<Forecast> {
    let predictions = dry_run.predict(steps).await;
    let Review { problems, hint, handovers } = review(dry_run, &predictions, decider).await?;
    Error::failed(format!("{} would be refused; nothing was applied", count(problems.len(), "object")))
        .maybe_hint(hint)
        .unless_empty(problems)?;
    let replaced = predictions.values().filter_map(|prediction| prediction.outcome()?.before.as_ref());
    for secret in replaced.filter(|live| kinds::is_secret(live)) {
        evidence::remember_replaced(dry_run.client, secret);
    }
    // A rehearsal leaves out the objects that the server cannot be asked about.
    let will_write = |prediction: &Prediction| {
        prediction.outcome().map_or(!is_rehearsal, |outcome| outcome.action != Action::Unchanged)
    };
    let changing = predictions.iter().filter(|(_, prediction)| will_write(prediction)).map(|(step, _)| *step);
    Ok(Forecast { handovers, changing: changing.collect(), ..Forecast::default() })
}
