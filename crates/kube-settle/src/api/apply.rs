//! `settle apply`, `settle delete` and `settle forget`, which work on a set of manifests in a cluster that exists.

use settle_core::{
    Error, Result,
    event::{Event, Reporter, Summary},
    inventory::Set,
};
use settle_engine::{ApplyOptions, Confirmation, Deadline, Engine, RunOptions, Selection};
use settle_kube::Client;
use settle_sources::Decoded;

use super::manifests::{Manifests, unnamed_addon};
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
    let objects = settle_sources::decode(manifests.read(deadline, reporter).await?, reporter)?;
    let policy = request.readiness.policy(None)?;
    let client = manifests.connect(deadline, reporter).await?;

    let addon = unnamed_addon(objects, request.namespace.as_deref(), client.namespace())?;
    let options = RunOptions {
        set: request.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?,
        bundle: addon.into(),
        cluster: request.readiness.required_counts(),
        policy,
        ..RunOptions::default()
    };
    let apply = ApplyOptions {
        wait: request.wait,
        prune: request.prune,
        delete_data: request.delete_data,
        adopt: request.adopt,
        ..ApplyOptions::default()
    };
    let engine = Engine::new(&client, deadline, reporter).with_interrupt(&request.interrupt);
    Ok(engine.apply(options, &apply, &mut || None).await?)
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
    engine.delete(&set, confirmation, request.delete_data).await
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

async fn connect_to_set(
    name: &str,
    request: &Apply,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<(Client, Set)> {
    let client = Manifests::from(request).connect(deadline, reporter).await?;
    let namespace =
        unnamed_addon(Decoded::default(), request.namespace.as_deref(), client.namespace())?.namespace;
    Ok((client, Set::named(name, &namespace)?))
}
