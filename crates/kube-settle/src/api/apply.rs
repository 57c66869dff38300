//! `settle apply`, `settle delete` and `settle forget`, which work on a set of manifests or a chart, in a cluster that exists.

use settle_core::{
    Bundle, Error, Result,
    chart::ReleaseId,
    event::{Event, Reporter, Summary},
    inventory::Set,
};
use settle_engine::{ApplyOptions, Confirmation, Deadline, Engine, RunError, RunOptions, Selection};
use settle_kube::release_records;
use settle_sources::Decoded;

use super::{chart::NamedChart, manifests::Manifests, sets::connect_to_set};
use crate::request::Apply;

/// Applies manifests in the order that they imply, and waits until all are ready at the same time.
pub async fn apply(request: &Apply, on_event: impl Fn(&Event) + Send + Sync + 'static) -> Result<Summary> {
    let reporter = Reporter::new(on_event);
    reporter.finish(run(request, &reporter).await, None)
}

/// Does the work of [`apply`], without ending the stream of events.
pub(crate) async fn run(request: &Apply, reporter: &Reporter) -> Result<()> {
    if request.prune && request.name.is_none() {
        return Err(Error::input("--prune needs --name").hint("only a set remembers what was applied"));
    }
    let deadline = Deadline::after(request.timeout);
    let manifests = Manifests::from(request);
    let objects = match request.chart {
        Some(_) => Decoded::default(),
        None => settle_sources::decode(manifests.read(deadline, reporter).await?, reporter)?,
    };
    request.readiness.policy(None)?;
    let client = manifests.connect(deadline, reporter).await?;

    let apply = ApplyOptions {
        wait: request.wait,
        prune: request.prune || request.chart.is_some(),
        delete_data: request.delete_data,
        adopt: request.adopt,
        origin: request.origin.clone(),
        ..ApplyOptions::default()
    };
    let engine = Engine::new(&client, deadline, reporter).with_interrupt(&request.interrupt);
    let run = async |bundle: Bundle, set: Option<Set>| {
        let policy = request.readiness.policy(None)?;
        let cluster = request.readiness.required_counts();
        engine
            .apply(RunOptions { bundle, set, cluster, policy, ..RunOptions::default() }, &apply, &mut || None)
            .await
    };
    let Some(chart) = &request.chart else {
        let addon = manifests.addon(objects, Some(&client))?;
        let set = request.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?;
        return Ok(run(addon.into(), set).await?);
    };
    let chart = NamedChart::read(request, chart, Some(&client), deadline, reporter).await?;
    loop {
        match run(chart.render(reporter).await?, Some(chart.set.clone())).await {
            Err(changed @ RunError::InventoryChanged) => {
                reporter.note(format!("{}; rendering again", Error::from(changed)));
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Deletes the set with this name, from the cluster and the namespace that `request` would apply to.
pub(crate) async fn delete(
    name: &str,
    request: &Apply,
    confirmation: Confirmation,
    reporter: &Reporter,
) -> Result<()> {
    let deadline = Deadline::after(request.timeout);
    let (client, set) = connect_to_set(name, request, deadline, reporter).await?;
    let engine = Engine::new(&client, deadline, reporter).with_interrupt(&request.interrupt);
    engine.delete(&set, confirmation, request.delete_data).await?;

    let release = ReleaseId { namespace: set.parent.namespace.clone(), name: name.into() };
    let records = async { Ok(release_records::unsuperseded(&client, &release).await.unwrap_or_default()) };
    if !set.is_of_release() && !deadline.bound_requests(&client, records).await?.installed().is_empty() {
        reporter.warn(format!(
            "the Helm {release} stays, since `settle apply --chart` has not installed or adopted it"
        ));
    }
    Ok(())
}

/// Takes these `objects` out of the set with this name, or all of its members if there are none.
pub(crate) async fn forget(
    name: &str,
    objects: &[String],
    request: &Apply,
    reporter: &Reporter,
) -> Result<()> {
    let deadline = Deadline::after(request.timeout);
    let (client, set) = connect_to_set(name, request, deadline, reporter).await?;
    let selection = if objects.is_empty() { Selection::All } else { Selection::Objects(objects.to_vec()) };
    Engine::new(&client, deadline, reporter).with_interrupt(&request.interrupt).forget(&set, &selection).await
}
