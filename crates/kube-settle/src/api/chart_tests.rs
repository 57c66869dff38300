//! `settle test`, which runs the test hooks of charts that are installed.

use settle_core::{Error, Result, chart::ReleaseId, event::Reporter, text::did_you_mean};
use settle_engine::Deadline;

use super::{apply::engine, manifests::Manifests};
use crate::{
    cluster::{ManagedCluster, read_file},
    request::{Apply, Converge},
};

/// Tests the release with this name, in the cluster and the namespace that `request` would apply to.
pub(crate) async fn of_release(name: &str, request: &Apply, reporter: &Reporter) -> Result<()> {
    let deadline = Deadline::after(request.timeout);
    let manifests = Manifests::from(request);
    let client = manifests.connect(deadline, reporter).await?;
    let release = ReleaseId { namespace: manifests.default_namespace(Some(&client))?, name: name.into() };
    release.check_name()?;
    engine(request, &client, deadline, reporter).test(&release).await
}

/// Tests the charts of a cluster file, or those among them that `request.only` names.
pub(crate) async fn of_cluster_file(request: &Converge, reporter: &Reporter) -> Result<()> {
    let file = read_file(request, reporter)?;
    let enabled = file.spec.addons.iter().filter(|addon| addon.enabled);
    let mut charts: Vec<(&str, ReleaseId)> =
        enabled.filter_map(|addon| Some((addon.name.as_str(), addon.release()?))).collect();
    let names = || charts.iter().map(|(addon, _)| *addon);
    if let Some(name) = request.only.iter().find(|name| !names().any(|addon| addon == *name)) {
        return Err(
            Error::input(format!("the file has no chart `{name}`")).maybe_hint(did_you_mean(name, names()))
        );
    }
    charts.retain(|(addon, _)| request.only.is_empty() || request.only.iter().any(|name| name == addon));
    if charts.is_empty() {
        return Err(Error::input("the file has no charts to test"));
    }

    let mut cluster = ManagedCluster::new(request, &file, reporter)?;
    let client = cluster.connect_to_known_cluster().await?;
    for (_, release) in charts {
        cluster.engine(&client).test(&release).await?;
    }
    Ok(())
}
