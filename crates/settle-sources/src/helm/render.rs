//! Renders one revision of a chart for a cluster, and settles its generated values.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;
use settle_core::{
    Error, Object, ObjectId, Result,
    chart::{
        self, Documents, Provenance, Record, Rendering, crds,
        generated::{EarlierInputs, EarlierRevision, Pair, Renders},
    },
    event::Reporter,
    sops,
};

use super::{
    apis::Apis,
    chart::Chart,
    command::Call,
    context::Cluster,
    crd_files,
    lookups::{self, OwnObjects},
    probes::Probe,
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

/// Says where the generated values in the cluster come from.
#[derive(Clone, Copy)]
pub(super) enum Past<'a> {
    /// A new revision follows these, or follows nobody knows what if there are none.
    Before(&'a [Record]),
    /// This revision is rendered again, to see whether it still holds.
    Deployed(&'a Record),
    /// The chart was applied with the same inputs, and left no record.
    SameInputs,
}

impl<'a> Past<'a> {
    fn records(self) -> &'a [Record] {
        match self {
            Self::Before(records) => records,
            Self::Deployed(record) => std::slice::from_ref(record),
            Self::SameInputs => &[],
        }
    }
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
        let proxy = Proxy::start(&self.cluster.client, apis.clone()).await?;

        let probe = if rendering.is_legacy { None } else { Probe::of(chart)? };
        let probes = async { Ok(render_probe(probe.as_ref(), chart, &proxy, &rendering).await) };
        let ((mut record, documents), (_, second), probes) = futures::try_join!(
            self.render_once(&proxy, &rendering, None),
            self.render_once(&proxy, &rendering, Some(OTHER_TIME_ZONE)),
            probes,
        )?;
        sops::refuse_ciphertext(&record.chart()["values"])
            .map_err(|error| error.about("the chart's own values"))?;

        // Each edit must select something, which may be a CRD, so they are checked against all objects together.
        let mut first = [crd_files::read(chart, &crd_files)?, documents.objects.clone()].concat();
        chart.edit(&mut first, reporter)?;
        first.retain(|object| !crds::is_from_crds_folder(object));
        let mut second = second.objects;
        chart.edit_some(&mut second)?;

        let mut earlier = try_join_all(past.records().iter().map(|old| self.earlier(old, &record))).await?;
        if matches!(past, Past::SameInputs) {
            earlier.push(EarlierRevision { inputs: EarlierInputs::Same, ..EarlierRevision::default() });
        }
        let has_probes = probes.is_some();
        let renders = Renders::new(
            [first, second],
            probes,
            &self.known_objects(&earlier),
            matches!(past, Past::Before(_)),
        );
        let reads = renders.affected().map(|(index, object)| async move {
            Ok::<_, Error>(self.cluster.live(object, namespace).await?.map(|live| (index, live)))
        });
        let live: BTreeMap<usize, Value> = try_join_all(reads).await?.into_iter().flatten().collect();
        let asked = proxy.lookups().paths().await;
        if has_probes {
            for (revision, old) in earlier.iter_mut().zip(past.records()) {
                self.probe_earlier(revision, old, &record, &proxy, &rendering).await?;
            }
        }
        let settled = renders.settle(&live, &earlier, record.notes());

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
            lookups: proxy.lookups().digests(asked, &own).await,
            generated: settled.fingerprints,
            ..Provenance::default()
        };
        let warnings = self.warnings(&settled.renewed, &settled.in_doubt);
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

    /// Reads an earlier revision, and finds out whether it had the same inputs as the `new` one.
    async fn earlier(self, old: &Record, new: &Record) -> Result<EarlierRevision> {
        let has_same_inputs = match &old.provenance {
            Some(known) => known.inputs == self.chart.inputs() && self.lookups_are_unchanged(old).await,
            None => old.has_same_inputs(new) && self.has_same_subcharts(old, new)?,
        };
        Ok(EarlierRevision {
            objects: old.documents()?.objects,
            fingerprints: old.provenance.as_ref().map(|known| known.generated.clone()).unwrap_or_default(),
            inputs: if has_same_inputs { EarlierInputs::Same } else { EarlierInputs::Unknown },
        })
    }

    /// Probes an earlier revision that had other inputs, as far as its record holds all that it was rendered from.
    async fn probe_earlier(
        self,
        revision: &mut EarlierRevision,
        old: &Record,
        new: &Record,
        proxy: &Proxy,
        rendering: &Rendering,
    ) -> Result<()> {
        // A legacy revision may have kept a hash whose password had changed.
        let is_legacy = old.provenance.as_ref().is_some_and(|known| known.rendering.is_legacy);
        if matches!(revision.inputs, EarlierInputs::Same)
            || is_legacy
            || !self.lookups_are_unchanged(old).await
        {
            return Ok(());
        }
        if let Some(mut probes) =
            Probe::of_earlier(old, self.chart)?.render(self.chart, proxy, rendering).await
        {
            if !self.has_same_subcharts(old, new)? {
                for probe in &mut probes {
                    probe.retain(|object| object.location.file.split('/').nth(1) != Some("charts"));
                }
            }
            revision.inputs = EarlierInputs::Probed(probes);
        }
        Ok(())
    }

    /// Helm does not record what it has looked up, so for its revisions this can only assume so.
    async fn lookups_are_unchanged(self, old: &Record) -> bool {
        match &old.provenance {
            Some(known) => lookups::others_are_unchanged(&self.cluster.client, &known.lookups).await,
            None => true,
        }
    }

    fn has_same_subcharts(self, old: &Record, new: &Record) -> Result<bool> {
        Ok(match &old.provenance {
            Some(known) => known.subcharts == self.chart.files()?.digest_of_subcharts(),
            None => ["/metadata/dependencies", "/lock/digest"]
                .iter()
                .all(|at| old.chart().pointer(at) == new.chart().pointer(at)),
        })
    }

    /// Returns the objects that the release has had, among which one with a generated name is looked for.
    fn known_objects(self, earlier: &[EarlierRevision]) -> Vec<ObjectId> {
        let stored = earlier.iter().rev().flat_map(|revision| &revision.objects);
        let stored = stored.filter(|object| !chart::is_hook(&object.body)).map(|object| &object.id);
        let members = self.cluster.inventory.members.iter();
        let members = members.filter(|(_, member)| member.addon == self.chart.spec.addon && !member.hook);
        stored.chain(members.map(|(id, _)| id)).cloned().collect()
    }

    fn warnings(self, renewed: &[String], in_doubt: &[String]) -> Vec<String> {
        let release = &self.chart.spec.release;
        let mut warnings = Vec::new();
        if !renewed.is_empty() {
            warnings.push(format!(
                "{release} gets new generated values, to fit its inputs: {}",
                renewed.join(", ")
            ));
        }
        if !in_doubt.is_empty() {
            warnings.push(format!(
                "cannot tell whether these generated values of the {release} still fit its inputs: {}; to renew one, \
                 delete the Secrets that hold it and run again",
                in_doubt.join(", ")
            ));
        }
        warnings
    }
}

async fn render_probe(
    probe: Option<&Probe>,
    chart: &Chart<'_>,
    proxy: &Proxy,
    rendering: &Rendering,
) -> Option<Pair> {
    probe?.render(chart, proxy, rendering).await
}
