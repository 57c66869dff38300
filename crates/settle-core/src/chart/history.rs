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

    /// Returns the objects that the current revisions have, if someone other than `set` has made those revisions. The
    /// first of the two lists holds those that were in the release when `set` last wrote to it, and the second the rest.
    pub fn objects_from_others(&self, set: &str) -> Result<[BTreeSet<ObjectId>; 2]> {
        let by_others = ids(self.current().iter().filter(|record| record.written_by(set).is_none()))?;
        if by_others.is_empty() {
            return Ok(Default::default());
        }
        let installed = self.installed();
        let ours = installed.iter().rposition(|record| record.written_by(set).is_some());
        let known = ids(&installed[..ours.map_or(0, |ours| ours + 1)])?;
        Ok([&by_others & &known, &by_others - &known])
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
