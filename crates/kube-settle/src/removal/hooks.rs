//! Runs a chart's delete hooks, each kind of them as a small apply of its own.

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};
use settle_core::{
    Json, ObjectId, Result, chart::DeleteHooks, desired::OwnerLabel, kinds, plan::Addon, prune::PruneOptions,
};
use settle_kube::Resource;

use super::Pruner;
use crate::engine::{self, RunOptions};

impl Pruner<'_> {
    /// These must not run again once what they need has begun to go.
    pub(super) async fn before_deletion(&self, hooks: &DeleteHooks, record: &Value) -> Result<()> {
        if record.annotation(DeleteHooks::BEGUN).is_some() {
            return Ok(());
        }
        self.run_hooks(hooks, "pre-delete", record).await?;
        let note = async {
            let noted = self
                .client
                .patch(
                    &Resource::v1(kinds::SECRET),
                    record,
                    json!({"metadata": {"annotations": {DeleteHooks::BEGUN: "true"}}}),
                )
                .await;
            noted.map(drop).map_err(|error| error.while_trying_to("note that the delete hooks have run"))
        };
        self.deadline.bound_requests(self.client, note).await
    }

    /// Then every delete hook goes too, whatever its policy, since nothing would remember it.
    pub(super) async fn after_deletion(&self, hooks: &DeleteHooks, record: &Value) -> Result<()> {
        self.run_hooks(hooks, "post-delete", record).await?;
        let mut ids: Vec<ObjectId> =
            [hooks.objects("pre-delete", record)?, hooks.objects("post-delete", record)?]
                .concat()
                .into_iter()
                .map(|hook| hook.id)
                .collect();
        ids.iter_mut()
            .filter(|id| id.namespace.is_empty())
            .for_each(|id| id.namespace = record.namespace().into());
        ids.sort();
        ids.dedup();
        let terms =
            PruneOptions { owner_label: OwnerLabel::unnamed(), deletes_data: false, ..self.terms.clone() };
        let removal = Pruner { terms, ..*self };
        removal.execute(removal.decide_all(&ids).await?).await.map(drop)
    }

    /// Boxed, because an apply can itself end in a removal.
    fn run_hooks<'s>(
        &'s self,
        hooks: &'s DeleteHooks,
        event: &'s str,
        record: &'s Value,
    ) -> BoxFuture<'s, Result<()>> {
        async move {
            let (objects, home) = (hooks.objects(event, record)?, record.namespace().to_owned());
            if objects.is_empty() {
                return Ok(());
            }
            let addon = Addon { name: event.into(), namespace: home.clone(), objects, ..Addon::default() };
            let work = RunOptions { addons: vec![addon], home, adopt: true, ..RunOptions::default() };
            let outcome = engine::settle(self.client, work, self.deadline, self.reporter, &mut || None).await;
            outcome.map_err(|error| {
                error.details([format!(
                    "these are {event} hooks; deleting {} skips them",
                    ObjectId::of(record)
                )])
            })
        }
        .boxed()
    }
}
