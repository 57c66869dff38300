//! Asks the user before changes that destroy something.

use async_trait::async_trait;
use settle_core::{
    ObjectId, Result,
    lifecycle::{ChangeKind, ClusterChange},
};

/// Asks for permission before a destructive change.
#[async_trait]
pub trait Approval: Sync {
    /// Returns `Ok` if the action may go ahead. `action` is a phrase that completes "this would".
    async fn approve(&self, action: String) -> Result<()>;
}

/// What the user has agreed to in this run, so that nothing is asked about twice.
#[derive(Default)]
pub(super) struct Approved {
    removals: Vec<ClusterChange>,
    lost_pods: Vec<ObjectId>,
}

impl Approved {
    /// Asks one question about those removals among `changes`, and those `lost_pods`, that have not been approved yet.
    pub(super) async fn ask(
        &mut self,
        changes: &[ClusterChange],
        mut lost_pods: Vec<ObjectId>,
        approval: &dyn Approval,
    ) -> Result<()> {
        let is_new_removal =
            |change: &&ClusterChange| change.kind == ChangeKind::Remove && !self.removals.contains(change);
        let removals: Vec<ClusterChange> = changes.iter().filter(is_new_removal).cloned().collect();
        lost_pods.retain(|pod| !self.lost_pods.contains(pod));

        let mut actions: Vec<String> = removals.iter().map(ClusterChange::to_string).collect();
        if !lost_pods.is_empty() {
            let pods: Vec<String> = lost_pods.iter().map(ObjectId::to_string).collect();
            actions.push(format!("evict {}, which nothing will make anew", pods.join(", ")));
        }
        if !actions.is_empty() {
            approval.approve(actions.join(", and ")).await?;
        }
        self.removals.extend(removals);
        self.lost_pods.extend(lost_pods);
        Ok(())
    }
}
