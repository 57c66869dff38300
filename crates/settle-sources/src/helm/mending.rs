//! Takes out of the charts' objects what Helm would install with a warning, and a server-side apply would refuse.

use std::collections::HashMap;

use futures::future::join_all;
use serde_json::Value;
use settle_core::{
    GroupKind, Object, Result,
    chart::{
        RecordUpdate, crds,
        flaws::{self, Schema},
    },
    event::Reporter,
    kinds,
};
use settle_kube::{Resource, openapi};

use super::{context::Cluster, revision::Revision};

/// Gives a revision's objects the empty values that Helm would give them, or has given them if it is deployed already.
pub(super) async fn fill_in_null_texts(revision: &mut Revision, cluster: &Cluster) -> Result<()> {
    let Revision { objects, release, due_hooks, .. } = revision;
    if release.applied.rendering().is_legacy {
        return Ok(());
    }
    for object in objects.iter_mut().filter(|object| !flaws::null_texts(&object.body).is_empty()) {
        let deployed =
            if due_hooks.is_none() { cluster.live(object, &release.id.namespace).await? } else { None };
        flaws::fill_in_null_texts(&mut object.body, deployed.as_ref());
    }
    Ok(())
}

/// Mends the revisions that may have flaws. `others` are the objects of the run's other addons, whose CRDs count too.
pub(super) async fn mend(
    revisions: &mut [Revision],
    others: &[&Object],
    cluster: &Cluster,
    reporter: &Reporter,
) {
    if !revisions.iter().any(|revision| revision.may_have_flaws) {
        return;
    }
    let all = revisions.iter().flat_map(|revision| &revision.objects).chain(others.iter().copied());
    let defined: HashMap<GroupKind, Value> = all
        .filter(|object| crds::is_crd(object))
        .map(|crd| (kinds::defined_by(&crd.body), crd.body.clone()))
        .collect();

    let suspects =
        revisions.iter().filter(|revision| revision.may_have_flaws).flat_map(|revision| &revision.objects);
    let resources: HashMap<String, &Resource> = suspects
        .filter(|object| !defined.contains_key(&object.id.kind))
        .filter_map(|object| Some((object.api_version().to_owned(), cluster.resource_of(object)?)))
        .collect();
    let reads = resources.into_iter().map(|(api_version, resource)| async move {
        Some((api_version, openapi::document(&cluster.client, resource).await?))
    });
    let documents: HashMap<String, Value> = join_all(reads).await.into_iter().flatten().collect();

    for revision in revisions.iter_mut().filter(|revision| revision.may_have_flaws) {
        let mut has_flaws = false;
        for object in &mut revision.objects {
            let schema = match defined.get(&object.id.kind) {
                Some(crd) => Schema::in_crd(crd, object.version()),
                None => documents
                    .get(object.api_version())
                    .and_then(|document| Schema::in_openapi(document, &object.body)),
            };
            for flaw in schema.map(|schema| schema.mend(&mut object.body)).unwrap_or_default() {
                has_flaws = true;
                reporter.warn(format!("{}: {}: {flaw}", object.location, object.id.short()));
            }
        }
        if let RecordUpdate::Deploy(record) | RecordUpdate::Adopt(record) = &mut revision.release.update
            && let Some(provenance) = &mut record.provenance
        {
            provenance.has_flaws = has_flaws;
        }
    }
}
