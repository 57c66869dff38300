//! Turns the charts of one run into addons.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use settle_core::{
    Error, Object, Result,
    chart::{self, Documents, DueHooks, Operation, ReleaseMark, crds, flaws},
    event::{Event, Reporter},
    plan::Addon,
};

use super::{
    apis::Apis,
    chart::{Chart, ChartSpec, Edits},
    command::Call,
    context::{Cluster, RenderContext},
    crd_files, foreign_crds, mending,
    render::Renderer,
    revision::{self, Revision},
};
use crate::loader::Loader;

/// How often a chart is rendered at most. One chart may render an object only if another's CRDs exist, and a third may
/// depend on that object in turn.
const MAX_PASSES: usize = 3;

/// A chart that no cluster file names. Its values are read only once, since they may come from a pipe.
pub struct StandaloneChart(Chart<'static>);

impl StandaloneChart {
    pub async fn read(spec: ChartSpec, loader: Loader<'_>) -> Result<Self> {
        Chart::prepare(spec, None, Edits(None), None, loader).await.map(Self)
    }

    pub async fn render(&self, context: &RenderContext, reporter: &Reporter) -> Result<Addon> {
        Ok(render_all(&[&self.0], &[], context, reporter).await?.remove(0))
    }
}

/// Renders the charts, and returns an addon for each in the same order. `others` are the objects of the other addons.
pub(crate) async fn render_all(
    charts: &[&Chart<'_>],
    others: &[&Object],
    context: &RenderContext,
    reporter: &Reporter,
) -> Result<Vec<Addon>> {
    // The CRDs of other addons count as served, so that the first run renders what later ones will.
    let mut apis = context.apis.clone();
    apis.add_defined_by(others.iter().copied());
    let Some(cluster) = &context.cluster else {
        let rendered = in_passes(charts, &apis, reporter, |objects| objects, render_offline).await?;
        let install = DueHooks { operation: Operation::Install, run: "1".into() };
        let addons = charts
            .iter()
            .zip(rendered)
            .map(|(chart, objects)| to_addon(chart, objects, Some(&install), reporter));
        return Ok(addons.collect());
    };

    let decide = |chart, apis: Apis, reporter: Reporter| async move {
        revision::decide(Renderer { chart, cluster, apis: &apis }, &reporter).await
    };
    let mut revisions =
        in_passes(charts, &apis, reporter, |revision: &Revision| &revision.objects, decide).await?;
    leave_foreign_crds(&mut revisions, cluster, reporter).await?;
    try_join_all(revisions.iter_mut().map(|revision| mending::fill_in_null_texts(revision, cluster))).await?;
    mending::mend(&mut revisions, others, cluster, reporter).await;
    charts
        .iter()
        .zip(revisions)
        .map(|(chart, revision)| revision_to_addon(chart, revision, cluster, reporter))
        .collect()
}

/// Renders each chart, and again whenever another has brought CRDs that it was not told of. Only what its last render has
/// reported or failed with counts, since a chart may fail for want of such a CRD.
async fn in_passes<'c, T, F: Future<Output = Result<T>>>(
    charts: &[&'c Chart<'c>],
    apis: &Apis,
    reporter: &Reporter,
    objects_of: impl Fn(&T) -> &Vec<Object>,
    render: impl Fn(&'c Chart<'c>, Apis, Reporter) -> F,
) -> Result<Vec<T>> {
    let mut attempts: Vec<Option<Attempt<T>>> = charts.iter().map(|_| None).collect();
    for _ in 0..MAX_PASSES {
        let mut pass = Vec::new();
        for (index, chart) in charts.iter().enumerate() {
            let mut apis = apis.clone();
            for (_, other) in attempts.iter().enumerate().filter(|(other, _)| *other != index) {
                apis.add_defined_by(other.iter().flat_map(|other| &other.outcome).flat_map(&objects_of));
            }
            let capabilities = apis.digest();
            if attempts[index].as_ref().is_none_or(|last| last.capabilities != capabilities) {
                let events: Arc<Mutex<Vec<Event>>> = Arc::default();
                let sink = events.clone();
                let outcome =
                    render(chart, apis, Reporter::new(move |event| sink.lock().push(event.clone())));
                pass.push(async move { (index, Attempt { capabilities, events, outcome: outcome.await }) });
            }
        }
        if pass.is_empty() {
            break;
        }
        for (index, attempt) in join_all(pass).await {
            attempts[index] = Some(attempt);
        }
    }
    let conclude = |(chart, Attempt { events, outcome, .. }): (&&Chart<'_>, Attempt<T>)| {
        events.lock().drain(..).for_each(|event| reporter.forward(event));
        outcome.map_err(|error| chart.locate(error))
    };
    charts.iter().zip(attempts.into_iter().flatten()).map(conclude).collect()
}

/// The last render of a chart.
struct Attempt<T> {
    /// A digest of the APIs that it was told of.
    capabilities: String,
    events: Arc<Mutex<Vec<Event>>>,
    outcome: Result<T>,
}

async fn render_offline(chart: &Chart<'_>, mut apis: Apis, reporter: Reporter) -> Result<Vec<Object>> {
    apis.add_defined_by(&crd_files::read(chart, &crd_files::enabled(chart, &apis).await?)?);
    let mut objects = Documents::decode(&Call::of(chart).template(&apis).await?)?.objects;
    chart.edit(&mut objects, &reporter)?;
    objects.iter_mut().for_each(|object| flaws::fill_in_null_texts(&mut object.body, None));
    Ok(objects)
}

async fn leave_foreign_crds(
    revisions: &mut [Revision],
    cluster: &Cluster,
    reporter: &Reporter,
) -> Result<()> {
    if revisions.iter().any(|revision| revision.objects.iter().any(crds::is_crd)) {
        let installed = foreign_crds::installed(cluster).await?;
        let checks = revisions
            .iter_mut()
            .map(|revision| foreign_crds::leave_alone(revision, &installed, cluster, reporter));
        try_join_all(checks).await?;
    }
    Ok(())
}

fn revision_to_addon(
    chart: &Chart<'_>,
    revision: Revision,
    cluster: &Cluster,
    reporter: &Reporter,
) -> Result<Addon> {
    let Revision { mut objects, release, due_hooks, follows_helm, .. } = revision;
    let has_members =
        cluster.inventory.members.values().any(|member| member.addon == chart.spec.addon && !member.spared);
    if objects.is_empty() && release.skipped_crds.is_empty() && (has_members || !release.inherited.is_empty())
    {
        let hint = match cluster.set.is_of_release() {
            true => "to remove it, run `settle delete`",
            false => "to remove it, set `enabled: false`",
        };
        return Err(chart.locate(
            Error::input("the chart renders no objects, so all that it has would be pruned").hint(hint),
        ));
    }
    let mark = ReleaseMark {
        release: release.id.clone(),
        follows_helm,
        refuses_strangers: cluster.set.is_of_release(),
    };
    let mark = release.has_record().then(|| Arc::new(mark));
    for object in objects
        .iter_mut()
        .filter(|object| !chart::is_hook(&object.body) && !crds::is_from_crds_folder(object))
    {
        object.release.clone_from(&mark);
    }
    Ok(Addon { release: Some(release), ..to_addon(chart, objects, due_hooks.as_ref(), reporter) })
}

/// Returns the addon with the chart's ordinary objects, and those of its hooks that are `due`.
fn to_addon(
    chart: &Chart<'_>,
    mut objects: Vec<Object>,
    due: Option<&DueHooks>,
    reporter: &Reporter,
) -> Addon {
    flaws::remove_overridden(&mut objects, reporter);
    Addon {
        name: chart.spec.addon.clone(),
        namespace: chart.spec.release.namespace.clone(),
        objects: chart::arrange(objects, due, chart.post_hooks(), reporter),
        decrypted: chart.values.decrypted.clone(),
        ..Addon::default()
    }
}
