//! The commands that only a local cluster has: `settle stop` and `settle image load`.

use std::path::PathBuf;

use settle_core::{Result, event::Reporter};

use crate::Converge;

impl Converge {
    pub(crate) async fn stop(&self, reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let (mut provider, deadline, mut slot) =
            (self.provider(&file, reporter)?, self.deadline(&file), None);
        let reconciler = self.reconciler(&mut slot, &file, deadline, reporter).await?;
        deadline.bound("stopping the cluster", provider.stop()).await?;
        reconciler.record_stop().await
    }

    pub(crate) async fn load_images(&self, archives: &[PathBuf], reporter: &Reporter) -> Result<()> {
        let file = self.read_file()?;
        let (mut provider, deadline) = (self.provider(&file, reporter)?, self.deadline(&file));
        let _locked = deadline.bound("waiting for another run", self.dir(&file).locked(reporter)).await?;
        deadline.bound("loading the images", provider.load_images(archives)).await
    }
}
