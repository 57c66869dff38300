//! The records of one release, and what follows from them for its next revision.

use std::collections::BTreeSet;

use super::{
    hooks::is_hook,
    record::{Record, Status},
};
use crate::{ObjectId, Result};

/// The stored revisions of a release, oldest first.
#[derive(Default)]
pub struct History(Vec<Record>);

/// The current revisions of a release that Helm or another set has made.
pub struct ForeignChanges<'a> {
    pub newest: &'a Record,
    /// The set had written to the release before they did.
    pub follows_own_revision: bool,
    /// Their objects that the release has had before, up to the set's last revision.
    pub familiar: Vec<ObjectId>,
    /// The rest of their objects.
    pub added: Vec<ObjectId>,
}

impl History {
    pub fn new(mut records: Vec<Record>) -> Self {
        records.sort_by_key(Record::revision);
        Self(records)
    }

    pub fn records(&self) -> &[Record] {
        &self.0
    }

    pub fn newest(&self) -> Option<&Record> {
        self.0.last()
    }

    pub fn next_revision(&self) -> u64 {
        self.newest().map_or(1, |newest| newest.revision() + 1)
    }

    /// Returns the revisions since the release was last uninstalled.
    pub fn installed(&self) -> &[Record] {
        let is_end = |record: &Record| matches!(record.status(), Status::Uninstalling | Status::Uninstalled);
        &self.0[self.0.iter().rposition(is_end).map_or(0, |end| end + 1)..]
    }

    /// Returns the revisions whose objects may be in the cluster: the last one to succeed, and the attempts since.
    pub fn current(&self) -> &[Record] {
        let installed = self.installed();
        &installed[installed.iter().rposition(has_succeeded).unwrap_or(0)..]
    }

    /// Returns true if an install has succeeded, so that the next revision is an upgrade. After one that has failed, Helm
    /// would upgrade too, and so would never run the install hooks that are outstanding.
    pub fn has_been_deployed(&self) -> bool {
        self.installed().iter().any(has_succeeded)
    }

    /// Returns what others than the set with this ID have done to the release, if any current revision is theirs.
    pub fn changes_by_others(&self, set: &str) -> Result<Option<ForeignChanges<'_>>> {
        let theirs = || self.current().iter().filter(|record| record.written_by(set).is_none());
        let Some(newest) = theirs().next_back() else { return Ok(None) };
        let installed = self.installed();
        let is_ours_before =
            |record: &Record| record.written_by(set).is_some() && record.revision() < newest.revision();
        let up_to_ours = &installed[..installed.iter().rposition(is_ours_before).map_or(0, |ours| ours + 1)];
        let known = ids(up_to_ours)?;
        let (familiar, added) = ids(theirs())?.into_iter().partition(|id| known.contains(id));
        Ok(Some(ForeignChanges { newest, follows_own_revision: !up_to_ours.is_empty(), familiar, added }))
    }
}

fn has_succeeded(record: &Record) -> bool {
    matches!(record.status(), Status::Deployed | Status::Superseded)
}

/// Returns the objects in the manifests of these records. One that names no namespace gets the release's.
fn ids<'a>(records: impl IntoIterator<Item = &'a Record>) -> Result<BTreeSet<ObjectId>> {
    let mut ids = BTreeSet::new();
    for record in records {
        for mut object in record.documents()?.objects.into_iter().filter(|object| !is_hook(&object.body)) {
            if object.id.namespace.is_empty() {
                object.id.namespace = record.id().namespace;
            }
            ids.insert(object.id);
        }
    }
    Ok(ids)
}
