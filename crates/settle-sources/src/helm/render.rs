//! Renders one revision of a chart for a cluster.

use std::collections::HashSet;

use settle_core::{
    Object, Result,
    chart::{self, Documents, Provenance, Record, Rendering, crds},
    event::Reporter,
    sops,
};

use super::{
    apis::Apis,
    chart::Chart,
    command::Call,
    context::Cluster,
    crd_files,
    generated::{self, Comparison, Past},
    lookups::{Lookups, OwnObjects},
    proxy::Proxy,
};

/// The time zone of the second render. It makes timestamps differ from the first render's, so that they count as generated.
const OTHER_TIME_ZONE: &str = "Etc/GMT-13";

/// A chart, and the cluster that it is rendered for.
#[derive(Clone, Copy)]
pub(super) struct Renderer<'a> {
    pub(super) chart: &'a Chart<'a>,
    pub(super) cluster: &'a Cluster,
    /// The APIs that the cluster serves, and those that the run's other addons will add.
    pub(super) apis: &'a Apis,
}

/// One revision of a chart, which has no place in the release's history yet.
pub(super) struct Rendered {
    pub(super) record: Record,
    pub(super) provenance: Provenance,
    /// The objects of the manifest, and then the hooks.
    pub(super) objects: Vec<Object>,
    /// The objects from `crds` folders.
    pub(super) crds: Vec<Object>,
    /// A digest of the APIs that the templates saw.
    pub(super) capabilities: String,
    /// What the user must be told if this revision is applied.
    pub(super) warnings: Vec<String>,
}

impl Renderer<'_> {
    pub(super) async fn render(
        self,
        mut rendering: Rendering,
        past: Past<'_>,
        reporter: &Reporter,
    ) -> Result<Rendered> {
        let chart = self.chart;
        let namespace = &chart.spec.release.namespace;
        let crd_files = crd_files::enabled(chart, self.apis).await?;
        let mut crds = crd_files::read(chart, &crd_files)?;
        chart.edit_some(&mut crds)?;
        let apis = self.apis_for(&crds, &rendering);
        let proxy = Proxy::start(apis.clone(), Lookups::new(&self.cluster.client, HashSet::new())).await?;

        let ((mut record, documents), (_, second)) = futures::try_join!(
            self.render_once(&proxy, &rendering, None),
            self.render_once(&proxy, &rendering, Some(OTHER_TIME_ZONE)),
        )?;
        let asked = proxy.lookups().paths().await;
        sops::refuse_ciphertext(&record.chart()["values"])
            .map_err(|error| error.about("the chart's own values"))?;

        // Each edit must select something, which may be a CRD, so they are checked against all objects together.
        let mut first = [crd_files::read(chart, &crd_files)?, documents.objects.clone()].concat();
        chart.edit(&mut first, reporter)?;
        first.retain(|object| !crds::is_from_crds_folder(object));
        let mut second = second.objects;
        chart.edit_some(&mut second)?;

        let comparison = Comparison {
            chart,
            cluster: self.cluster,
            proxy: &proxy,
            rendering: &rendering,
            past,
            new: &record,
        };
        let settled = comparison.settle([first, second], &asked).await?;
        let warnings = generated::warnings(&settled, &chart.spec.release);
        record.set_objects(&settled.objects, &documents)?;
        record.set_notes(&settled.notes);
        let mut with_own_crds = apis.clone();
        with_own_crds.add_defined_by(&settled.objects);
        rendering.unserved = &with_own_crds.entries() - &apis.entries();
        let own = OwnObjects::new(&settled.objects, namespace, self.cluster);
        let provenance = Provenance {
            set: self.cluster.set.id(),
            inputs: chart.inputs(),
            subcharts: chart.files()?.digest_of_subcharts(),
            rendering,
            crd_files,
            lookups: proxy.lookups().digests(&asked, &own).await,
            generated: settled.fingerprints,
            ..Provenance::default()
        };
        Ok(Rendered {
            record,
            provenance,
            objects: settled.objects,
            crds,
            capabilities: apis.digest(),
            warnings,
        })
    }

    /// Returns the APIs that the templates see. As with Helm, those include the CRDs from `crds` folders, but not the ones
    /// that the templates themselves are about to add.
    pub(super) fn apis_for(self, crds: &[Object], rendering: &Rendering) -> Apis {
        let mut apis = self.apis.without(&rendering.unserved);
        apis.add_defined_by(crds);
        apis
    }

    async fn render_once(
        self,
        proxy: &Proxy,
        rendering: &Rendering,
        time_zone: Option<&str>,
    ) -> Result<(Record, Documents)> {
        let call = Call { time_zone, ..Call::of(self.chart) };
        let record = call.dry_run(proxy, rendering).await?;
        let mut documents = record.documents()?;
        if rendering.is_legacy {
            let is_in_manifest =
                |object: &Object| !chart::is_hook(&object.body) && !crds::is_from_crds_folder(object);
            let legacy =
                Documents::decode_as_legacy(&call.legacy_template(proxy, rendering.is_upgrade).await?)?;
            documents.objects.retain(|object| !is_in_manifest(object));
            documents.objects.splice(..0, legacy.objects.into_iter().filter(is_in_manifest));
        }
        Ok((record, documents))
    }
}
