//! Decides whether a chart is being installed, upgraded, adopted or left as it is.

use std::collections::BTreeMap;

use serde_json::Value;
use settle_core::{
    Error, Json, Object, ObjectId, Result,
    chart::{
        self, AppliedRelease, DeleteHooks, DueHooks, ForeignChanges, History, Provenance, Record,
        RecordUpdate, Release, Rendering, Status,
    },
    event::Reporter,
    kinds,
};
use settle_kube::{
    Resource,
    release_records::{self, RecordError},
};

use super::{
    context::Purpose,
    generated::Past,
    render::{Rendered, Renderer},
    reuse,
};

/// The revision of a chart that a run is to apply.
pub(super) struct Revision {
    /// All of its objects: those from `crds` folders, the manifest, and every hook.
    pub(super) objects: Vec<Object>,
    pub(super) release: Release,
    pub(super) due_hooks: Option<DueHooks>,
    /// Helm made the revision that is deployed.
    pub(super) follows_helm: bool,
    /// The objects have not been checked against their schemas, or are known not to fit them.
    pub(super) may_have_flaws: bool,
}

pub(super) async fn decide(renderer: Renderer<'_>, reporter: &Reporter) -> Result<Revision> {
    let Renderer { chart, cluster, .. } = renderer;
    let decider = Decider { renderer, set: cluster.set.id(), inputs: chart.inputs(), reporter };
    let recent = match release_records::unsuperseded(&cluster.client, &chart.spec.release).await {
        Err(RecordError::Forbidden(error)) => return decider.without_records(error).await,
        recent => recent?,
    };
    if let Some(revision) = decider.reuse(&recent).await? {
        return Ok(revision);
    }
    let history = release_records::history(&cluster.client, &chart.spec.release).await?;
    let revision = decider.render(&history).await?;
    decider.relate_to_others(revision, &history)
}

struct Decider<'a> {
    renderer: Renderer<'a>,
    /// The ID of the run's set.
    set: String,
    inputs: String,
    reporter: &'a Reporter,
}

impl Decider<'_> {
    /// Returns the deployed revision as it is stored, if it is this set's and nothing that it depends on has changed.
    async fn reuse(&self, history: &History) -> Result<Option<Revision>> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let deployed = history.newest().filter(|newest| newest.status() == Status::Deployed);
        let provenance = deployed.and_then(|deployed| self.with_same_inputs(deployed));
        let applied =
            cluster.inventory.releases.get(&chart.spec.release).and_then(|entry| entry.applied.as_ref());
        let (Some(deployed), Some(provenance), Some(applied)) = (deployed, provenance, applied) else {
            return Ok(None);
        };
        let objects = deployed.documents()?.objects;
        let crds = reuse::check(self.renderer, provenance, &objects, &applied.capabilities).await?;
        Ok(crds.map(|crds| Revision {
            may_have_flaws: provenance.has_flaws,
            ..self.revision(crds, objects, provenance, applied.capabilities.clone(), RecordUpdate::None)
        }))
    }

    async fn render(&self, history: &History) -> Result<Revision> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let past = Past::Before(history.current());
        let unrecorded = self.unrecorded().filter(|_| !self.has_written(history));
        if let Some(applied) = unrecorded.filter(|applied| applied.digest == chart.digest) {
            let rendered = self.renderer.render(applied.rendering(), Past::SameInputs, self.reporter).await?;
            if cluster.purpose == Purpose::Observe {
                return self.as_unrecorded(rendered, None).await;
            }
            let number = history.next_revision().max(rendered.provenance.rendering.revision);
            return self.adopt(rendered, number, history.newest(), "Recorded by Settle").await;
        }

        let newest = history.installed().last();
        match newest.map(|newest| (newest, newest.status(), self.with_same_inputs(newest))) {
            // An attempt that has failed or was killed is resumed. The hooks that it has finished need not run again.
            Some((attempt, Status::Failed, Some(known))) if known.rollback_to.is_none() => {
                let rendered = self.renderer.render(known.rendering.clone(), past, self.reporter).await?;
                return self
                    .deploy(rendered, attempt.revision(), Some(attempt), known.hook_run.clone())
                    .await;
            }
            Some((deployed, Status::Deployed, known))
                if known.is_some() || deployed.written_by(&self.set).is_none() =>
            {
                let rendered = self
                    .renderer
                    .render(rendering_of(deployed), Past::Deployed(deployed), &Reporter::silent())
                    .await?;
                let is_same = manifest_of(&rendered.objects) == manifest_of(&deployed.documents()?.objects);
                if is_same && known.is_some() {
                    return Ok(self.of_rendered(rendered, |_| RecordUpdate::None));
                } else if is_same && deployed.has_same_inputs(&rendered.record) {
                    return self
                        .adopt(rendered, deployed.revision(), Some(deployed), deployed.description())
                        .await;
                }
            }
            _ => {}
        }

        let number =
            history.next_revision().max(unrecorded.map_or(1, |applied| applied.rendering().revision + 1));
        let is_upgrade = history.has_been_deployed() || unrecorded.is_some();
        let rendering = if is_upgrade { Rendering::upgrade(number) } else { Rendering::install() };
        let rendered = self.renderer.render(rendering, past, self.reporter).await?;
        self.deploy(rendered, number, newest, format!("{number}-{}", cluster.client.now().as_millisecond()))
            .await
    }

    /// Goes by the inventory alone, for a user who may not read Secrets.
    async fn without_records(&self, refusal: Error) -> Result<Revision> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let recorded = cluster.inventory.releases.get(&chart.spec.release);
        let applied = recorded.and_then(|entry| entry.applied.as_ref()).or(self.unrecorded());
        match (cluster.purpose, recorded, applied) {
            (Purpose::Observe, ..) => {}
            // The run would leave a record out of date, or might run install hooks over a live release.
            (_, Some(_), _) | (Purpose::Adopt, _, None) => return Err(refusal),
            (_, _, Some(_)) => self.reporter.warn(format!("{}; Helm will not know of it", refusal.message)),
            (_, _, None) => {
                self.reporter.warn(format!("{}; rendering the chart as a first install", refusal.message))
            }
        }
        let (rendering, past) = match applied {
            Some(applied) if applied.digest == chart.digest => (applied.rendering(), Past::SameInputs),
            Some(applied) => (Rendering::upgrade(applied.rendering().revision + 1), Past::Before(&[])),
            None => (Rendering::install(), Past::Before(&[])),
        };
        let hook_run = matches!(past, Past::Before(_)).then(|| chart.digest.clone());
        let rendered = self.renderer.render(rendering, past, self.reporter).await?;
        let mut revision = self.as_unrecorded(rendered, hook_run).await?;
        if recorded.is_some() {
            revision.release.update = RecordUpdate::None;
        }
        Ok(revision)
    }

    /// Notes what Helm or another set has done to the release, and warns of it.
    fn relate_to_others(&self, mut revision: Revision, history: &History) -> Result<Revision> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let release = &chart.spec.release;
        let Some(changes) = history.changes_by_others(&self.set)? else { return Ok(revision) };
        let ForeignChanges { newest: theirs, follows_own_revision, familiar, added } = changes;
        revision.follows_helm = true;
        revision.release.is_foreign = !self.has_written(history) && self.unrecorded().is_none();

        revision.release.inherited = familiar;
        if cluster.purpose == Purpose::Adopt {
            revision.release.inherited.extend(added.iter().cloned());
        }
        if !revision.release.is_foreign && theirs.status() == Status::Pending {
            self.reporter
                .warn(format!("Helm has left the {release} pending, and is taken to have been killed"));
        }
        if follows_own_revision {
            self.reporter.warn(format!(
                "someone else has changed the {release} since Settle last did (revision {}: {})",
                theirs.revision(),
                theirs.description()
            ));
            let is_rendered = |id: &&ObjectId| {
                revision
                    .objects
                    .iter()
                    .any(|object| (&object.id.kind, &object.id.name) == (&id.kind, &id.name))
            };
            let left: Vec<String> = added.iter().filter(|id| !is_rendered(id)).map(ObjectId::short).collect();
            if !left.is_empty() && cluster.purpose == Purpose::Apply {
                self.reporter
                    .warn(format!("what they have added stays, outside the release: {}", left.join(", ")));
            }
        }
        if chart.values.is_empty() && theirs.values().fields().next().is_some() {
            self.reporter.warn(format!(
                "the {release} has values and this run gives none, so the chart's defaults apply"
            ));
        }
        Ok(revision)
    }

    /// Returns an install or an upgrade, as the revision with this number.
    async fn deploy(
        &self,
        mut rendered: Rendered,
        number: u64,
        previous: Option<&Record>,
        hook_run: String,
    ) -> Result<Revision> {
        rendered.provenance.hook_run.clone_from(&hook_run);
        if !self.place(&mut rendered, number, previous)? {
            return self.as_unrecorded(rendered, Some(self.renderer.chart.digest.clone())).await;
        }
        let operation = rendered.provenance.operation();
        let revision = self.of_rendered(rendered, RecordUpdate::Deploy);
        Ok(Revision { due_hooks: Some(DueHooks { operation, run: hook_run }), ..revision })
    }

    /// Returns a revision whose objects are deployed already, and which only needs its record.
    async fn adopt(
        &self,
        mut rendered: Rendered,
        number: u64,
        previous: Option<&Record>,
        description: &str,
    ) -> Result<Revision> {
        rendered.record.set_description(description);
        if !self.place(&mut rendered, number, previous)? {
            return self.as_unrecorded(rendered, None).await;
        }
        Ok(self.of_rendered(rendered, RecordUpdate::Adopt))
    }

    /// Makes the rendered record ready to store. Returns false if it is too large, and the release has to do without.
    fn place(&self, rendered: &mut Rendered, number: u64, previous: Option<&Record>) -> Result<bool> {
        rendered.provenance.revision = number;
        rendered.record.provenance = Some(rendered.provenance.clone());
        rendered.record.place_in_history(number, previous);
        match rendered.record.to_secret(self.renderer.cluster.client.now()) {
            Err(error) if previous.is_none() => {
                self.reporter.warn(format!("{}; Helm will not know of it", error.message));
                Ok(false)
            }
            secret => secret.map(|_| true),
        }
    }

    /// Returns a revision that has no record. Its hooks are due if there is a `hook_run`. If an earlier Settle has stored its
    /// delete hooks, they stay.
    async fn as_unrecorded(&self, rendered: Rendered, hook_run: Option<String>) -> Result<Revision> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let operation = rendered.provenance.operation();
        let mut revision = self.of_rendered(rendered, |_| RecordUpdate::Unrecorded);
        revision.due_hooks = hook_run.map(|run| DueHooks { operation, run });
        let id = DeleteHooks::secret_id(&chart.spec.addon, &chart.spec.release.namespace);
        if cluster.inventory.members.contains_key(&id) {
            let secret = cluster.client.get(&Resource::v1(kinds::SECRET), &id.namespace, &id.name).await;
            let secret = secret.map_err(|error| error.while_trying_to(&format!("read {id}")))?;
            revision.objects.extend(secret.as_ref().map(DeleteHooks::manifest_of));
        }
        Ok(revision)
    }

    fn of_rendered(&self, rendered: Rendered, update: impl FnOnce(Record) -> RecordUpdate) -> Revision {
        let Rendered { record, provenance, objects, crds, capabilities, warnings } = rendered;
        warnings.into_iter().for_each(|warning| self.reporter.warn(warning));
        self.revision(crds, objects, &provenance, capabilities, update(record))
    }

    fn revision(
        &self,
        mut crds: Vec<Object>,
        objects: Vec<Object>,
        provenance: &Provenance,
        capabilities: String,
        update: RecordUpdate,
    ) -> Revision {
        let chart = self.renderer.chart;
        crds.extend(objects);
        let release = Release {
            id: chart.spec.release.clone(),
            update,
            applied: AppliedRelease::new(&chart.digest, &provenance.rendering, capabilities),
            is_foreign: false,
            inherited: Vec::new(),
            skipped_crds: Vec::new(),
            post_hooks: chart.post_hooks(),
        };
        let may_have_flaws = !provenance.rendering.is_legacy;
        Revision { objects: crds, release, due_hooks: None, follows_helm: false, may_have_flaws }
    }

    /// Returns a record's provenance if this set has written it from the present inputs.
    fn with_same_inputs<'r>(&self, record: &'r Record) -> Option<&'r Provenance> {
        record.written_by(&self.set).filter(|known| known.inputs == self.inputs)
    }

    fn has_written(&self, history: &History) -> bool {
        history.installed().iter().any(|record| record.written_by(&self.set).is_some())
    }

    /// Returns what the inventory remembers if the chart was applied without a record. The addon may have been renamed.
    fn unrecorded(&self) -> Option<&AppliedRelease> {
        let Renderer { chart, cluster, .. } = self.renderer;
        let releases = &cluster.inventory.unrecorded_releases;
        releases
            .get(&chart.spec.addon)
            .or_else(|| releases.values().find(|applied| applied.digest == chart.digest))
    }
}

/// Returns what the templates were told when a stored revision was rendered.
fn rendering_of(record: &Record) -> Rendering {
    match (&record.provenance, record.revision()) {
        (Some(known), _) => known.rendering.clone(),
        (None, 1) => Rendering::install(),
        (None, revision) => Rendering::upgrade(revision),
    }
}

fn manifest_of(objects: &[Object]) -> BTreeMap<&ObjectId, &Value> {
    objects
        .iter()
        .filter(|object| !chart::is_hook(&object.body))
        .map(|object| (&object.id, &object.body))
        .collect()
}
