//! Takes a chart's objects from its deployed record, if rendering it again could not give anything else.

use futures::future::try_join_all;
use settle_core::{
    Error, Object, Result,
    chart::{self, Provenance, generated},
    manifest,
};

use super::{
    crd_files,
    lookups::{self, OwnObjects},
    render::Renderer,
};

/// Returns the objects from the chart's `crds` folders if a stored revision with this provenance and these `objects` still
/// holds, and `None` if the chart must be rendered.
pub(super) async fn check(
    renderer: Renderer<'_>,
    provenance: &Provenance,
    objects: &[Object],
    capabilities: &str,
) -> Result<Option<Vec<Object>>> {
    let Renderer { chart, cluster, .. } = renderer;
    let namespace = &chart.spec.release.namespace;
    let mut crds = crd_files::read(chart, &provenance.crd_files)?;
    chart.edit_some(&mut crds)?;
    objects.iter().try_for_each(manifest::check)?;
    if renderer.apis_for(&crds, &provenance.rendering).digest() != capabilities {
        return Ok(None);
    }

    let with_generated_values = objects
        .iter()
        .filter(|object| !chart::is_hook(&object.body) && generated::has_any(object, &provenance.generated));
    let checks = with_generated_values.map(|object| async move {
        let live = cluster.live(object, namespace).await?;
        Ok::<_, Error>(live.is_some_and(|live| generated::are_in_place(object, &provenance.generated, &live)))
    });
    let asked: Vec<String> = provenance.lookups.keys().cloned().collect();
    let own = OwnObjects::new(objects, namespace, cluster);
    let (generated_values, others_are_unchanged, own_are_unchanged) = futures::join!(
        try_join_all(checks),
        lookups::others_are_unchanged(&cluster.client, &provenance.lookups),
        own.are_unchanged(&cluster.client, &asked),
    );
    Ok((others_are_unchanged && own_are_unchanged && !generated_values?.contains(&false)).then_some(crds))
}
