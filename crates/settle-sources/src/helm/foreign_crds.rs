//! Decides what becomes of a chart's CRDs that someone else has installed already.

use std::collections::HashMap;

use serde_json::Value;
use settle_core::{
    Error, Json, Object, Result,
    chart::{
        RecordUpdate,
        crds::{self, Installer},
    },
    event::Reporter,
    kinds,
};
use settle_kube::Resource;

use super::{
    context::{Cluster, Purpose},
    revision::Revision,
};

/// Returns the metadata of the cluster's CRDs, by name. A user who may not list them gets none, and is refused later.
pub(super) async fn installed(cluster: &Cluster) -> Result<HashMap<String, Value>> {
    let query = Resource::v1(kinds::CRD).in_namespace("").metadata_only();
    match cluster.client.list(&query).await {
        Ok(list) => Ok(list.into_iter().map(|crd| (crd.name().to_owned(), crd)).collect()),
        Err(error) if error.code() == Some(403) => Ok(HashMap::new()),
        Err(error) => Err(error.while_trying_to("list the CRDs")),
    }
}

/// Takes the CRDs that are to be left alone out of a revision. It fails if one from the chart's templates, which is part of
/// the release and so cannot be left out, would replace a wider one.
pub(super) async fn leave_alone(
    revision: &mut Revision,
    installed: &HashMap<String, Value>,
    cluster: &Cluster,
    reporter: &Reporter,
) -> Result<()> {
    let Revision { objects, release, .. } = revision;
    let may_adopt = cluster.purpose == Purpose::Adopt;
    let is_changing = may_adopt || !matches!(release.update, RecordUpdate::None);
    for crd in objects.iter().filter(|object| crds::is_crd(object)) {
        let Some(metadata) = installed.get(&crd.id.name) else { continue };
        let installer = Installer::of(metadata, &cluster.set.owner_label(), &release.id);
        let is_in_folder = crds::is_from_crds_folder(crd);
        if installer == Installer::Us {
            continue;
        } else if is_in_folder && !is_changing {
            release.skipped_crds.push(crd.id.clone());
            continue;
        }

        let Some(live) = cluster.live(crd, "").await? else { continue };
        let name = crd.id.short();
        let may_widen = may_adopt || (installer == Installer::Helm && release.applied.is_upgrade);
        match (crds::first_lack(&crd.body, &live), crds::first_lack(&live, &crd.body)) {
            (Some(lost), _) if !is_in_folder => return Err(would_narrow(crd, &lost)),
            _ if !is_in_folder => continue,
            (Some(lost), _) => {
                reporter
                    .warn(format!("{name} stays as it is, since the chart's copy does not accept {lost}"));
            }
            (None, _) if may_adopt && installer == Installer::AnotherSet => continue,
            (None, Some(_)) if may_widen => continue,
            (None, Some(gained)) => {
                reporter.warn(format!(
                    "{name} is someone else's and does not accept {gained}; --adopt replaces it"
                ));
            }
            (None, None) => {}
        }
        release.skipped_crds.push(crd.id.clone());
    }
    objects.retain(|object| !release.skipped_crds.contains(&object.id));
    for id in &mut release.skipped_crds {
        id.namespace.clear();
    }
    Ok(())
}

fn would_narrow(crd: &Object, lost: &str) -> Error {
    Error::input(format!(
        "will not replace someone else's {} with a copy that does not accept {lost}",
        crd.id.short()
    ))
    .at(&crd.location)
    .hint("turn the CRD off in the chart's values, or name it in the addon's `exclude`")
}
