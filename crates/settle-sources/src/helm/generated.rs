//! Gathers what it takes to settle a render's [generated values](settle_core::chart::generated): the live objects, the
//! earlier revisions, and the probes of both.

use std::collections::{BTreeMap, HashSet};

use futures::future::{join_all, try_join_all};
use serde_json::Value;
use settle_core::{
    Error, ObjectId, Result,
    chart::{
        self, Record, ReleaseId, Rendering,
        generated::{EarlierInputs, EarlierRevision, Pair, Renders, Settled},
    },
    inventory::Member,
};
use settle_kube::Lookup;

use super::{
    chart::Chart,
    context::Cluster,
    lookups::{self, Lookups, OwnObjects},
    probes::Probe,
    proxy::Proxy,
};

/// A warning names at most this many fields.
const MAX_NAMED_FIELDS: usize = 5;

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

/// A new render, and all that it is to be compared with.
pub(super) struct Comparison<'a> {
    pub(super) chart: &'a Chart<'a>,
    pub(super) cluster: &'a Cluster,
    pub(super) proxy: &'a Proxy,
    pub(super) rendering: &'a Rendering,
    pub(super) past: Past<'a>,
    pub(super) new: &'a Record,
}

/// The circumstances in which probes are rendered. Probes can be compared only if theirs were the same.
type Setting<'a> = (&'a Proxy, &'a Rendering);

impl Comparison<'_> {
    /// Settles the generated values in two renders, for which the chart has `asked` for these paths.
    pub(super) async fn settle(&self, renders: Pair, asked: &[String]) -> Result<Settled> {
        let namespace = &self.chart.spec.release.namespace;
        let mut earlier = try_join_all(self.past.records().iter().map(|old| self.read_earlier(old))).await?;
        if matches!(self.past, Past::SameInputs) {
            earlier.push(EarlierRevision { inputs: EarlierInputs::Same, ..EarlierRevision::default() });
        }

        // Many charts generate a password only if they find none in their own Secret, and then take a checksum over it. To
        // show that this is all one generated value, probes do not find the release's own objects, unless those have been
        // changed by hand.
        let own: Vec<OwnObjects<'_>> = earlier
            .iter()
            .map(|revision| OwnObjects::new(&revision.objects, namespace, self.cluster))
            .collect();
        let hidden: HashSet<String> =
            own.iter().flat_map(OwnObjects::paths).chain(self.member_paths()).collect();
        let checks = join_all(own.iter().map(|own| own.are_unchanged(&self.cluster.client, asked))).await;
        let is_changed_by_hand = !checks.is_empty() && !checks.contains(&true);
        let looks_up_others =
            self.proxy.lookups().has_found_any(asked.iter().filter(|path| !hidden.contains(*path))).await;
        let mut hiding_proxy = None;
        if !is_changed_by_hand && asked.iter().any(|path| hidden.contains(path)) {
            let lookups = Lookups::new(&self.cluster.client, hidden);
            hiding_proxy = Some(Proxy::start(self.proxy.apis().clone(), lookups).await?);
        }

        // Some charts refuse to render an upgrade in which they do not find their Secret.
        let install = Rendering::install();
        let settings = hiding_proxy.iter().flat_map(|proxy| [(proxy, self.rendering), (proxy, &install)]);
        let probed = self.probe(settings.chain([(self.proxy, self.rendering)]).collect()).await?;
        for (revision, old) in earlier.iter_mut().zip(self.past.records()) {
            revision.is_changed_by_hand = is_changed_by_hand;
            revision.looks_up_others = looks_up_others;
            if let Some((_, setting)) = probed {
                self.probe_earlier(revision, old, setting).await?;
            }
        }

        let runs_hooks = matches!(self.past, Past::Before(_));
        let probes = probed.map(|(probes, _)| probes);
        let renders = Renders::new(renders, probes, &self.known_objects(&earlier), runs_hooks);
        let reads = renders.affected().map(|(index, object)| async move {
            Ok::<_, Error>(self.cluster.live(object, namespace).await?.map(|live| (index, live)))
        });
        let live: BTreeMap<usize, Value> = try_join_all(reads).await?.into_iter().flatten().collect();
        Ok(renders.settle(&live, &earlier, self.new.notes()))
    }

    /// Probes the chart in the first of these settings in which that works.
    async fn probe<'s>(&self, settings: Vec<Setting<'s>>) -> Result<Option<(Pair, Setting<'s>)>> {
        let Some(probe) = Probe::of(self.chart)? else { return Ok(None) };
        for (proxy, rendering) in settings {
            if let Some(probes) = probe.render(self.chart, proxy, rendering).await {
                return Ok(Some((probes, (proxy, rendering))));
            }
        }
        Ok(None)
    }

    /// Reads an earlier revision, and finds out whether it had the same inputs.
    async fn read_earlier(&self, old: &Record) -> Result<EarlierRevision> {
        let has_same_inputs = match &old.provenance {
            Some(known) => known.inputs == self.chart.inputs() && self.lookups_are_unchanged(old).await,
            None => {
                old.has_same_inputs(self.new)
                    && old.has_same_defaults(self.new)
                    && self.has_same_subcharts(old)?
            }
        };
        // Before it wrote records, Settle kept a hash even if its password had changed.
        let is_legacy = old.provenance.as_ref().is_some_and(|known| known.rendering.is_legacy);
        let trusted = old.provenance.as_ref().filter(|_| !is_legacy);
        Ok(EarlierRevision {
            objects: old.documents()?.objects,
            fingerprints: trusted.map(|known| known.generated.clone()).unwrap_or_default(),
            inputs: if has_same_inputs { EarlierInputs::Same } else { EarlierInputs::Unknown },
            may_have_stale_hashes: is_legacy && !has_same_inputs,
            is_by_helm: old.provenance.is_none(),
            ..EarlierRevision::default()
        })
    }

    /// Probes an earlier revision that had other inputs, as far as its record holds all that it was rendered from.
    async fn probe_earlier(
        &self,
        revision: &mut EarlierRevision,
        old: &Record,
        (proxy, rendering): Setting<'_>,
    ) -> Result<()> {
        if matches!(revision.inputs, EarlierInputs::Same) || !self.lookups_are_unchanged(old).await {
            return Ok(());
        }
        if let Some(mut probes) =
            Probe::of_earlier(old, self.chart)?.render(self.chart, proxy, rendering).await
        {
            if !self.has_same_subcharts(old)? {
                for probe in &mut probes {
                    probe.retain(|object| !chart::is_from_subchart(object));
                }
            }
            revision.inputs = EarlierInputs::Probed(probes);
        }
        Ok(())
    }

    /// Helm does not record what it has looked up, so for its revisions this can only assume so.
    async fn lookups_are_unchanged(&self, old: &Record) -> bool {
        match &old.provenance {
            Some(known) => lookups::others_are_unchanged(&self.cluster.client, &known.lookups).await,
            None => true,
        }
    }

    fn has_same_subcharts(&self, old: &Record) -> Result<bool> {
        let is_same = |pointer: &&str| old.chart().pointer(pointer) == self.new.chart().pointer(pointer);
        Ok(match &old.provenance {
            Some(known) => known.subcharts == self.chart.files()?.digest_of_subcharts(),
            None => ["/metadata/dependencies", "/lock/digest"].iter().all(is_same),
        })
    }

    /// Returns the objects that the release has had, among which one with a generated name is looked for.
    fn known_objects(&self, earlier: &[EarlierRevision]) -> Vec<ObjectId> {
        let stored = earlier.iter().rev().flat_map(|revision| &revision.objects);
        let stored = stored.filter(|object| !chart::is_hook(&object.body)).map(|object| &object.id);
        let members = self.members().filter(|(_, member)| !member.hook).map(|(id, _)| id);
        stored.chain(members).cloned().collect()
    }

    fn members(&self) -> impl Iterator<Item = (&ObjectId, &Member)> {
        self.cluster.inventory.members.iter().filter(|(_, member)| member.addon == self.chart.spec.addon)
    }

    fn member_paths(&self) -> impl Iterator<Item = String> {
        self.members().filter_map(|(id, _)| match self.cluster.discovery.find(&id.kind, None) {
            Lookup::Served(resource) => Some(resource.path(&id.namespace, &id.name)),
            Lookup::Missing | Lookup::Unavailable => None,
        })
    }
}

/// Returns what the user must be told about the generated values.
pub(super) fn warnings(Settled { renewed, in_doubt, .. }: &Settled, release: &ReleaseId) -> Vec<String> {
    let list = |fields: &[String]| match fields.split_at_checked(MAX_NAMED_FIELDS) {
        Some((named, others @ [_, ..])) => format!("{}, and {} more", named.join(", "), others.len()),
        _ => fields.join(", "),
    };
    let mut warnings = Vec::new();
    if !renewed.is_empty() {
        warnings
            .push(format!("the {release} gets new generated values, to fit its inputs: {}", list(renewed)));
    }
    if !in_doubt.is_empty() {
        warnings.push(format!(
            "cannot tell whether these generated values of the {release} still fit its inputs: {}; to renew one, delete \
             the Secrets that hold it and run again",
            list(in_doubt)
        ));
    }
    warnings
}
