//! Works out what Kubernetes deletes along with an object: the contents of a Namespace, the resources of a CRD, and the
//! dependents that the garbage collector takes once all their owners have gone.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::neighbour::Neighbour;
use crate::{GroupKind, Json, ObjectId, kinds};

/// The live objects, indexed by what they belong to.
pub(super) struct Graph<'a> {
    by_uid: HashMap<&'a str, &'a Neighbour>,
    /// The objects that name each UID as an owner.
    dependents: HashMap<&'a str, Vec<&'a Neighbour>>,
}

/// Returns true if `container` is the Namespace or the CRD of the object with this id.
pub(super) fn contains(container: &Value, id: &ObjectId) -> bool {
    match GroupKind::of(container).pair() {
        kinds::NAMESPACE => id.namespace == container.name(),
        kinds::CRD => id.kind == kinds::defined_by(container),
        _ => false,
    }
}

pub(super) fn is_container(object: &Value) -> bool {
    matches!(GroupKind::of(object).pair(), kinds::NAMESPACE | kinds::CRD)
}

impl<'a> Graph<'a> {
    /// Indexes these objects. Of two with the same UID, the later one counts.
    pub(super) fn new(objects: impl Iterator<Item = &'a Neighbour>) -> Self {
        let by_uid: HashMap<&str, &Neighbour> = objects.map(|object| (object.uid.as_str(), object)).collect();
        let mut dependents: HashMap<&str, Vec<&Neighbour>> = HashMap::new();
        for &object in by_uid.values() {
            for owner in &object.owners {
                dependents.entry(owner).or_default().push(object);
            }
        }
        Self { by_uid, dependents }
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &'a Neighbour> {
        self.by_uid.values().copied()
    }

    /// Returns the UIDs of all that is gone once `deleted` is, given that the objects in `gone` are gone or going.
    ///
    /// An owner that cannot be seen may no longer exist, so only one that is seen to stay saves a dependent.
    pub(super) fn doomed(&self, deleted: &[&'a Value], gone: &'a HashSet<String>) -> HashSet<&'a str> {
        let terminating = self.objects().filter(|object| object.is_terminating);
        let contents = deleted.iter().flat_map(|object| self.contents(object));
        let mut queue: Vec<&str> = terminating.chain(contents).map(|object| object.uid.as_str()).collect();
        queue.extend(deleted.iter().map(|object| object.uid()));
        queue.extend(gone.iter().map(String::as_str));

        let mut doomed = HashSet::new();
        while let Some(uid) = queue.pop() {
            if !doomed.insert(uid) {
                continue;
            }
            let stays =
                |owner: &String| self.by_uid.contains_key(owner.as_str()) && !doomed.contains(owner.as_str());
            let orphans = self.dependents_of(uid).filter(|dependent| !dependent.owners.iter().any(stays));
            queue.extend(orphans.map(|orphan| orphan.uid.as_str()));
        }
        doomed
    }

    /// Returns those of the `doomed` objects that go because `object` does, sorted by their ids.
    pub(super) fn taken_with(&self, object: &Value, doomed: &HashSet<&str>) -> Vec<&'a Neighbour> {
        let mut queue: Vec<&Neighbour> = self.contents(object);
        queue.extend(self.dependents_of(object.uid()));
        let mut seen = HashSet::from([object.uid()]);
        let mut taken = Vec::new();
        while let Some(next) = queue.pop() {
            if doomed.contains(next.uid.as_str()) && seen.insert(&next.uid) {
                queue.extend(self.dependents_of(&next.uid));
                taken.push(next);
            }
        }
        taken.sort_by_key(|object| &object.id);
        taken
    }

    fn contents(&self, container: &Value) -> Vec<&'a Neighbour> {
        if !is_container(container) {
            return Vec::new();
        }
        self.objects().filter(|object| contains(container, &object.id)).collect()
    }

    fn dependents_of(&self, uid: &str) -> impl Iterator<Item = &'a Neighbour> {
        self.dependents.get(uid).into_iter().flatten().copied()
    }
}
