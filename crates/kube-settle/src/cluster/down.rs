//! Takes a cluster down, stops it, or gives some of its addons up.

use std::path::Path;

use serde_json::Value;
use settle_core::Result;
use settle_engine::{Confirmation, Selection};
use settle_providers::Reconciler;

use super::{managed::ManagedCluster, merged_kubeconfig::Merges};

impl ManagedCluster<'_> {
    /// Destroys a cluster that Settle has made, or removes the addons from one that it has not. See
    /// [`Self::reconciler`] for `slot`.
    pub(crate) async fn down(&mut self, slot: &mut Option<Reconciler>) -> Result<()> {
        let deadline = self.deadline;
        self.introduce().await?;
        self.confirmation().confirm(self.provider.describe_down()).await?;
        let reconciler = self.reconciler(slot).await?;
        deadline.bound("connecting to the cluster", reconciler.verify_identity(&mut *self.provider)).await?;
        let merges = Merges::load(&self.dir())?;
        reconciler.begin_deletion().await?;
        if self.provider.survives_down() {
            let client = self.connect().await?;
            self.engine(&client).delete(&self.set(), Confirmation::Given, self.request.delete_data).await?;
        }
        deadline.bound("taking the cluster down", self.provider.down(deadline.at)).await?;
        merges.undo(self.reporter);
        reconciler.erase().await
    }

    /// Adds the cluster's `kubeconfig` to the one at `path`, from which `down` removes it again.
    pub(crate) fn merge_kubeconfig(&self, kubeconfig: &Value, path: &Path) -> Result<()> {
        Merges::load(&self.dir())?.add(kubeconfig, path, &self.dir())
    }

    /// Leaves the objects of these addons in the cluster, and no longer counts them as Settle's.
    pub(crate) async fn forget(&mut self, addons: &[String]) -> Result<()> {
        let client = self.connect_to_known_cluster().await?;
        self.engine(&client).forget(&self.set(), &Selection::Addons(addons.to_vec())).await?;
        for addon in
            self.file.spec.addons.iter().filter(|addon| addon.enabled && addons.contains(&addon.name))
        {
            self.reporter
                .warn(format!("the file still has the addon {}, so the next `up` takes it back", addon.name));
        }
        Ok(())
    }

    /// Ends the processes of a local cluster, and keeps its data.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        let mut slot = None;
        let reconciler = self.reconciler(&mut slot).await?;
        self.deadline.bound("stopping the cluster", self.provider.stop()).await?;
        reconciler.record_stop().await
    }
}
