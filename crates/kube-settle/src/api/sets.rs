//! Finds the set that a command is about, by its name or by its cluster file.

use settle_core::{Error, Result, chart::ReleaseId, event::Reporter, inventory::Set};
use settle_engine::Deadline;
use settle_kube::{Client, StoredInventory};

use super::manifests::Manifests;
use crate::request::{Apply, Converge};

/// Names a set that exists.
pub(crate) enum SetRequest {
    /// The set with this name, in the cluster and the namespace that the request would apply to.
    Named(String, Apply),
    OfClusterFile(Converge),
}

/// Returns the set with this name. It may also be that of a cluster file, for which the operator has no file.
pub(super) async fn connect_to_existing_set(
    name: &str,
    request: &Apply,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<(Client, Set)> {
    let (client, set) = connect_to_set(name, request, deadline, reporter).await?;
    let namespace = set.parent.namespace.clone();
    let of_cluster = Set::of_cluster(name).in_namespace(&namespace);
    for set in [set, of_cluster] {
        if deadline.bound_requests(&client, StoredInventory::load(&client, &set)).await?.exists() {
            return Ok((client, set));
        }
    }
    Err(Error::input(format!("there is no set {name} in {namespace}"))
        .hint("`settle list -A` shows those that there are"))
}

/// Returns the set of manifests that has this name, or else that of a chart.
pub(super) async fn connect_to_set(
    name: &str,
    request: &Apply,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<(Client, Set)> {
    let manifests = Manifests::from(request);
    let client = manifests.connect(deadline, reporter).await?;
    let release = ReleaseId { namespace: manifests.default_namespace(Some(&client))?, name: name.into() };
    let of_manifests = Set::named(name, &release.namespace);
    let of_chart = release.check_name().map(|()| Set::of_release(&release));
    let is_a_chart = async { Ok(exists(&client, &of_chart).await && !exists(&client, &of_manifests).await) };
    let set = if deadline.bound_requests(&client, is_a_chart).await? { of_chart } else { of_manifests };
    Ok((client, set?))
}

/// A user may well have the right to read only one sort of inventory.
async fn exists(client: &Client, set: &Result<Set>) -> bool {
    let Ok(set) = set else { return false };
    StoredInventory::load(client, set).await.is_ok_and(|inventory| inventory.exists())
}
