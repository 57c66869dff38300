//! `settle down`: destroys a cluster that is ours, or takes the addons off one that is not.

use settle_core::{Result, event::Reporter};
use settle_providers::{Approval, Reconciler};

use crate::{Converge, consent::Confirmation, teardown::Teardown};

impl Converge {
    /// With an empty `slot`, the status is kept in the cluster's folder.
    pub(crate) async fn down(&self, slot: &mut Option<Reconciler>, reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let (mut provider, deadline) = (self.provider(&file, reporter)?, self.deadline(&file));
        self.consent().to(provider.describe_down()).await?;
        let reconciler = self.reconciler(slot, &file, deadline, reporter).await?;
        deadline.bound("connecting to the cluster", reconciler.verify_identity(&mut *provider)).await?;
        reconciler.begin_deletion().await?;
        if provider.survives_down() {
            let client = deadline.bound("getting credentials", provider.connect(reporter)).await?;
            let teardown = Teardown {
                consent: Confirmation::Given,
                deletes_data: self.delete_data,
                deadline,
                interrupt: &self.interrupt,
                reporter,
            };
            teardown.delete(&client, &self.set(&file)).await?;
        }
        deadline.bound("taking the cluster down", provider.down(deadline.at)).await?;
        reconciler.erase().await
    }
}
