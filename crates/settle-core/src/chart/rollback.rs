//! Takes a release back to an earlier record, as `helm rollback` does: by a new revision that is a copy of it.

use std::{mem, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    flaws,
    history::History,
    hooks::{DueHooks, arrange, is_hook},
    operation::Operation,
    record::{Record, Status},
    release::{AppliedRelease, RecordUpdate, Release},
};
use crate::{Object, ObjectId, Result, event::Reporter, hook::HookPhase, manifest, release_mark::ReleaseId};

/// What a set's history keeps of a chart, beside its objects. It has its own copy of Helm's record, since Helm's is deleted
/// when the release is uninstalled or has had ten more revisions.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredChart {
    pub release: ReleaseId,
    /// This is `None` for a release that has no record.
    pub record: Option<Record>,
    pub applied: AppliedRelease,
    skipped_crds: Vec<ObjectId>,
    post_hooks: HookPhase,
}

impl StoredChart {
    /// The record is left out unless the run writes one.
    pub fn of(release: &Release) -> Self {
        let record = match &release.update {
            RecordUpdate::Adopt(record) | RecordUpdate::Deploy(record) => Some(record.clone()),
            RecordUpdate::None | RecordUpdate::Unrecorded => None,
        };
        Self {
            release: release.id.clone(),
            record,
            applied: release.applied.clone(),
            skipped_crds: release.skipped_crds.clone(),
            post_hooks: release.post_hooks,
        }
    }

    /// Returns the chart's release, and adds the hooks that are due to its stored `objects`. `history` has the
    /// release's records as they are now, and `set` is the ID of the set.
    pub fn restore(
        self,
        objects: &mut Vec<Object>,
        history: &History,
        set: &str,
        now: Timestamp,
        reporter: &Reporter,
    ) -> Result<Release> {
        let changes = history.changes_by_others(set)?;
        for mark in objects.iter_mut().filter_map(|object| object.release.as_mut()) {
            Arc::make_mut(mark).follows_helm = changes.is_some();
        }
        let mut release = Release {
            id: self.release,
            update: RecordUpdate::Unrecorded,
            applied: self.applied,
            is_foreign: changes.as_ref().is_some_and(|changes| !changes.follows_own_revision),
            inherited: Vec::new(),
            skipped_crds: self.skipped_crds,
            post_hooks: self.post_hooks,
        };
        if let Some(changes) = changes {
            reporter.warn(format!(
                "this also undoes revision {} of the {}, which someone else has made",
                changes.newest.revision(),
                release.id
            ));
            release.inherited = changes.familiar;
        }

        match self.record {
            None => {}
            Some(record) if is_deployed(&record, history, set) => release.update = RecordUpdate::None,
            Some(record) => {
                let mut hooks = record.documents()?.objects;
                hooks.retain(|object| is_hook(&object.body));
                for hook in &mut hooks {
                    manifest::check(hook)?;
                    flaws::fill_in_null_texts(&mut hook.body, None);
                }
                let (record, due) = next_revision(record, history, set, now);
                hooks.extend(mem::take(objects));
                *objects = arrange(hooks, Some(&due), release.post_hooks, reporter);
                release.update = RecordUpdate::Deploy(record);
            }
        }
        Ok(release)
    }
}

fn is_deployed(record: &Record, history: &History, set: &str) -> bool {
    history.newest().is_some_and(|newest| {
        newest.status() == Status::Deployed
            && newest.written_by(set).is_some()
            && newest.has_same_content(record)
    })
}

/// Returns the copy of `target` that comes next in `history`, and the hooks that go with it.
fn next_revision(target: Record, history: &History, set: &str, now: Timestamp) -> (Record, DueHooks) {
    let to = target.revision();
    let newest = history.installed().last();
    // A rollback that has failed or was killed is resumed. The hooks that it has finished need not run again.
    let attempt = newest
        .filter(|newest| newest.status() == Status::Failed && newest.has_same_content(&target))
        .and_then(|newest| newest.written_by(set))
        .filter(|attempt| attempt.rollback_to == Some(to));
    let (number, run) = match attempt {
        Some(attempt) => (attempt.revision, attempt.hook_run.clone()),
        None => (history.next_revision(), format!("{}-{}", history.next_revision(), now.as_millisecond())),
    };

    let mut record = target.into_copy(now);
    record.place_in_history(number, newest);
    let provenance = record.provenance.get_or_insert_default();
    provenance.set = set.into();
    provenance.revision = number;
    provenance.hook_run.clone_from(&run);
    provenance.rollback_to = Some(to);
    // A release that has been uninstalled since may need what its install hooks make, such as a certificate.
    let operation = if history.has_been_deployed() { Operation::Rollback { to } } else { Operation::Install };
    (record, DueHooks { operation, run })
}
