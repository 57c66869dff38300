//! The operations on a cluster file: `up`, `down`, `stop`, `image load` and `kubeconfig`, and the operator's monitoring.

use std::path::{Path, PathBuf};

use serde_json::Value;
use settle_core::{
    Class, Result,
    event::{Event, Reporter, Summary},
    phase::{self, Facts},
};
use settle_providers::Reconciler;

use crate::{
    cluster::{ManagedCluster, read_file},
    request::Converge,
};

/// Brings up the cluster that a file describes, applies its addons, and waits until all is ready.
pub async fn converge(
    request: &Converge,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Summary> {
    up(request, None, &Reporter::new(on_event)).await
}

/// Does the work of [`converge`], stores the cluster's phase, and ends the stream of events. Without a `reconciler`, the
/// status is kept in the cluster's folder.
pub(crate) async fn up(
    request: &Converge,
    mut reconciler: Option<Reconciler>,
    reporter: &Reporter,
) -> Result<Summary> {
    let work = async {
        ManagedCluster::new(request, &read_file(request, reporter)?, reporter)?.up(&mut reconciler).await
    };
    let mut outcome = Box::pin(work).await.map_err(|error| reporter.redact(error));
    let Some(mut reconciler) = reconciler else {
        // The run has ended before it opened the stored status, so there is nothing to store.
        let phase = phase::derive(&Facts { verdict: Some(outcome.clone()), ..Facts::default() });
        return reporter.finish(outcome, Some(phase));
    };

    if let Err(error) = &mut outcome {
        // The class `Input` promises that nothing was changed.
        if error.class == Class::Input && reconciler.has_changed {
            error.class = Class::Failed;
        }
        // A Cluster resource has no file whose lines the user could look at.
        if request.resource.is_some() {
            error.location.take_if(|location| *location.file == *request.file.to_string_lossy());
        }
    }
    // Success says that the cluster is ready only if the run has waited for all of it.
    let has_checked_everything = request.wait && request.only.is_empty();
    let is_verdict = !request.interrupt.is_raised() && (outcome.is_err() || has_checked_everything);
    match reconciler.conclude(is_verdict.then(|| outcome.clone())).await {
        Ok(phase) => reporter.finish(outcome, Some(phase)),
        Err(error) => reporter.finish(outcome.and(Err(error)), None),
    }
}

/// Takes the objects of these addons out of the cluster's set.
pub(crate) async fn forget(request: &Converge, addons: &[String], reporter: &Reporter) -> Result<()> {
    ManagedCluster::new(request, &read_file(request, reporter)?, reporter)?.forget(addons).await
}

/// Takes the cluster down. If `reconciler` is empty, the status is kept in the cluster's folder.
pub(crate) async fn down(
    request: &Converge,
    reconciler: &mut Option<Reconciler>,
    reporter: &Reporter,
) -> Result<()> {
    ManagedCluster::new(request, &read_file(request, reporter)?, reporter)?.down(reconciler).await
}

pub(crate) async fn stop(request: &Converge, reporter: &Reporter) -> Result<()> {
    ManagedCluster::new(request, &read_file(request, reporter)?, reporter)?.stop().await
}

/// Returns an error as soon as the cluster is seen not to be ready, and `Ok` at the deadline.
pub(crate) async fn monitor(request: &Converge, reporter: &Reporter) -> Result<()> {
    ManagedCluster::new(request, &read_file(request, reporter)?, reporter)?.monitor().await
}

/// Makes the images in these archives available to the pods of a local cluster.
pub(crate) async fn load_images(request: &Converge, archives: &[PathBuf], reporter: &Reporter) -> Result<()> {
    let file = read_file(request, reporter)?;
    let mut cluster = ManagedCluster::new(request, &file, reporter)?;
    let _lock = cluster.lock_dir().await?;
    cluster.deadline.bound("loading the images", cluster.provider.load_images(archives)).await
}

/// Returns a kubeconfig that holds only this cluster, and adds it to the one at `merge_into` if that is given.
pub(crate) async fn kubeconfig(
    request: &Converge,
    merge_into: Option<&Path>,
    reporter: &Reporter,
) -> Result<Value> {
    let file = read_file(request, reporter)?;
    let mut cluster = ManagedCluster::new(request, &file, reporter)?;
    let kubeconfig =
        cluster.deadline.bound("fetching the kubeconfig", cluster.provider.kubeconfig()).await?.extract()?;
    if let Some(path) = merge_into {
        cluster.merge_kubeconfig(&kubeconfig, path)?;
    }
    Ok(kubeconfig)
}
