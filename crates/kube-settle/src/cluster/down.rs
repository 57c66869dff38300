//! `settle down`: destroys a cluster that is ours, or takes the addons off one that is not.

use settle_core::{Result, event::Reporter};
use settle_providers::{Approval, Driver};

use crate::{Converge, consent::Consent, teardown::Teardown};

impl Converge {
    /// With an empty `slot`, the status is kept in the cluster's folder.
    pub(crate) async fn down(&self, slot: &mut Option<Driver>, reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let (mut provider, deadline) = (self.provider(&file, reporter)?, self.deadline(&file));
        self.consent().to(provider.describe_down()).await?;
        let driver = self.driver(slot, &file, deadline, reporter).await?;
        deadline.bound("connecting to the cluster", driver.recognise(&mut *provider)).await?;
        driver.begin_deletion().await?;
        if provider.survives_down() {
            let client = deadline.bound("getting credentials", provider.connect(reporter)).await?;
            let teardown = Teardown {
                consent: Consent::Given,
                deletes_data: self.delete_data,
                deadline,
                interrupt: &self.interrupt,
                reporter,
            };
            teardown.delete(&client, &self.set(&file)).await?;
        }
        deadline.bound("taking the cluster down", provider.down(deadline.at)).await?;
        driver.erase().await
    }
}
