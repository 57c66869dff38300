//! Finds out what the revisions after a rollback's target have done.

use std::collections::BTreeSet;

use settle_core::{
    ObjectId, Result,
    event::Reporter,
    revision::{Content, Outcome, Revision},
};
use settle_kube::StoredHistory;

pub(super) struct Since<'a> {
    pub(super) newest: &'a Revision,
    /// The objects that existed already, and that these revisions have taken into the set.
    pub(super) adopted: BTreeSet<ObjectId>,
    /// The Jobs that they have started, apart from those that an earlier rollback to the same target has warned of.
    pub(super) jobs: BTreeSet<&'a ObjectId>,
    /// The members that the target has no manifest for, and that they have applied.
    reapplied: BTreeSet<ObjectId>,
}

impl<'a> Since<'a> {
    pub(super) async fn read(
        history: &'a StoredHistory,
        target: &'a Revision,
        content: &Content<'_>,
    ) -> Result<Self> {
        let mut since = Self {
            newest: target,
            adopted: BTreeSet::new(),
            jobs: BTreeSet::new(),
            reapplied: BTreeSet::new(),
        };
        for revision in history.revisions().all().iter().filter(|revision| revision.number > target.number) {
            since.newest = revision;
            since.jobs.extend(&revision.changes.jobs);
            if revision.rollback_to == Some(target.number) && revision.outcome == Outcome::Ready {
                since.jobs.clear();
            }
            if revision.has_adopted || !content.left_alone.is_empty() {
                let later = history.content(revision).await?;
                let applied = later.objects().map(|object| &object.id);
                since.reapplied.extend(applied.filter(|id| content.left_alone.contains(id)).cloned());
                since.adopted.extend(later.adopted);
            }
        }
        Ok(since)
    }

    /// Completes the `content` of the target. A member that it has left alone and that has been applied since gets the last
    /// manifest that it had before. Only the members for which `is_in_scope` holds count.
    pub(super) async fn add_earlier_manifests(
        &self,
        history: &StoredHistory,
        target: &Revision,
        content: &mut Content<'static>,
        is_in_scope: impl Fn(&ObjectId) -> bool,
        reporter: &Reporter,
    ) -> Result<()> {
        let mut missing: BTreeSet<&ObjectId> = self.reapplied.iter().filter(|id| is_in_scope(id)).collect();
        for revision in
            history.revisions().all().iter().rev().filter(|revision| revision.number < target.number)
        {
            if missing.is_empty() {
                break;
            }
            for earlier in history.content(revision).await?.addons {
                // A chart's objects must stay those of its record.
                let same = content
                    .addons
                    .iter_mut()
                    .find(|addon| addon.name == earlier.name && addon.chart.is_none());
                if let Some(addon) = same {
                    addon
                        .objects
                        .extend(earlier.objects.into_iter().filter(|object| missing.remove(&object.id)));
                }
            }
        }
        for id in missing {
            reporter.warn(format!(
                "{id} stays as it is, since revision {} has no manifest for it",
                target.number
            ));
        }
        Ok(())
    }
}
