//! `settle apply` and `settle forget`, which work on a set of manifests or a chart, in a cluster that exists.

use settle_core::{
    Bundle, Error, Result,
    event::{Event, Reporter, Summary},
    inventory::Set,
    saved_plan::SavedPlan,
};
use settle_engine::{ApplyOptions, Deadline, Engine, RunError, RunOptions, Selection};
use settle_kube::Client;
use settle_sources::Decoded;

use super::{
    chart::NamedChart,
    manifests::{Manifests, decode_selected},
    sets::connect_to_set,
};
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
    check_rollback(request, request.name.is_some())?;
    let deadline = Deadline::after(request.timeout);
    let manifests = Manifests::from(request);
    let objects = match request.chart {
        Some(_) => Decoded::default(),
        None => decode_selected(request, manifests.read(deadline, reporter).await?, reporter)?,
    };
    request.readiness.policy(None)?;
    let client = manifests.connect(deadline, reporter).await?;
    client.introduce(reporter);

    let apply = apply_options(request);
    let engine = engine(request, &client, deadline, reporter);
    let run = async |bundle: Bundle, set: Option<Set>| {
        engine.apply(RunOptions { bundle, set, ..run_options(request)? }, &apply, &mut || None).await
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

/// Applies a saved plan. The request must have the plan's flags, and no input of its own.
pub(crate) async fn saved_plan(plan: SavedPlan, request: &Apply, reporter: &Reporter) -> Result<()> {
    if plan.cluster_file.is_some() {
        return Err(Error::input("this plan is for a cluster file").hint("apply it with `settle up --plan`"));
    }
    let planned = plan.bundle.default_namespace();
    if let Some(namespace) = request.namespace.as_ref().filter(|namespace| *namespace != planned) {
        return Err(Error::input(format!(
            "the plan was made for the namespace {planned}, and not for {namespace}"
        )));
    }
    check_rollback(request, plan.set.is_some())?;
    let options = run_options(request)?;
    let deadline = Deadline::after(request.timeout);
    let client = Manifests::from(request).connect(deadline, reporter).await?;
    plan.check_cluster(Some(&deadline.bound_requests(&client, client.identity()).await?))?;

    let apply = ApplyOptions { reviewed: Some(plan.changes), ..apply_options(request) };
    let options = RunOptions { bundle: plan.bundle, set: plan.set, ..options };
    Ok(engine(request, &client, deadline, reporter).apply(options, &apply, &mut || None).await?)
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
    engine(request, &client, deadline, reporter).forget(&set, &selection).await
}

pub(super) fn engine<'a>(
    request: &Apply,
    client: &'a Client,
    deadline: Deadline,
    reporter: &'a Reporter,
) -> Engine<'a> {
    Engine::new(client, deadline, reporter).with_interrupt(&request.interrupt).with_logs(request.logs)
}

/// Returns the options that say what counts as ready.
pub(super) fn run_options(request: &Apply) -> Result<RunOptions> {
    let readiness = &request.readiness;
    Ok(RunOptions {
        cluster: readiness.required_counts(),
        policy: readiness.policy(None)?,
        ..RunOptions::default()
    })
}

fn apply_options(request: &Apply) -> ApplyOptions {
    ApplyOptions {
        wait: request.wait,
        prune: request.prune || request.chart.is_some(),
        delete_data: request.delete_data,
        adopt: request.adopt,
        origin: request.origin.clone(),
        rollback_timeout: request.rollback_timeout,
        ..ApplyOptions::default()
    }
}

fn check_rollback(request: &Apply, has_set: bool) -> Result<()> {
    if request.rollback_timeout.is_some() && !has_set {
        return Err(Error::input("--rollback-on-failure needs --name").hint("only a set has a history"));
    }
    Ok(())
}
