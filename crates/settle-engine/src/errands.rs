//! Does the errands that a run asks for, one after the other, while the run goes on.

use futures::TryFutureExt;
use serde_json::{Value, json};
use settle_core::{
    Error, GroupKind, ObjectId, Result,
    admission::UNPROVED_ANNOTATION,
    event::Action,
    handover::{self, Exclusive, Handover},
    kinds, pod_spec, stuck_rollout,
};
use settle_kube::{ApiError, Backoff, Resource, StoredInventory, retry};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    apply::Errand,
    deletion::{Decider, remove_now},
    options::RunContext,
};

/// What errands need.
pub(crate) struct ErrandRunner<'a, 'c> {
    pub(crate) errands: &'a mut UnboundedReceiver<Errand>,
    pub(crate) decider: &'a mut Decider<'c>,
    pub(crate) inventory: Option<&'a mut StoredInventory>,
    pub(crate) to_prune: &'a [ObjectId],
}

impl ErrandRunner<'_, '_> {
    /// Does errands for as long as `run` lasts, and finishes those that it has asked for. An error in either ends both.
    pub(crate) async fn beside(mut self, run: impl Future<Output = Result<()>>) -> Result<()> {
        let has_ended = CancellationToken::new();
        let run = async {
            run.await?;
            has_ended.cancel();
            Ok(())
        };
        let errands = async {
            loop {
                tokio::select! {
                    biased;
                    Some(errand) = self.errands.recv() => self.run(errand).await?,
                    () = has_ended.cancelled() => return Ok(()),
                }
            }
        };
        // At the deadline both fail, and it is the run that can say why.
        tokio::try_join!(biased; run, errands).map(drop)
    }

    async fn run(&mut self, errand: Errand) -> Result<()> {
        match errand {
            Errand::HandOver(handover, to) => self.hand_over(&handover, &to).await,
            Errand::ReplacePod { pod, set } => {
                replace_pod(self.decider.context, &pod, &set).await.map_err(|error| {
                    error
                        .while_trying_to(&format!(
                            "replace {pod}, on which the rollout of {} is stuck",
                            set.short()
                        ))
                        .hint(format!("kubectl delete pod -n {} {}", pod.namespace, pod.name))
                })
            }
            Errand::MarkUnproved { configuration, is_unproved } => {
                let context = self.decider.context;
                let resource = Resource::v1(GroupKind::of(&configuration).pair());
                let patch =
                    json!({"metadata": {"annotations": {UNPROVED_ANNOTATION: is_unproved.then_some("v1:")}}});
                // The mark matters only to later runs, so a failure to write it does not end this one.
                let _ =
                    timeout_at(context.deadline.at, context.client.patch(&resource, &configuration, patch))
                        .await;
                Ok(())
            }
            Errand::RecordCompletion { job, digest } => {
                let Some(inventory) = &mut self.inventory else { return Ok(()) };
                let record = inventory.update(|inventory| {
                    inventory.members.entry(job.clone()).or_default().completed = Some(digest.clone());
                });
                self.decider.context.bound_requests(record).await
            }
        }
    }

    /// Prunes one member ahead of the others. It is decided about together with them, since they may refer to it.
    async fn hand_over(&mut self, Handover { from, of, .. }: &Handover, to: &ObjectId) -> Result<()> {
        let reason = format!("goes first, since {} needs its {of}", to.short());
        loop {
            let candidates = self.decider.decide(self.to_prune).await?;
            let Some(holder) = candidates.into_iter().find(|candidate| candidate.id == *from) else {
                return Ok(());
            };
            if let Some(why) = holder.decision.reason_to_stay() {
                return Err(Error::failed(format!(
                    "{to} needs the {of} of {from}, which cannot be pruned: {why}"
                )));
            }
            let old = holder.live.clone();
            if !remove_now(self.decider, vec![holder], &reason).await?.is_empty() {
                if *of == Exclusive::Nodes && to.kind.group == "apps" {
                    let context = self.decider.context;
                    let failure =
                        |error: ApiError| error.while_trying_to(&format!("replace the pending pods of {to}"));
                    context.bound_requests(replace_repelled_pods(context, &old, to).map_err(failure)).await?;
                }
                return Ok(());
            }
        }
    }
}

/// Waits until the pods of the deleted workload `old` have gone, and then deletes the pods of `new` that they kept from being
/// scheduled. The scheduler looks at their replacements at once.
async fn replace_repelled_pods(context: RunContext<'_>, old: &Value, new: &ObjectId) -> Result<(), ApiError> {
    let pods = Resource::v1(kinds::POD);
    let old_id = ObjectId::of(old);
    let mut backoff = Backoff::default();
    loop {
        let all = context.client.list(&pods.in_namespace(&new.namespace)).await?;
        let is_of = |pod: &Value, workload: &ObjectId| pod_spec::workload_of(pod).as_ref() == Some(workload);
        let repelled: Vec<&Value> =
            all.iter().filter(|pod| is_of(pod, new) && handover::is_repelled_only_by(pod, old)).collect();
        if repelled.is_empty() || !all.iter().any(|pod| is_of(pod, &old_id)) {
            for pod in repelled {
                match context.client.delete_unchanged(&pods, pod).await {
                    // The scheduler has come back to it by itself.
                    Err(error) if retry::is_version_conflict(&error) => {}
                    result => result?,
                }
            }
            return Ok(());
        }
        sleep(backoff.pause()).await;
    }
}

/// Deletes a pod if a fresh read shows that the rollout of its StatefulSet is still stuck on it.
async fn replace_pod(context: RunContext<'_>, pod: &ObjectId, set: &ObjectId) -> Result<(), ApiError> {
    let client = context.client;
    let pods = Resource::v1(pod.kind.pair());
    let sets = Resource::v1(set.kind.pair());
    loop {
        let live = futures::try_join!(
            client.get(&pods, &pod.namespace, &pod.name),
            client.get(&sets, &set.namespace, &set.name)
        )?;
        let (Some(live_pod), Some(live_set)) = live else { return Ok(()) };
        if !stuck_rollout::is_stuck_on(&live_set, &live_pod, client.now()) {
            return Ok(());
        }
        match client.delete_unchanged(&pods, &live_pod).await {
            Err(error) if retry::is_version_conflict(&error) => {}
            Err(error) => return Err(error),
            Ok(()) => break,
        }
    }
    let reason = format!("it has a broken revision of {}, whose rollout waits for it", set.short());
    context.reporter.object(pod, Action::Deleted, &reason);
    Ok(())
}
