//! `settle plan` and `settle template`, which work out what an apply or an `up` would do, and change nothing.

use settle_core::{
    Bundle, Class, Error, Object, Result,
    event::Reporter,
    inventory::Set,
    lifecycle::ChangeKind,
    plan::{self, Plan},
};
use settle_engine::{Deadline, Diff, DiffOptions, Engine};
use settle_kube::Client;
use settle_providers::Observation;
use settle_sources::{ManifestFile, Purpose};

use super::{
    chart::NamedChart,
    manifests::{ClusterRequestFor, Manifests},
};
use crate::{
    cluster::{ManagedCluster, parse_file},
    request::{Apply, Converge},
};

/// What is known of the changes to the objects.
pub(crate) enum Preview {
    /// No cluster was asked, so only the order is known.
    Order(Plan),
    Diff(Diff),
    /// The cluster is stopped, so its objects cannot be compared.
    Unavailable,
}

/// The objects to plan for, and the cluster to compare them with if there is one.
struct Subject {
    bundle: Bundle,
    set: Option<Set>,
    client: Option<Client>,
}

/// Returns what `request` would change. If it names a cluster file, the changes to the cluster itself are reported as
/// events first. With `is_offline`, no cluster is asked.
pub(crate) async fn run(
    request: &Apply,
    is_offline: bool,
    cluster_request_for: ClusterRequestFor<'_>,
    reporter: &Reporter,
) -> Result<Preview> {
    let deadline = Deadline::after(request.timeout);
    let subject = subject(request, is_offline, cluster_request_for, deadline, reporter).await?;
    let Some(Subject { bundle, set, client }) = subject else { return Ok(Preview::Unavailable) };

    let skipped_webhooks = request.readiness.skip_webhooks.clone();
    let Some(client) = client else {
        let plan = Plan::new(bundle.addons, |_| None, &skipped_webhooks, reporter)?;
        return Ok(if is_offline { Preview::Order(plan) } else { Preview::Diff(Diff::of_new_cluster(plan)) });
    };
    let options =
        DiffOptions { set, adopt: request.adopt, delete_data: request.delete_data, skipped_webhooks };
    Engine::new(&client, deadline, reporter).diff(bundle, &options).await.map(Preview::Diff)
}

/// Returns the objects that `request` would apply, each in its namespace. With `is_offline`, they are those of a first
/// install.
pub(crate) async fn objects(
    request: &Apply,
    is_offline: bool,
    cluster_request_for: ClusterRequestFor<'_>,
    reporter: &Reporter,
) -> Result<Vec<Object>> {
    let deadline = Deadline::after(request.timeout);
    let subject = subject(request, is_offline, cluster_request_for, deadline, reporter).await?;
    let subject = subject.ok_or_else(|| Error::new(Class::NotReady, "the cluster is stopped"))?;
    let mut addons = subject.bundle.addons;
    plan::resolve(&mut addons, |_| None)
}

/// Reads and renders the request's input. It returns `None` for a cluster file whose cluster is stopped.
async fn subject(
    request: &Apply,
    is_offline: bool,
    cluster_request_for: ClusterRequestFor<'_>,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<Option<Subject>> {
    let manifests = Manifests::from(request);
    if let Some(chart) = &request.chart {
        let client = if is_offline { None } else { Some(manifests.connect(deadline, reporter).await?) };
        let chart = NamedChart::read(request, chart, client.as_ref(), deadline, reporter).await?;
        let bundle = chart.render(reporter).await?;
        return Ok(Some(Subject { bundle, set: Some(chart.set), client }));
    }
    let sources = manifests.read(deadline, reporter).await?;
    match settle_sources::cluster_file(&sources) {
        Some(path) => {
            let converge = Converge { adopt: request.adopt, ..cluster_request_for(path)? };
            of_cluster_file(&converge, &sources[0], is_offline, deadline, reporter).await
        }
        None => of_manifests(request, sources, is_offline, deadline, reporter).await.map(Some),
    }
}

async fn of_manifests(
    request: &Apply,
    sources: Vec<ManifestFile>,
    is_offline: bool,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<Subject> {
    let manifests = Manifests::from(request);
    let objects = settle_sources::decode(sources, reporter)?;
    let client = if is_offline { None } else { Some(manifests.connect(deadline, reporter).await?) };
    let addon = manifests.addon(objects, client.as_ref())?;
    let set = request.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?;
    Ok(Subject { bundle: addon.into(), set, client })
}

/// Reports the changes to the cluster itself, and returns its addons. It returns `None` if the cluster is stopped.
async fn of_cluster_file(
    request: &Converge,
    source: &ManifestFile,
    is_offline: bool,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<Option<Subject>> {
    let file = parse_file(request, source)?;
    let mut cluster = ManagedCluster::new(request, &file, reporter)?;
    cluster.deadline = deadline;
    let sources = cluster.read_sources().await?;

    let mut observation = Observation::default();
    if !is_offline {
        let observe = async {
            cluster.open_read_only().await?.verify_identity(&mut *cluster.provider).await?;
            cluster.provider.observe().await
        };
        observation = deadline.bound("looking at the cluster", observe).await?;
    }
    if let Some(outage) = &observation.outage {
        return Err(Error::new(Class::NotReady, outage).about("cannot plan"));
    }
    if let Some(operation) = &observation.busy {
        reporter.warn(format!("{operation}, so this may not be all"));
    }
    for change in &observation.changes {
        reporter.operation(change.to_string());
    }
    if observation.exists
        && observation.changes.first().is_some_and(|change| change.kind == ChangeKind::Start)
    {
        reporter.warn("the addons can be compared only once the cluster runs");
        return Ok(None);
    }

    let client = if observation.exists { Some(cluster.connect().await?) } else { None };
    let bundle =
        cluster.render(&sources, client.as_ref(), Purpose::to_apply(request.adopt), reporter).await?;
    Ok(Some(Subject { bundle, set: Some(cluster.set()), client }))
}
