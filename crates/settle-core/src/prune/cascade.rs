//! Works out what Kubernetes deletes along with an object: the contents of a Namespace, the resources of a CRD, and the
//! dependents that the garbage collector takes once all their owners have gone.

use std::collections::{HashMap, HashSet};

use super::neighbour::Neighbour;

/// The live objects, indexed by what they belong to.
pub(super) struct Graph<'a> {
    by_uid: HashMap<&'a str, &'a Neighbour>,
    /// The objects that name each UID as an owner.
    dependents: HashMap<&'a str, Vec<&'a Neighbour>>,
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

    /// Returns the UIDs of all that is gone once the objects with the UIDs in `going` are.
    ///
    /// An owner that cannot be seen may no longer exist, so only one that is seen to stay saves a dependent.
    pub(super) fn doomed(&self, going: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
        let terminating = self.objects().filter(|object| object.is_terminating);
        let mut queue: Vec<&str> = terminating.map(|object| object.uid.as_str()).chain(going).collect();
        let mut doomed = HashSet::new();
        while let Some(uid) = queue.pop() {
            if !doomed.insert(uid) {
                continue;
            }
            let stays =
                |owner: &String| self.by_uid.contains_key(owner.as_str()) && !doomed.contains(owner.as_str());
            let orphans = self.dependents_of(uid).filter(|dependent| !dependent.owners.iter().any(stays));
            queue.extend(orphans.chain(self.contents_of(uid)).map(|object| object.uid.as_str()));
        }
        doomed
    }

    /// Returns those of the `doomed` objects that go because the one with this UID does, sorted by their ids.
    pub(super) fn taken_with(&self, uid: &str, doomed: &HashSet<&str>) -> Vec<&'a Neighbour> {
        let mut queue = vec![uid];
        let mut seen = HashSet::from([uid]);
        let mut taken = Vec::new();
        while let Some(uid) = queue.pop() {
            for next in self.dependents_of(uid).chain(self.contents_of(uid)) {
                if doomed.contains(next.uid.as_str()) && seen.insert(&next.uid) {
                    queue.push(&next.uid);
                    taken.push(next);
                }
            }
        }
        taken.sort_by_key(|object| &object.id);
        taken
    }

    fn contents_of(&self, uid: &str) -> Vec<&'a Neighbour> {
        match self.by_uid.get(uid).and_then(|object| object.contents.as_ref()) {
            Some(contents) => self.objects().filter(|object| contents.include(&object.id)).collect(),
            None => Vec::new(),
        }
    }

    fn dependents_of(&self, uid: &str) -> impl Iterator<Item = &'a Neighbour> {
        self.dependents.get(uid).into_iter().flatten().copied()
    }
}
