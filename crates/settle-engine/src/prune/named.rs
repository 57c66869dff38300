//! Deletes objects that the user has named, and that belong to no set.

use settle_core::{
    Error, ObjectId, Problem, Result, change,
    inventory::Inventory,
    plan::{self, Addon},
    prune::PruneOptions,
    text::count,
};
use settle_kube::{Discovery, Lookup};

use crate::{
    deletion::{Decider, delete_in_stages},
    options::{Confirmation, RunContext},
    preflight,
};

/// Deletes the objects of `addon`, whoever has made them. The guard still keeps data, and what others need.
pub(crate) async fn delete_named(
    context: RunContext<'_>,
    addon: Addon,
    confirmation: Confirmation,
    delete_data: bool,
) -> Result<()> {
    let discovery = context.bound_requests(Discovery::fetch(context.client)).await?;
    let objects = plan::resolve(&mut [addon], |kind| discovery.is_namespaced(kind))?;
    // A typing mistake must not pass for a deletion.
    for object in &objects {
        let kind = &object.id.kind;
        if matches!(discovery.find(kind, None), Lookup::Missing) && discovery.is_mistyped(kind) {
            let error = Error::input(format!("the cluster has no kind {kind}"));
            return Err(error.at(&object.location).maybe_hint(discovery.suggest(kind)));
        }
    }
    let ids: Vec<ObjectId> = objects.into_iter().map(|object| object.id).collect();
    let options = preflight::prune_options(None, &Inventory::default(), [], &ids, &[], delete_data);
    let options = PruneOptions { named: ids.iter().cloned().collect(), ..options };
    let mut decider = Decider::new(context, discovery, options);
    context.bound_requests(preflight::check_rights_to_delete(&mut decider, &ids)).await?;

    let candidates = decider.decide(&ids).await?;
    let mut problems = Vec::new();
    for candidate in &candidates {
        if let Some(owner) = change::other_owner(&candidate.live, &decider.options.owner_label) {
            problems.push(Problem::new(candidate.id.clone(), None, format!("belongs to {owner}")));
        }
    }
    Error::input(format!("will not delete {} of another owner", count(problems.len(), "object")))
        .hint("`settle delete --name` deletes a set, and `settle forget` takes objects out of one")
        .unless_empty(problems)?;
    if candidates.is_empty() {
        context.reporter.note("there is nothing to delete: none of these objects exists");
        return Ok(());
    }
    let how_many = count(candidates.len(), "object");
    confirmation.confirm(format!("delete {how_many} from {}", context.client.server())).await?;
    delete_in_stages(&mut decider, candidates).await.map(drop)
}
