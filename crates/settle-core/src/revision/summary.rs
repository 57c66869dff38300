//! The short account of one run that has changed a set.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    ObjectId,
    event::{Action, RevisionReport},
};

/// How many of the changed objects a revision names. It is stored in an annotation, and so must stay small.
const MAX_NAMED_OBJECTS: usize = 20;

/// One entry of a set's history.
///
/// Where a method takes `addons`, an empty list stands for the whole set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    pub number: u64,
    /// When the run began to write, by the API server's clock.
    pub time: Timestamp,
    pub author: Author,
    pub outcome: Outcome,
    /// Why the run has failed, if it has.
    pub error: String,
    pub changes: Changes,
    /// The revision that this one has gone back to, if it is a rollback.
    pub rollback_to: Option<u64>,
    /// The addons that the run was limited to. The content of the others is carried over from the revision before.
    pub only: Vec<String>,
    /// A digest of each addon in the content. Input that is not a cluster file is one addon with an empty name.
    pub digests: BTreeMap<String, String>,
    /// The addons that were carried over, and have not been seen ready with that content.
    pub unproved: BTreeSet<String>,
    /// The addons that the set had and the content lacks, since no revision has recorded them.
    pub unrecorded: BTreeSet<String>,
    /// The set existed before this revision, and had no history.
    pub follows_unrecorded_state: bool,
    /// The run has taken over objects that existed already. The content lists them.
    pub has_adopted: bool,
    /// How many Secrets hold the content.
    pub parts: usize,
}

/// Who has made a revision.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    /// The user as the API server knows them.
    pub user: Option<String>,
    /// The git commit of the input. It ends in `-dirty` if the checkout had changes.
    pub commit: Option<String>,
    /// The URL or the name of the CI job.
    pub job: Option<String>,
}

/// How the run of a revision has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It is still running, or was interrupted or killed.
    #[default]
    Unfinished,
    Ready,
    /// It has succeeded without waiting, so nothing is known of readiness.
    Applied,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unfinished => "unfinished",
            Self::Ready => "ready",
            Self::Applied => "applied",
            Self::Failed => "failed",
        }
    }
}

/// What a run has done to objects.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub created: usize,
    pub updated: usize,
    pub deleted: usize,
    /// The first few changes, such as `updated deployment/web in shop`.
    pub first: Vec<String>,
    /// The first few Jobs that the run has started. Until it ends, these are the ones that it may start.
    pub jobs: Vec<ObjectId>,
}

impl Changes {
    pub fn add(&mut self, id: &ObjectId, action: Action) {
        let (total, verb) = match action {
            Action::Created => (&mut self.created, "created"),
            Action::Updated => (&mut self.updated, "updated"),
            Action::Deleted => (&mut self.deleted, "deleted"),
            Action::Unchanged | Action::Kept => return,
        };
        *total += 1;
        if self.first.len() < MAX_NAMED_OBJECTS {
            self.first.push(format!("{verb} {id}"));
        }
    }

    pub fn add_job(&mut self, id: &ObjectId) {
        if self.jobs.len() < MAX_NAMED_OBJECTS && !self.jobs.contains(id) {
            self.jobs.push(id.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.created + self.updated + self.deleted == 0
    }
}

impl Revision {
    pub fn report(&self) -> RevisionReport {
        let Self { number, time, author, outcome, error, changes, rollback_to, only, .. } = self.clone();
        RevisionReport {
            revision: number,
            time,
            outcome: outcome.name(),
            error,
            user: author.user,
            commit: author.commit,
            job: author.job,
            rollback_to,
            only,
            created: changes.created,
            updated: changes.updated,
            deleted: changes.deleted,
            changes: changes.first,
        }
    }

    /// Returns true if these addons have been seen ready as this revision has them. An addon that the set did not have then
    /// counts, if the revision was ready without it.
    pub fn was_ready(&self, addons: &[String]) -> bool {
        let is_ready = self.outcome == Outcome::Ready;
        if addons.is_empty() {
            return is_ready && self.unproved.is_empty();
        }
        addons.iter().all(|addon| {
            if self.digests.contains_key(addon) && !self.has_applied(addon) {
                !self.unproved.contains(addon)
            } else {
                is_ready && !self.unrecorded.contains(addon)
            }
        })
    }

    /// Returns true if the run was not limited to other addons than this one.
    pub fn has_applied(&self, addon: &String) -> bool {
        self.only.is_empty() || self.only.contains(addon)
    }

    /// Returns true if the run has applied any of these addons.
    pub fn concerns(&self, addons: &[String]) -> bool {
        addons.is_empty() || addons.iter().any(|addon| self.has_applied(addon))
    }

    /// Returns true if this revision has these `digests` for these addons.
    pub fn has_content(&self, digests: &BTreeMap<String, String>, addons: &[String]) -> bool {
        if addons.is_empty() {
            return self.digests == *digests;
        }
        addons.iter().all(|addon| self.digests.get(addon) == digests.get(addon))
    }

    /// Notes that a later run has seen these addons ready, with this very content.
    pub fn mark_ready(&mut self, addons: &[String]) {
        let is_covered = |addon: &String| addons.is_empty() || addons.contains(addon);
        self.unproved.retain(|addon| !is_covered(addon));
        if self.digests.keys().filter(|addon| self.has_applied(addon)).all(is_covered) {
            self.outcome = Outcome::Ready;
            self.error.clear();
        }
    }
}
