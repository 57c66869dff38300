//! Runs a chart's delete hooks. They were stored in a Secret when the chart was applied, since the chart itself may no
//! longer be at hand. The hooks for each event are applied as a small run of their own.

use serde_json::{Value, json};
use settle_core::{Error, Json, ObjectId, Result, chart::DeleteHooks, kinds, plan::Addon};
use settle_kube::Resource;

use crate::{
    guard::RunGuard,
    options::{ApplyOptions, RunContext, RunOptions},
    prepare::prepare_to_apply,
};

const PRE_DELETE: &str = "pre-delete";
const POST_DELETE: &str = "post-delete";

/// The delete hooks of a chart that is being removed, and the Secret that holds them.
pub(super) struct ChartHooks {
    hooks: DeleteHooks,
    secret: Value,
}

impl ChartHooks {
    /// Returns the hooks that `live` holds, if it is such a Secret.
    pub(super) fn of(live: &Value) -> Result<Option<Self>> {
        Ok(DeleteHooks::of(live)?.map(|hooks| Self { hooks, secret: live.clone() }))
    }

    /// Runs the `pre-delete` hooks, and notes that on the Secret. They must not run again in a later run, by when what
    /// they need may have been deleted.
    pub(super) async fn run_pre_delete(&self, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        if self.secret.annotation(DeleteHooks::BEGUN).is_some() {
            return Ok(());
        }
        self.run(PRE_DELETE, context, guard).await?;
        let note = async {
            let patch = json!({"metadata": {"annotations": {DeleteHooks::BEGUN: "true"}}});
            let patched = context.client.patch(&Resource::v1(kinds::SECRET), &self.secret, patch).await;
            patched.map(drop).map_err(|error| error.while_trying_to("note that the delete hooks have run"))
        };
        context.bound_requests(note).await
    }

    pub(super) async fn run_post_delete(&self, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        self.run(POST_DELETE, context, guard).await
    }

    /// Returns the id of every object that the hooks for either event create.
    pub(super) fn object_ids(&self) -> Result<Vec<ObjectId>> {
        let mut ids = Vec::new();
        for event in [PRE_DELETE, POST_DELETE] {
            for mut object in self.hooks.objects(event, &self.secret)? {
                if object.id.namespace.is_empty() {
                    object.id.namespace = self.secret.namespace().into();
                }
                ids.push(object.id);
            }
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    async fn run(&self, event: &str, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        let objects = self.hooks.objects(event, &self.secret)?;
        if objects.is_empty() {
            return Ok(());
        }
        let addon = Addon {
            name: event.into(),
            namespace: self.secret.namespace().into(),
            objects,
            ..Addon::default()
        };
        let options = RunOptions { bundle: addon.into(), ..RunOptions::default() };
        let apply = ApplyOptions { wait: true, adopt: true, ..ApplyOptions::default() };
        let run = async {
            let mut prepared = prepare_to_apply(context, guard, options, &apply).await?;
            prepared.event_loop.until_ready(&mut || None).await
        };
        let how_to_skip =
            format!("these are {event} hooks; deleting {} skips them", ObjectId::of(&self.secret));
        Box::pin(run).await.map_err(|error: Error| error.details([how_to_skip]))
    }
}
