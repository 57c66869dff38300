//! Deletes a whole set, for `settle delete` and `settle down`.

use settle_core::{ObjectId, Result, event::Reporter, inventory::Set, prune::PruneOptions, text::count};
use settle_kube::{Client, Discovery, StoredInventory, digest_key};
use settle_providers::Approval;

use crate::{
    consent::Confirmation, deadline::Deadline, engine::RunGuard, interrupt::Interrupt, removal::Pruner,
};

pub(crate) struct Teardown<'a> {
    pub(crate) consent: Confirmation,
    pub(crate) deletes_data: bool,
    pub(crate) deadline: Deadline,
    pub(crate) interrupt: &'a Interrupt,
    pub(crate) reporter: &'a Reporter,
}

impl Teardown<'_> {
    pub(crate) async fn delete(&self, client: &Client, set: &Set) -> Result<()> {
        let Self { deadline, reporter, .. } = *self;
        let found = deadline.bound_requests(client, StoredInventory::load(client, set)).await?;
        if !found.exists() {
            reporter.note(format!("there is nothing to delete: {} does not exist", set.parent));
        } else {
            let objects = count(found.get().members.len(), "object");
            self.consent
                .to(format!("delete the {objects} of {} from {}", set.parent.name, client.server()))
                .await?;
            let holdings = RunGuard::new(client);
            holdings.guard(self.interrupt, self.empty(client, set, &holdings)).await?;
        }
        Ok(())
    }

    /// The inventory goes last, so that a run that stops halfway can be run again.
    async fn empty(&self, client: &Client, set: &Set, holdings: &RunGuard) -> Result<()> {
        let Self { deadline, reporter, deletes_data, .. } = *self;
        let load = async {
            holdings.lock(set, deadline, reporter).await?;
            futures::try_join!(StoredInventory::load(client, set), Discovery::fetch(client))
        };
        let (mut inventory, discovery) = deadline.bound_requests(client, load).await?;
        let members: Vec<ObjectId> = inventory.get().members.keys().cloned().collect();
        let terms = PruneOptions {
            owner_label: set.owner_label(),
            deletes_data,
            staying: [set.parent.clone()].into(),
            required: [].into(),
        };
        Pruner { client, discovery: &discovery, terms, deadline, reporter }
            .run(&mut inventory, &members)
            .await?;
        let records = async {
            digest_key::delete(client, &digest_key::id(Some(set), "")).await?;
            inventory.delete().await
        };
        deadline.bound_requests(client, records).await
    }
}
