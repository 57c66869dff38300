//! `settle delete`, for a set or for the objects of manifests.

use settle_core::{Error, Result, chart::ReleaseId, event::Reporter};
use settle_engine::{Confirmation, Deadline};
use settle_kube::release_records;

use super::{
    apply::engine,
    manifests::{Manifests, decode_selected},
    sets::connect_to_set,
};
use crate::request::Apply;

/// Deletes the set with this name, from the cluster and the namespace that `request` would apply to.
pub(crate) async fn set(
    name: &str,
    request: &Apply,
    confirmation: Confirmation,
    reporter: &Reporter,
) -> Result<()> {
    let deadline = Deadline::after(request.timeout);
    let (client, set) = connect_to_set(name, request, deadline, reporter).await?;
    engine(request, &client, deadline, reporter).delete(&set, confirmation, request.delete_data).await?;

    let release = ReleaseId { namespace: set.parent.namespace.clone(), name: name.into() };
    let records = async { Ok(release_records::unsuperseded(&client, &release).await.unwrap_or_default()) };
    if !set.is_of_release() && !deadline.bound_requests(&client, records).await?.installed().is_empty() {
        reporter.warn(format!(
            "the Helm {release} stays, since `settle apply --chart` has not installed or adopted it"
        ));
    }
    Ok(())
}

/// Deletes the objects that `request` would apply.
pub(crate) async fn manifests(
    request: &Apply,
    confirmation: Confirmation,
    reporter: &Reporter,
) -> Result<()> {
    let deadline = Deadline::after(request.timeout);
    let manifests = Manifests::from(request);
    let sources = manifests.read(deadline, reporter).await?;
    if settle_sources::cluster_file(&sources)?.is_some() {
        return Err(Error::input("this is a cluster file, not a manifest")
            .hint("`settle down` takes its cluster down, and `kubectl delete` deletes a Cluster resource"));
    }
    let objects = decode_selected(request, sources, reporter)?;
    let client = manifests.connect(deadline, reporter).await?;
    let addon = manifests.addon(objects, Some(&client))?;
    engine(request, &client, deadline, reporter)
        .delete_objects(addon, confirmation, request.delete_data)
        .await
}
