//! The releases that have left a set's input.

use futures::future::try_join_all;
use settle_core::{
    Result,
    chart::{History, Record, ReleaseId},
    inventory::{Inventory, Set},
};
use settle_kube::{Client, release_records};

/// A release that a set is to uninstall, unless someone else has made it theirs.
pub(crate) struct LeavingRelease {
    pub(crate) id: ReleaseId,
    history: History,
    /// The newest revision, if someone other than the set has made it.
    pub(crate) foreign_revision: Option<u64>,
}

impl LeavingRelease {
    pub(crate) async fn read_all(
        client: &Client,
        set: Option<&Set>,
        ids: Vec<ReleaseId>,
    ) -> Result<Vec<Self>> {
        let set = &set.map(Set::id).unwrap_or_default();
        let read = |id: ReleaseId| async move {
            let history = release_records::history(client, &id).await?;
            let foreign = history.newest().filter(|newest| newest.written_by(set).is_none());
            Ok(Self { id, foreign_revision: foreign.map(Record::revision), history })
        };
        try_join_all(ids.into_iter().map(read)).await
    }

    /// Returns the newest record, unless it is someone else's or Helm has uninstalled the release already.
    pub(crate) fn own_record(&self) -> Option<&Record> {
        self.history.newest().filter(|_| self.foreign_revision.is_none())
    }

    pub(crate) fn addon<'a>(&self, inventory: &'a Inventory) -> Option<&'a str> {
        Some(&inventory.releases.get(&self.id)?.addon)
    }

    /// Deletes the records if they are the set's. The newest goes last, since it shows whose they are.
    pub(crate) async fn delete_records(&self, client: &Client) -> Result<()> {
        if self.foreign_revision.is_none() {
            for record in self.history.records() {
                release_records::delete(client, record).await?;
            }
        }
        Ok(())
    }
}
