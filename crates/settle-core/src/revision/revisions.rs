//! The revisions of one set, and what follows from them: where a rollback goes, and which are kept.

use std::{collections::BTreeSet, slice};

use super::summary::Revision;
use crate::{Error, Result, text::did_you_mean};

/// How many of the newest revisions are kept.
const MAX_REVISIONS: usize = 10;

/// A set's revisions, oldest first.
///
/// Where a method takes `addons`, an empty list stands for the whole set.
#[derive(Debug, Default)]
pub struct Revisions(Vec<Revision>);

impl Revisions {
    pub fn all(&self) -> &[Revision] {
        &self.0
    }

    pub fn newest(&self) -> Option<&Revision> {
        self.0.last()
    }

    /// Adds a revision, or replaces the one with its number.
    pub fn insert(&mut self, revision: Revision) {
        self.remove(revision.number);
        let place = self.0.partition_point(|other| other.number < revision.number);
        self.0.insert(place, revision);
    }

    pub fn remove(&mut self, number: u64) {
        self.0.retain(|revision| revision.number != number);
    }

    /// Returns the revision with this number, or an error that lists those that there are.
    pub fn get(&self, number: u64) -> Result<&Revision> {
        self.0.iter().find(|revision| revision.number == number).ok_or_else(|| {
            let numbers: Vec<String> = self.0.iter().map(|revision| revision.number.to_string()).collect();
            Error::input(format!("there is no revision {number}")).maybe_hint(
                (!numbers.is_empty())
                    .then(|| format!("the history has these revisions: {}", numbers.join(", "))),
            )
        })
    }

    /// Fails if any of these addons is in no revision.
    pub fn check_addons(&self, addons: &[String]) -> Result<()> {
        let known = || self.0.iter().flat_map(|revision| revision.digests.keys().chain(&revision.unrecorded));
        match addons.iter().find(|addon| !known().any(|other| other == *addon)) {
            Some(unknown) => Err(Error::input(format!("no revision has an addon {unknown}"))
                .maybe_hint(did_you_mean(unknown, known().map(String::as_str)))),
            None => Ok(()),
        }
    }

    /// Returns the newest revision whose run has applied any of these addons.
    pub fn latest_of(&self, addons: &[String]) -> Option<&Revision> {
        self.0.iter().rfind(|revision| revision.concerns(addons))
    }

    pub fn last_ready(&self, addons: &[String]) -> Option<&Revision> {
        self.0.iter().rfind(|revision| revision.was_ready(addons))
    }

    /// Returns the revision that a rollback of these addons goes to, unless the user names one. That is the last one that
    /// was ready. If the present one is, it is the last before that with other content.
    ///
    /// After a rollback it is that rollback's own target, so that running the command twice does not undo the first run.
    pub fn rollback_target(&self, addons: &[String]) -> Result<&Revision> {
        let latest = self.latest_of(addons);
        let earlier_target = latest.and_then(|latest| self.get(latest.rollback_to?).ok());
        let target = match latest.filter(|latest| latest.was_ready(addons)) {
            _ if earlier_target.is_some_and(|target| target.was_ready(addons)) => earlier_target,
            Some(present) if present.rollback_to.is_some() => Some(present),
            Some(present) => self.0.iter().rfind(|revision| {
                revision.was_ready(addons) && !revision.has_content(&present.digests, addons)
            }),
            None => self.last_ready(addons),
        };
        target.ok_or_else(|| {
            let error = Error::input("there is no earlier revision that was ready");
            match self.unrecorded_past() {
                Some(remark) => error.details([remark]),
                None => error,
            }
            .hint("--to takes any revision that `settle history` lists, including the last")
        })
    }

    /// Says that the set is older than its history, if the oldest revision shows that.
    pub fn unrecorded_past(&self) -> Option<String> {
        let first = self.0.first().filter(|first| first.follows_unrecorded_state)?;
        Some(format!(
            "the state before revision {} was not recorded, and cannot be rolled back to",
            first.number
        ))
    }

    /// Returns the numbers of the revisions to keep: the newest ten, and the last in which the set, and each of its addons,
    /// was ready.
    pub fn to_keep(&self) -> BTreeSet<u64> {
        let newest = self.0.iter().rev().take(MAX_REVISIONS).map(|revision| revision.number);
        newest.chain(self.last_ready_numbers()).collect()
    }

    /// Returns the revisions that may be deleted early if room is short, oldest first.
    pub fn expendable(&self) -> impl Iterator<Item = &Revision> {
        let needed = self.last_ready_numbers();
        self.0.iter().filter(move |revision| !needed.contains(&revision.number))
    }

    fn last_ready_numbers(&self) -> BTreeSet<u64> {
        let addons = self.newest().into_iter().flat_map(|newest| newest.digests.keys());
        let scopes = addons.map(slice::from_ref).chain([&[][..]]);
        scopes.filter_map(|addons| Some(self.last_ready(addons)?.number)).collect()
    }
}
