//! A set's history, which has one revision for each run that has changed the set.
//!
//! A [`Revision`] is the short account of a run: when, who, what changed and how it ended. Its [`Content`] is all that a
//! rollback needs in place of the old files. Both are stored in [`secrets`]. The [`Revisions`] of a set together say where a
//! rollback goes, and which can be deleted.

mod content;
pub mod irreversible;
pub mod quota;
mod revisions;
pub mod secrets;
mod summary;

pub use self::{
    content::{Content, StoredAddon},
    revisions::Revisions,
    summary::{Author, Changes, Outcome, Revision},
};

#[cfg(test)]
mod tests;
